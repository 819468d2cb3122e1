"""GeoJSON output for maps, routes and the HTTP API."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.common.atomic_write import open_atomic
from roadword.node.roads.network import RoadMap, RoadType

type Json = dict[str, Any]


def build_feature(geometry: Json | None, **properties: object) -> Json:
    """Return a Feature with `geometry` and `properties`."""
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def build_segment_feature(roads: RoadMap, segment: int, **properties: object) -> Json:
    """Return a LineString Feature for the index `segment`, with any extra `properties`."""
    return build_feature(
        {"type": "LineString", "coordinates": roads.get_shape(segment).tolist()},
        id=f"{roads.ids.item(segment):016x}",  # a string, since JavaScript rounds 64-bit integers
        length_m=roads.length_m.item(segment),
        free_flow_s=roads.free_flow_s.item(segment),
        **properties,
    )


def build_collection(features: Iterable[Json], **members: object) -> Json:
    """Return a FeatureCollection of pre-encoded `features`, with extra top-level `members`."""
    return {"type": "FeatureCollection", **members, "features": encode_list(features)}


def encode_list(items: Iterable[object]) -> msgspec.Raw:
    """Encode `items` as a JSON array, one at a time.

    As Python objects they would need five times the memory, which a daemon would not release.
    """
    text = bytearray(b"[")
    for item in items:
        text += b"," * (len(text) > 1) + msgspec.json.encode(item)
    text += b"]"
    return msgspec.Raw(text)


def write_collection(features: Iterable[Json], path: Path) -> None:
    """Write `features` to `path` atomically, as a FeatureCollection."""
    with open_atomic(path) as file:
        file.writelines((msgspec.json.encode(build_collection(features)), b"\n"))


def export_geojson(roads: RoadMap, path: str | Path) -> None:
    """Write one LineString for each directed segment of `roads` to `path`."""
    names = [RoadType(value).name.lower() for value in roads.road_type.tolist()]
    features = (build_segment_feature(roads, index, road_type=name) for index, name in enumerate(names))
    write_collection(features, Path(path))
