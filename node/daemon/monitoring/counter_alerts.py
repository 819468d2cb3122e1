"""Warnings that are derived from the node's counters."""

from collections import Counter

from roadword.node.daemon.monitoring.health import Health

ALERT_DURATION_MS = 600_000
ALERTS = {  # by counter: the component, and its warning
    "frame_other_map": ("map", "a neighbour's map differs from this one"),
    "frame_bad_seal": ("keys", "received frames that no key opens: another fleet, or a missing key"),
    "frame_wrong_time": ("skew", "received frames with the wrong time: clock skew, or replays"),
    "frame_version": ("release", "received frames from a newer release"),
}


class CounterAlerts:
    """Sets a warning in `health` for ALERT_DURATION_MS after a counter in ALERTS increases."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._previous_counters: Counter[str] = Counter()
        self._increase_ms: dict[str, int] = {}

    def get_idle_ms(self, name: str, mono_ms: int) -> int | None:
        """Return the time since the counter `name` last increased, or None if it never has."""
        return mono_ms - self._increase_ms[name] if name in self._increase_ms else None

    def reset_alert(self, name: str, counters: Counter[str]) -> None:
        """Clear the warning of the counter `name` until it increases again."""
        self._increase_ms.pop(name, None)
        self._previous_counters[name] = counters[name]
        self._health.set_warning(ALERTS[name][0], None)

    def update_alerts(self, mono_ms: int, counters: Counter[str]) -> None:
        """Set or clear each warning, from the values of `counters` at `mono_ms`."""
        self._increase_ms |= dict.fromkeys(counters - self._previous_counters, mono_ms)
        self._previous_counters = counters.copy()
        for name, (component, warning) in ALERTS.items():
            idle_ms = self.get_idle_ms(name, mono_ms)
            is_recent = idle_ms is not None and idle_ms < ALERT_DURATION_MS
            self._health.set_warning(component, warning if is_recent else None)
