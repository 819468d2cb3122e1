"""SUMO as the mobility model."""
