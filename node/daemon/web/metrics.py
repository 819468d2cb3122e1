"""A status document as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _StatusCollector(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, mqtt = self._status, self._status["mqtt"]
        gauges = {
            "reports": ("Reports in the database", status["reports"]),
            "neighbours": ("Neighbours received in the last 30 s", status["radio"]["neighbours"]),
            "radio_up": ("Whether the interface is usable", status["radio"]["up"]),
            "position_known": ("Whether there is a fresh fix", status["position"]["has_fix"]),
            "clock_trusted": ("Whether the time is known", status["clock"]["source"] is not None),
            "warnings": ("Warnings that status shows", len(status["warnings"])),
        }
        if mqtt:
            gauges["mqtt_connected"] = "Whether the broker is connected", mqtt["connected"]
            gauges["mqtt_outbox_reports"] = "Reports queued for the broker", mqtt["outbox"]
        if fleet := status.get("fleet"):
            gauges["manifest_version"] = "The version of the installed manifest", fleet["manifest_version"]
        if site := status.get("site"):
            gauges["site_problems"] = "Problems in the latest advice", site["problems"]
            gauges["site_advising"] = "Whether the data is sufficient for advice", site["advice"] == "ok"
            gauges["site_unmatched_sensors"] = "Sensors mapped to no segment", len(site["unmatched"])
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(f"roadword_{name}", description, value)
        events = CounterMetricFamily("roadword_events", "Events since the start", labels=["part", "event"])
        sections = {"node": status, "radio": status["radio"], "position": status["position"], "mqtt": mqtt}
        for component, section in (sections | {"site": site}).items():
            for event, count in sorted(section["counts"].items()) if section else ():
                events.add_metric([component, event], count)
        yield events


def render_metrics(status: dict[str, Any]) -> bytes:
    """Return `status` and the process's metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
