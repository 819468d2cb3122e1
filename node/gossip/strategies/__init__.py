"""Dissemination strategies, one per module."""
