"""Scores of the advisor on public and simulated data. Each module runs with `python -m`."""
