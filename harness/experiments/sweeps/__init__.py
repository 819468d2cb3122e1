"""Parameter sweeps: a scenario run at every combination of its list-valued keys."""
