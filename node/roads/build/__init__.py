"""Construction of a road map from OpenStreetMap, OSMnx or SUMO data."""
