"""Mobility models and the traffic state that they drive in."""
