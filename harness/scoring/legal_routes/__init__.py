"""Checks of legal routes against Valhalla."""
