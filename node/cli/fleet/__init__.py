"""Commands for the backend of a fleet."""
