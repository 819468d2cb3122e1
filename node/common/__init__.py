"""Errors, file handling and JIT compilation, with no domain knowledge."""
