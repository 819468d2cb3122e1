"""Demand from the user's files: an origin-destination matrix, SUMO's FCD output or GPS traces."""
