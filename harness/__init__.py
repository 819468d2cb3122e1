"""Simulation and evaluation of fleets of nodes."""
