"""What every kind of run shares: its loop and stops, settings, results and checkpoints."""
