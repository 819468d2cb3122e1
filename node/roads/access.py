"""Vehicle profiles, and the rules that decide how a vehicle may use a road or a turn."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from roadword.node.common.errors import RoadwordError

type Profile = Literal["car", "van", "truck", "bus"]
type Dimension = Literal["height_m", "weight_t", "width_m", "length_m", "axle_load_t"]


class Access(IntEnum):
    """From least to most restricted. Map files store these values, so they must not change."""

    OPEN = 0
    SERVICE = 1  # legal, but not built for through traffic
    DESTINATION = 2  # only to reach a point that no less restricted road reaches
    PRIVATE = 3  # only at the start or the end of a trip, and never between two public roads
    CLOSED = 4


class Vehicle(NamedTuple):
    """A vehicle's class and size. A dimension of 0 passes every limit."""

    profile: Profile
    height_m: float
    weight_t: float
    width_m: float
    length_m: float
    axle_load_t: float


# The truck is the largest articulated vehicle of Directive 96/53/EC, and the bus has two axles.
PROFILES: dict[Profile, Vehicle] = {
    "car": Vehicle("car", 1.6, 2.0, 1.9, 4.7, 1.1),
    "van": Vehicle("van", 2.6, 3.5, 2.1, 6.0, 2.0),
    "truck": Vehicle("truck", 4.0, 40.0, 2.55, 16.5, 11.5),
    "bus": Vehicle("bus", 3.3, 18.0, 2.55, 12.0, 11.5),
}


def create_vehicle(profile: str = "car", **dimensions: float | None) -> Vehicle:
    """Return the vehicle of `profile`, with those of its `dimensions` replaced that are not None."""
    if profile not in PROFILES:
        raise RoadwordError(f"profile must be one of {', '.join(PROFILES)}, not {profile!r}")
    for name, size in dimensions.items():
        if size is not None and not size >= 0:  # NaN would pass every limit
            raise RoadwordError(f"{name} must be 0 or more, not {size}")
    default = PROFILES[profile]
    sizes: dict[str, Any] = default._asdict() | {
        name: size for name, size in dimensions.items() if size is not None
    }
    if dimensions.get("axle_load_t") is None:
        sizes["axle_load_t"] = min(default.axle_load_t, sizes["weight_t"])
    return Vehicle(**sizes)


class SizeRange(NamedTuple):
    """The vehicles whose `dimension` is above `lower` and at most `upper`."""

    dimension: Dimension
    lower: float
    upper: float


class Clause(NamedTuple):
    """Sets the access of `profile`, for vehicles within all `sizes`, during `hours`."""

    profile: Profile
    access: Access
    is_limit: bool = False  # whether it can only restrict what earlier clauses allow
    sizes: tuple[SizeRange, ...] = ()
    hours: str = ""  # in OpenStreetMap's opening_hours syntax; empty means always


type Rule = tuple[Clause, ...]  # applied in order, starting from OPEN


def select_clauses(rule: Rule, vehicle: Vehicle) -> Rule:
    """Return the clauses of `rule` that apply to `vehicle` at some time."""
    return tuple(
        clause
        for clause in rule
        if clause.profile == vehicle.profile
        and all(lower < getattr(vehicle, dimension) <= upper for dimension, lower, upper in clause.sizes)
    )


def compute_access(clauses: Rule, is_in_effect: Callable[[str], bool | None]) -> tuple[Access, Access]:
    """Return the least and the most restricted access that one vehicle's `clauses` can give.

    `is_in_effect` says whether an `hours` expression holds, or returns None if that is unknown.
    """
    best = worst = Access.OPEN
    for _, access, is_limit, _, hours in clauses:
        new_best, new_worst = (max(best, access), max(worst, access)) if is_limit else (access, access)
        if (state := is_in_effect(hours) if hours else True) is None:
            best, worst = min(best, new_best), max(worst, new_worst)
        elif state:
            best, worst = new_best, new_worst
    return best, worst
