"""Loads rankers, label functions, strategies and applications by name, module or file."""
