"""The advisor service, its process and its typed RPC."""
