"""Runs policies over seeds and parameter grids."""
