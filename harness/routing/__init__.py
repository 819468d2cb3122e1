"""Compiled routing for processes that route a whole fleet."""
