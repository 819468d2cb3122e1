"""Storage of the correlation matrix."""
