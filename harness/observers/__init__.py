"""Observers of a simulation, which produce its result tables and change nothing in it."""
