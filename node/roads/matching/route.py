"""Map matching of a complete trace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.matching.matcher import MapMatcher
from roadword.node.roads.matching.viterbi import OFF_MAP, Step


@dataclass
class MatchedPath:
    """A contiguous sequence of driven segments."""

    segments: list[int]
    from_m: float  # offset along the first segment
    to_m: float  # offset along the last segment

    def iter_shapes(self, geometry: Geometry) -> Iterator[tuple[int, list[tuple[float, float]]]]:
        """Yield each segment with the (lon, lat) points of its driven part."""
        for index, segment in enumerate(self.segments):
            from_m = self.from_m if index == 0 else 0.0
            to_m = self.to_m if index == len(self.segments) - 1 else geometry.get_length_m(segment)
            points: list[complex] = []
            for edge in geometry.get_line_segments(segment):
                ends_m = max(from_m - edge.offset_m, 0.0), min(to_m - edge.offset_m, edge.length_m)
                if ends_m[0] < ends_m[1]:
                    points += [edge.start + end_m / edge.rotation for end_m in ends_m[bool(points) :]]
            if points:
                yield segment, [geometry.to_lon_lat(point) for point in points]


def match_route(geometry: Geometry, fixes: Iterable[tuple[int, complex]]) -> list[MatchedPath]:
    """Return the paths matched to `fixes`, ordered (milliseconds, point) pairs, by the online matcher."""
    paths: list[MatchedPath] = []
    for step in iter_steps(geometry, fixes):
        if step.piece != OFF_MAP:
            edge = geometry.pieces[step.piece]
            offset_m = edge.offset_m + step.along_m
            if step.driven_m is None:
                paths.append(MatchedPath([edge.segment], offset_m, offset_m))
            path = paths[-1]
            path.segments += step.entered
            path.to_m = offset_m if step.entered else max(offset_m, path.to_m)
    return [path for path in paths if len(path.segments) > 1 or path.to_m > path.from_m]


def extend_to_vertices(geometry: Geometry, paths: list[MatchedPath]) -> None:
    """Extend `paths` in place to the polyline vertices before the first fix and after the last."""
    if not paths:
        return
    first, last = paths[0], paths[-1]
    starts_m = [edge.offset_m for edge in geometry.get_line_segments(first.segments[0])]
    first.from_m = max(start_m for start_m in starts_m if start_m <= first.from_m)
    ends_m = [edge.offset_m + edge.length_m for edge in geometry.get_line_segments(last.segments[-1])]
    last.to_m = next((end_m for end_m in ends_m if end_m >= last.to_m), last.to_m)


def iter_steps(geometry: Geometry, fixes: Iterable[tuple[int, complex]]) -> Iterator[Step]:
    """Yield the finalized steps for `fixes`, ordered (milliseconds, point) pairs."""
    matcher = MapMatcher(geometry)
    for time_ms, point in fixes:
        yield from matcher.add_fix(time_ms, point)
    yield from matcher.finish()
