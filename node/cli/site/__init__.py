"""Commands that operate on a site's history."""
