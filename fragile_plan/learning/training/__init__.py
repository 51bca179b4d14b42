"""The learning half of a round: targets, losses and gradient steps."""
