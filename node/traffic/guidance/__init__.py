"""Guidance for a driver: trip endpoints, turn instructions, reroutes and street search."""
