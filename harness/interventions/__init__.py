"""A simulated road network with incidents and interventions, for which no public dataset was found."""

from roadword.harness.interventions.history import simulate_site

__all__ = ["simulate_site"]
