"""Fleets: the implementations that run a simulation's nodes."""
