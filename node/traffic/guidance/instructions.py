"""Turn instructions for a route, from its geometry, its street names and the other exits of each junction."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from roadword.node.roads.network import Floats, RoadMap, RoadType
from roadword.node.roads.streets import Street, get_streets
from roadword.node.roads.vehicle_router import RoadPoint, Span
from roadword.node.traffic.guidance.shapes import (
    Integers,
    Shapes,
    expand_ranges,
    format_compass_point,
    unproject_points,
)

BASELINE_M = 20.0  # directions are measured over this distance, which smooths the mouth of a junction
MIN_SPAN_M = 0.5
MAX_LINK_M = 60.0  # a shorter unnamed road is announced by the name of the road that it leads to
MAX_SIGNPOST_COUNT = 3
# Deviations from straight ahead, in degrees.
SLIGHT_DEG, TURN_DEG, SHARP_DEG, U_TURN_DEG = 20.0, 45.0, 130.0, 165.0
OBVIOUS_MARGIN_DEG = 30.0  # an exit is the obvious one if every other deviates this much more


class Step(NamedTuple):
    """A maneuver at `location` (lon, lat), and the drive along `street` until the next one."""

    instruction: str
    street: str
    distance_m: float
    duration_s: float
    maneuver: str
    location: list[float]


class _Maneuver(NamedTuple):
    kind: str
    instruction: str
    street: str
    row: int  # of its span
    offset_m: float


class _Exit(NamedTuple):
    angle_deg: float  # positive to the left
    road_type: int
    street: Street


class _Transition(NamedTuple):
    """The route passes from `source` to `target`, `offset_m` along the span with index `row`."""

    row: int
    offset_m: float
    source: _Exit
    target: _Exit
    alternatives: list[_Exit]  # the other legal exits onto main roads, without a U-turn


def format_street(street: Street) -> str:
    """Return the name of `street`, else its road number, else an empty string."""
    return street.name or street.ref.replace(";", " / ")


def find_street_name(roads: RoadMap, point: RoadPoint) -> str:
    """Return `format_street` of the street at `point`."""
    shapes = Shapes(roads, [point.segment])
    edges = shapes.find_edges(np.zeros(1, np.intp), point.offset_m)
    return format_street(get_streets(roads).find_street(shapes.point_indices[edges].item()))


def build_steps(roads: RoadMap, spans: Sequence[Span], times_s: Floats) -> list[Step]:
    """Return the steps along `spans`, from "depart" to "arrive". Durations are under `times_s`."""
    while len(spans) > 1 and spans[-1].to_m - spans[-1].from_m < MIN_SPAN_M:
        spans = spans[:-1]  # the route ends in a junction, so it takes no exit
    route = _RouteAnalysis(roads, spans)
    maneuvers = list(route.iter_maneuvers())
    rows, offsets_m = (
        np.array([item.row for item in maneuvers]),
        np.array([item.offset_m for item in maneuvers]),
    )
    shapes, driven_m = route.shapes, route.to_m - route.from_m
    paces_s_per_m = times_s[shapes.segments] / shapes.lengths_m
    distances_m, durations_s = (
        np.diff(((driven_m * rates).cumsum()[rows] - (route.to_m[rows] - offsets_m) * rates[rows]).round(1))
        for rates in (np.ones(len(spans)), paces_s_per_m)
    )
    locations = unproject_points(roads, shapes.interpolate_points(rows, offsets_m)).tolist()
    return [
        Step(item.instruction, item.street, round(distance_m, 1), round(duration_s, 1), item.kind, location)
        for item, distance_m, duration_s, location in zip(
            maneuvers, [*distances_m.tolist(), 0.0], [*durations_s.tolist(), 0.0], locations, strict=True
        )
    ]


def find_next_turn(steps: Sequence[Step]) -> tuple[int, float]:
    """Return the index of the first step at which the driver must act, and the distance to it in metres."""
    index = next(index for index, step in enumerate(steps) if step.maneuver not in ("depart", "continue"))
    return index, round(sum(step.distance_m for step in steps[:index]), 1)


class _RouteAnalysis:
    def __init__(self, roads: RoadMap, spans: Sequence[Span]) -> None:
        self._roads, self._streets = roads, get_streets(roads)
        self.shapes = Shapes(roads, [span.segment for span in spans])
        _, self.from_m, self.to_m = np.array(spans).T
        self._rows = np.arange(len(spans))
        self._starts_m = (self.to_m - self.from_m).cumsum() - self.to_m  # plus an offset: along the route

    def iter_maneuvers(self) -> Iterator[_Maneuver]:
        transitions = sorted([*self._list_junctions(), *self._list_name_changes()], key=lambda item: item[:2])
        first, from_m = self._rows[:1], self.from_m.item(0)
        street = self._list_streets(self.shapes, first, self.from_m[:1] + 1e-3)[0]
        ahead, behind = (
            self.shapes.interpolate_points(first, from_m + shift_m) for shift_m in (BASELINE_M, -1)
        )
        name = format_street(street)
        yield _Maneuver(
            "depart",
            f"Head {format_compass_point((ahead - behind).item())}{_join('on', name)}",
            name,
            0,
            from_m,
        )
        for index, transition in enumerate(transitions):
            source, target = transition.source.street, transition.target.street
            if source.is_roundabout and target.is_roundabout:
                continue
            if target.is_roundabout:
                kind, text, new_name = "roundabout", *self._describe_roundabout(transitions, index)
            else:
                new_name = self._find_name_ahead(transitions, index)
                if not (description := _describe_transition(transition, name, new_name)):
                    continue
                kind, text = description
            name = new_name
            yield _Maneuver(kind, text, name, transition.row, transition.offset_m)
        name = format_street(self._list_streets(self.shapes, self._rows[-1:], self.to_m[-1:] - 1e-3)[0])
        yield _Maneuver(
            "arrive",
            f"Arrive{_join('on', name) or ' at the destination'}",
            name,
            len(self._rows) - 1,
            self.to_m.item(-1),
        )

    def _describe_roundabout(self, transitions: list[_Transition], entry: int) -> tuple[str, str]:
        """Return the instruction for entering at `transitions[entry]`, and the street of the exit."""
        exit_count = 0
        for index, transition in enumerate(transitions[entry + 1 :], entry + 1):
            if not transition.target.street.is_roundabout:
                name = self._find_name_ahead(transitions, index)
                road = _describe_road(transition.target.street, name)
                return f"At the roundabout, take the {_format_ordinal(exit_count + 1)} exit{road}", name
            exit_count += any(not other.street.is_roundabout for other in transition.alternatives)
        return "Enter the roundabout", format_street(transitions[entry].target.street)

    def _find_name_ahead(self, transitions: list[_Transition], index: int) -> str:
        """Return the name of the road after `transitions[index]`, or of the one that a short link joins."""
        start_m = self._starts_m.item(transitions[index].row) + transitions[index].offset_m
        for later, transition in enumerate(transitions[index:], index):
            is_near = self._starts_m.item(transition.row) + transition.offset_m - start_m <= MAX_LINK_M
            if later > index and not (is_near and abs(transition.target.angle_deg) < TURN_DEG):
                break
            if name := format_street(transition.target.street):
                return name
        return ""

    def _list_junctions(self) -> list[_Transition]:
        roads, shapes, sources, targets = self._roads, self.shapes, self._rows[:-1], self._rows[1:]
        if not len(sources):
            return []
        ends_m, starts_m = self.to_m[:-1], self.from_m[1:]
        incoming = shapes.interpolate_points(sources, ends_m) - shapes.interpolate_points(
            sources, ends_m - BASELINE_M
        )
        # The other exits are the successors at a segment's end, and the segment itself before its end.
        segments, is_at_end = shapes.segments[:-1], ends_m > shapes.lengths_m[:-1] - MIN_SPAN_M
        first_turns = roads.turn_starts[segments]
        turns, owners = expand_ranges(
            first_turns, np.where(is_at_end, roads.turn_starts[segments + 1], first_turns)
        )
        is_other = roads.turns[turns] != shapes.segments[1:][owners]
        exits = Shapes(roads, np.r_[shapes.segments[1:], segments[~is_at_end], roads.turns[turns][is_other]])
        owners = np.r_[sources, sources[~is_at_end], owners[is_other]]
        offsets_m = np.r_[starts_m, ends_m[~is_at_end], np.zeros(np.count_nonzero(is_other))]
        rows = np.arange(len(owners))
        outgoing = exits.interpolate_points(rows, offsets_m + BASELINE_M) - exits.interpolate_points(
            rows, offsets_m
        )
        angles_deg = np.angle(outgoing * incoming[owners].conj(), deg=True).tolist()
        streets = self._list_streets(exits, rows, offsets_m + MIN_SPAN_M)
        all_exits = list(
            map(_Exit, angles_deg, roads.road_type[exits.segments].tolist(), streets, strict=True)
        )
        source_streets = self._list_streets(shapes, sources, ends_m - MIN_SPAN_M)
        transitions = [
            _Transition(
                row,
                starts_m.item(row - 1),
                _Exit(0, roads.road_type.item(segments[row - 1]), street),
                target,
                [],
            )
            for row, street, target in zip(targets.tolist(), source_streets, all_exits, strict=False)
        ]
        for owner, other in zip(owners[len(sources) :].tolist(), all_exits[len(sources) :], strict=True):
            if abs(other.angle_deg) < U_TURN_DEG:
                transitions[owner].alternatives.append(other)
        return transitions

    def _list_name_changes(self) -> Iterator[_Transition]:
        """Yield the changes of street within a span."""
        shapes, streets = self.shapes, self._streets
        rows, offsets_m = shapes.point_rows, shapes.offsets_m
        indices = streets.find_indices(shapes.point_indices)
        is_inner = (offsets_m > self.from_m[rows] + MIN_SPAN_M) & (offsets_m < self.to_m[rows] - MIN_SPAN_M)
        for point in np.flatnonzero(is_inner & (np.diff(indices, prepend=0) != 0)).tolist():
            road_type = self._roads.road_type.item(shapes.segments[rows[point]])
            source, target = (
                _Exit(0, road_type, streets.get_street(indices.item(index))) for index in (point - 1, point)
            )
            yield _Transition(rows.item(point), offsets_m.item(point), source, target, [])

    def _list_streets(self, shapes: Shapes, rows: Integers, offsets_m: Floats) -> list[Street]:
        indices = self._streets.find_indices(
            shapes.point_indices[shapes.find_edges(rows, offsets_m)]
        ).tolist()
        streets = {index: self._streets.get_street(index) for index in set(indices)}
        return [streets[index] for index in indices]


def _describe_transition(transition: _Transition, name: str, new_name: str) -> tuple[str, str] | None:
    """Return the maneuver and the instruction from the street `name` onto `new_name`, if one is needed."""
    _, _, source, target, alternatives = transition
    deviation_deg, road = abs(target.angle_deg), _describe_road(target.street, new_name)
    side = "left" if target.angle_deg > 0 else "right"
    is_same = bool(new_name) and new_name == name
    if is_same and not target.street.signpost:
        road = f" to stay on {name}"
    if source.street.is_roundabout:
        return "roundabout_exit", f"Exit the roundabout{_describe_road(target.street, new_name)}"
    if (target.road_type == RoadType.FERRY) != (source.road_type == RoadType.FERRY):
        if target.road_type == RoadType.FERRY:
            return "ferry", f"Take the ferry {new_name}".rstrip()
        return "ferry_exit", f"Leave the ferry{road}"
    if deviation_deg >= U_TURN_DEG:
        return "u_turn", f"Make a U-turn{road}"

    # The rival is the exit that a driver is most likely to take by mistake.
    rival = min(alternatives, key=lambda other: abs(other.angle_deg), default=None)
    is_obvious = not rival or abs(rival.angle_deg) >= deviation_deg + OBVIOUS_MARGIN_DEG
    is_from_highway, is_to_highway = (item.road_type <= RoadType.TRUNK for item in (source, target))
    if deviation_deg >= TURN_DEG and not (is_from_highway and target.road_type == RoadType.RAMP):
        if is_same and is_obvious and deviation_deg < SHARP_DEG and rival:
            return None
        if deviation_deg >= SHARP_DEG:
            return f"sharp_{side}", f"Turn sharp {side}{road}"
        return side, f"Turn {side}{road}"
    if rival and not is_obvious:
        side = "left" if target.angle_deg > rival.angle_deg else "right"
    if target.road_type == RoadType.RAMP != source.road_type and rival:
        if is_from_highway or not is_obvious:
            side = "left" if target.angle_deg > rival.angle_deg else "right"
            return f"exit_{side}", f"Take the {'exit' if is_from_highway else 'ramp'} on the {side}{road}"
        return "straight", f"Take the ramp ahead{road}"
    if rival and not is_obvious and not _is_through_road(source, target, rival):
        return f"keep_{side}", f"Keep {side}{road}"
    if is_to_highway and source.road_type == RoadType.RAMP:
        return "merge", f"Merge{_join('onto', new_name)}"
    if (
        rival
        and _has_same_name(source.street, rival.street)
        and not _has_same_name(source.street, target.street)
    ):
        # The road that the vehicle is on turns away.
        if deviation_deg < SLIGHT_DEG:
            return "straight", f"Go straight{road}"
        return f"slight_{side}", f"Bear {side}{road}"
    is_same_highway = is_from_highway and is_to_highway and source.street.ref == target.street.ref != ""
    if new_name and not (is_same or is_same_highway):
        return "continue", f"Continue onto {new_name}"
    return None


def _is_through_road(source: _Exit, target: _Exit, rival: _Exit) -> bool:
    """Return whether a driver who follows the road from `source` takes `target` rather than `rival`."""
    if target.road_type <= RoadType.TRUNK and rival.road_type >= RoadType.RAMP:
        return source.road_type <= RoadType.TRUNK
    if abs(target.angle_deg) >= abs(rival.angle_deg):
        return False
    if _has_same_name(source.street, rival.street):
        return rival.road_type > target.road_type
    return (
        _has_same_name(source.street, target.street) or rival.road_type > target.road_type == source.road_type
    )


def _has_same_name(first: Street, second: Street) -> bool:
    return format_street(first) == format_street(second) != ""


def _describe_road(street: Street, name: str) -> str:
    signposts = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[;|]", street.signpost)))))
    return _join("onto", name) + _join("towards", ", ".join(signposts[:MAX_SIGNPOST_COUNT]))


def _join(preposition: str, text: str) -> str:
    return f" {preposition} {text}" if text else ""


def _format_ordinal(number: int) -> str:
    suffix = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
