"""The recording format, which the daemon writes and replay reads."""
