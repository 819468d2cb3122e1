"""The `roadword` command."""
