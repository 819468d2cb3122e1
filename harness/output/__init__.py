"""Presents an experiment's results as terminal tables, JSON, CSV and an HTML page."""
