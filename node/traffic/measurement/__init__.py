"""Measures travel times from the positions of a vehicle."""
