"""Measured traffic: true travel times from a file, and runs of several days."""
