"""``StepSwarm`` beside pytorch-mppi and mctx, on the same functions."""
