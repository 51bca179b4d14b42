"""Curricula: which task to practise next."""
