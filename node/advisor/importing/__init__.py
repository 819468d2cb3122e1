"""Imports tables of readings, positions and events into a site."""
