"""A generic store-and-forward engine for fixed-size reports. It has no sockets, files, clocks or map."""
