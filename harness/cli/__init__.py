"""The commands that the harness adds to `roadword`."""
