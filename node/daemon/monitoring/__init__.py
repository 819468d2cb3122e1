"""Status, warnings and preflight checks of a device."""
