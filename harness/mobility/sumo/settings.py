"""Recognizes a scenario's `map` setting as a SUMO network."""


def is_sumo_network(map_name: str) -> bool:
    """Return whether the file `map_name` has the extension of a SUMO network."""
    return map_name.lower().endswith((".net.xml", ".net.xml.gz"))
