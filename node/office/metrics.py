"""The fleet document as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector


class _FleetCollector(Collector):
    def __init__(self, status: dict[str, Any], devices: list[dict[str, Any]]) -> None:
        self._status, self._devices = status, devices

    def collect(self) -> Iterator[Metric]:
        status = self._status
        for name, description, value in (
            ("manifest_version", "The version of the office's manifest", status["manifest_version"]),
            ("outdated_devices", "Enrolled devices not known to have it", status["outdated_devices"]),
            ("mqtt_connected", "Whether the broker is connected", bool(status["mqtt_connected"])),
            ("office_warnings", "The office's own warnings", len(status["warnings"])),
        ):
            yield GaugeMetricFamily(f"roadword_fleet_{name}", description, value)
        yield _create_gauge("devices", "Devices in each state", "state", status["devices"])
        yield _create_gauge("updates", "Devices in each state of their update", "state", status["updates"])
        events = CounterMetricFamily("roadword_fleet_events", "Events since the start", labels=["event"])
        for event, count in sorted(status["counts"].items()):
            events.add_metric([event], count)
        yield events
        rows = {row["name"]: row for row in self._devices if row["state"] in ("online", "silent")}
        contacts_s = {name: row["last_contact_s"] for name, row in rows.items()}
        versions = {name: row["manifest_version"] or 0 for name, row in rows.items()}
        warning_counts = {name: len(row["warnings"]) for name, row in rows.items()}
        yield _create_gauge("device_last_contact_timestamp_seconds", "Its last status", "device", contacts_s)
        yield _create_gauge("device_manifest_version", "Its manifest, or 0", "device", versions)
        yield _create_gauge("device_warnings", "The warnings in its last status", "device", warning_counts)


def _create_gauge(name: str, description: str, label: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(f"roadword_fleet_{name}", description, labels=[label])
    for label_value, value in values.items():
        gauge.add_metric([label_value], value)
    return gauge


def render_metrics(status: dict[str, Any], devices: list[dict[str, Any]]) -> bytes:
    """Return the office's `status`, its `devices` and the process's metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_FleetCollector(status, devices))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
