"""Sans-I/O decoders for GPS receiver protocols."""
