"""Explains why the planner replaced a route, and how much time that saves."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.vehicle_router import RoadPoint, Span
from roadword.node.traffic.guidance.instructions import find_street_name

MIN_CONGESTION_DELAY_S = 20.0


class Reroute(NamedTuple):
    """`street` is where the replaced route was most delayed. `saving_s` is None if it cannot be driven."""

    reason: Literal["congestion", "faster_route", "restriction", "off_route"]
    message: str
    street: str = ""
    saving_s: float | None = None


def explain_reroute(
    roads: RoadMap, previous: Sequence[Span], current: Sequence[Span], times_s: Floats, cost_spread: float
) -> Reroute:
    """Compare the rest of the `previous` route with the `current` one, under `times_s`.

    The planner raises each cost by a fraction of up to `cost_spread`, so a new route can be a little slower.
    """
    segment, offset_m, _ = current[0]
    index = next((index for index, span in enumerate(previous) if span.segment == segment), None)
    if index is None or offset_m > previous[index].to_m:
        return Reroute("off_route", "New route: you left the previous one")
    previous = [previous[index]._replace(from_m=offset_m), *previous[index + 1 :]]
    abandoned = [span for span in previous if span not in current]
    saving_s = compute_duration_s(roads, previous, times_s) - compute_duration_s(roads, current, times_s)
    if saving_s < -cost_spread * compute_duration_s(roads, abandoned, times_s) - 1:
        return Reroute("restriction", "New route: a time restriction applies to the previous one")
    saving_s = round(max(saving_s, 0.0), 1)
    saving = f"saves {format_duration(saving_s)}" if saving_s >= 1 else "takes the same time"
    delays_s = {
        span: compute_duration_s(roads, [span], times_s)
        - compute_duration_s(roads, [span], roads.free_flow_s)
        for span in abandoned
    }
    worst = max(delays_s, key=delays_s.__getitem__, default=None)
    if worst and delays_s[worst] >= MIN_CONGESTION_DELAY_S:
        street = find_street_name(roads, RoadPoint(worst.segment, (worst.from_m + worst.to_m) / 2))
        location = f"on {street}" if street else "ahead"
        return Reroute(
            "congestion", f"New route avoids slow traffic {location}, and {saving}", street, saving_s
        )
    return Reroute("faster_route", f"Travel times have changed: the new route {saving}", "", saving_s)


def compute_duration_s(roads: RoadMap, spans: Sequence[Span], times_s: Floats) -> float:
    """Return the time to drive `spans` under `times_s`."""
    length_m = roads.length_m.item
    return sum(times_s.item(segment) * (to_m - from_m) / length_m(segment) for segment, from_m, to_m in spans)


def format_duration(duration_s: float) -> str:
    """Return `duration_s` in seconds, or from 90 s in hours and minutes."""
    if duration_s < 90:
        return f"{duration_s:.0f} s"
    hours, minutes = divmod(round(duration_s / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
