"""The operator's console: a web page and its HTTP API."""
