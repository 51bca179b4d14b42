"""Statistics of a training run, and where they are written."""
