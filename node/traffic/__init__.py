"""The travel-time application."""
