"""The ways of searching that the adaptive models are made of."""
