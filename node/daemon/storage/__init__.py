"""The files that a device writes."""
