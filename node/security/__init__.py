"""Fleet keys, frame encryption, device identity and the signed manifest."""
