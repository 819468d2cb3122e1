"""Decision support for a roadside unit (RSU), based on a site's history."""
