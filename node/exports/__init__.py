"""Reads travel times from a node, an office or a file, and writes them for other routers."""
