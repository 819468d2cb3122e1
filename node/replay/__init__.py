"""Offline replay of GPS traces and recordings through a node. Nothing is transmitted."""
