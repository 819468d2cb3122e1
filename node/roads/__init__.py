"""The road network: file format, importers, routing and map matching."""
