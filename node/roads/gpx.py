"""Streaming reader for the points of a GPX file."""

from typing import NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.common.xml_stream import parse_xml


class GpxPoint(NamedTuple):
    lat: float
    lon: float
    time: str | None


def is_xml(content: bytes) -> bool:
    """Return whether `content` starts with "<", after any whitespace or UTF-16 byte order mark."""
    return content[:1000].lstrip(b" \t\r\n\0\xff\xfe").startswith(b"<")


def read_gpx(content: bytes, is_truncated: bool = False) -> list[GpxPoint]:
    """Return the track points in `content`, or its route points if it has no track.

    With `is_truncated`, the document may end anywhere.
    """
    points: dict[str, list[GpxPoint]] = {}  # by element name
    point: dict[str, str] = {}
    prefix = ""  # namespace prefix of GPX elements; extensions use another

    def on_start(name: str, attributes: dict[str, str]) -> None:
        nonlocal point, prefix
        if name in points:
            point = attributes
        elif not points:
            if name.rpartition(":")[2] != "gpx":
                raise RoadwordError(f"the root element is <{name}>, not <gpx>")
            prefix = name.removesuffix("gpx")
            points.update({f"{prefix}trkpt": [], f"{prefix}rtept": []})

    def on_end(name: str, text: str) -> None:
        if name not in points:
            point.setdefault(name, text)
        elif point.get(f"{prefix}fix") != "none":
            lat, lon = _parse_degrees(point, "lat"), _parse_degrees(point, "lon")
            points[name].append(GpxPoint(lat, lon, point.get(f"{prefix}time")))

    parse_xml(content.lstrip(), on_start, on_end, is_final=not is_truncated)
    if not points:
        return []
    return points[f"{prefix}trkpt"] or points[f"{prefix}rtept"]


def _parse_degrees(point: dict[str, str], key: str) -> float:
    try:
        return float(point.get(key, ""))
    except ValueError:
        raise RoadwordError(f"{key}={point.get(key, '')[:40]!r} is not decimal degrees") from None
