"""Writes reports and feed messages into the site."""
