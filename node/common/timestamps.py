"""Formatting of timestamps."""

from datetime import UTC, datetime


def format_iso_time(utc_ms: float | None) -> str | None:
    """Return the Unix time `utc_ms` in ISO 8601 UTC, truncated to seconds, or None if it is None."""
    if utc_ms is None:
        return None
    return datetime.fromtimestamp(utc_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
