"""Gymnasium, Atari and plangym environments behind the ``Environment`` contract."""
