"""Benchmarks of ``fragile_plan.learning``. Run ``python -m benchmarks.learning --help``."""
