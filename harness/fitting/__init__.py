"""Fits the parameters of the estimator to simulated and measured traffic."""
