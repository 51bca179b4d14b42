"""Fractal Monte Carlo."""
