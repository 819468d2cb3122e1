"""Map matching: inference of the driven roads from noisy positions."""
