"""Encodes advice as two retained MQTT messages. Each has the whole state, so a lost one is harmless."""

from collections.abc import Mapping
from typing import Any

import msgspec

FORMAT_VERSION = 1
MAX_BYTES = 30_000  # the shipped broker's packet limit is 32 kB
MAX_LISTED_SENSORS = 20  # for each problem, and for failed sensors
HEADER_FIELDS = ("as_of", "as_of_s", "status", "message")
ALERT_FIELDS = (
    "id",
    "kind",
    "forecast",
    "start",
    "severity",
    "lost_vehicle_hours",
    "cause",
    "cause_from",
    "confidence",
)


def encode_messages(advice: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the JSON payloads for `advice`, by topic kind."""
    header = {"format": FORMAT_VERSION} | {key: advice[key] for key in HEADER_FIELDS}
    failed = [
        {"sensor": sensor["sensor"], "reason": sensor["reason"]}
        for sensor in advice["sensors"]
        if sensor["state"] == "failed"
    ]
    alerts = [
        {key: problem[key] for key in ALERT_FIELDS}
        | {"sensors": problem["sensors"][:MAX_LISTED_SENSORS], "sensor_count": len(problem["sensors"])}
        for problem in advice["problems"]
    ]
    recommendations = [
        {key: problem[key] for key in ("id", "cause", "recommendations")}
        | {"matches": [{k: v for k, v in match.items() if k != "congested"} for match in problem["matches"]]}
        for problem in advice["problems"]
        if problem["recommendations"]
    ]
    failures = {"failed": failed[:MAX_LISTED_SENSORS], "failed_count": len(failed)}
    return {
        "alerts": _encode_within_limit(header | failures, alerts),
        "recommendations": _encode_within_limit(header, recommendations),
    }


def _encode_within_limit(header: dict[str, Any], problems: list[dict[str, Any]]) -> bytes:
    """Encode `header` and the `problems`, in their order, that fit in MAX_BYTES."""
    available_bytes, included = MAX_BYTES - len(msgspec.json.encode(header)), []
    for problem in map(msgspec.json.encode, problems):
        if len(problem) < available_bytes:
            available_bytes -= len(problem) + 1
            included.append(msgspec.Raw(problem))
    return msgspec.json.encode(header | {"problems": included, "omitted": len(problems) - len(included)})
