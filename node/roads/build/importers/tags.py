"""The filter for main roads, and the parsers of tag values. Changing the filter changes segment ids."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from statistics import fmean

from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType

Tags = Mapping[str, str]

# The road filter: each accepted highway=* value, with its default speed in km/h.
ROAD_CLASSES = {
    "motorway": (RoadType.MOTORWAY, 100),
    "trunk": (RoadType.TRUNK, 80),
    "motorway_link": (RoadType.RAMP, 50),
    "trunk_link": (RoadType.RAMP, 50),
    "primary": (RoadType.PRIMARY, 55),
    "primary_link": (RoadType.PRIMARY, 40),
    "secondary": (RoadType.SECONDARY, 50),
    "secondary_link": (RoadType.SECONDARY, 40),
    "tertiary": (RoadType.TERTIARY, 40),
    "tertiary_link": (RoadType.TERTIARY, 30),
    "unclassified": (RoadType.STREET, 30),
    "residential": (RoadType.STREET, 30),
    "road": (RoadType.STREET, 30),
    "living_street": (RoadType.STREET, 10),
}

CAR_MODES = ("motorcar", "motor_vehicle", "vehicle")  # in order of precedence
NO_ACCESS = frozenset(
    {"no", "private", "permit", "agricultural", "forestry", "delivery", "emergency", "military"}
    | {"psv", "bus", "taxi"}
)
SOLID_BARRIERS = frozenset(
    {"block", "bollard", "bus_trap", "chain", "cycle_barrier", "debris", "jersey_barrier", "kissing_gate"}
    | {"motorcycle_barrier", "planter", "stile", "sump_buster", "turnstile"}
)

MILE_KM = 1.609344
SPEED_UNITS = {"": 1, "km/h": 1, "kmh": 1, "kph": 1, "mph": MILE_KM, "knots": 1.852}
HEIGHT_UNITS = {"": 1, "m": 1, "cm": 0.01, "ft": 0.3048, "'": 0.3048}
WEIGHT_UNITS = {"": 1, "t": 1, "kg": 0.001, "st": 0.907185, "lt": 1.016047, "lbs": 0.000453592}
NAMED_SPEEDS_KPH = {
    "none": 130,
    "walk": 7,
    "living_street": 10,
    "urban": 50,
    "rural": 90,
    "trunk": 100,
    "motorway": 130,
    "nsl_restricted": 30 * MILE_KM,
    "nsl_single": 60 * MILE_KM,
    "nsl_dual": 70 * MILE_KM,
}
PLAUSIBLE_KPH = (1, 200)

_SUFFIXES = ("", ":forward", ":backward")
HEIGHT_KEYS = tuple(key + suffix for key in ("maxheight", "maxheight:physical") for suffix in _SUFFIXES)
# A vehicle's weight rating is at least its weight, so a rating limit also bounds the weight.
WEIGHT_KEYS = tuple(key + suffix for key in ("maxweight", "maxweightrating") for suffix in _SUFFIXES)
_ONEWAY_KEYS = (*(f"oneway:{mode}" for mode in CAR_MODES), "oneway")
_ROAD_KEYS = frozenset(
    {"highway", "area", "junction", *_ONEWAY_KEYS, *HEIGHT_KEYS, *WEIGHT_KEYS}
    | {key + suffix for key in (*CAR_MODES, "access", "maxspeed") for suffix in _SUFFIXES}
)


def parse_road(tags: Tags) -> Road | str:
    """Return the road that `tags` describe, without nodes, or the reason why it is no main road."""
    return _parse_road_tags(tuple(item for item in tags.items() if item[0] in _ROAD_KEYS))


@lru_cache(maxsize=4096)  # a city has few distinct combinations
def _parse_road_tags(items: tuple[tuple[str, str], ...]) -> Road | str:
    tags = {key: value.strip().lower() for key, value in items}
    if tags.get("highway") not in ROAD_CLASSES or tags.get("area") == "yes":
        return "paths, service roads and other minor ways"
    road_type, default_kph = ROAD_CLASSES[tags["highway"]]

    implied = tags["highway"] == "motorway" or tags.get("junction") in ("roundabout", "circular")
    oneway = get_first(tags, *_ONEWAY_KEYS) or ("yes" if implied else "no")
    if oneway == "reversible":
        return "roads whose direction changes with the time of day"

    def get_speed_kph(suffix: str, is_prohibited: bool) -> float:
        if is_prohibited or not _is_open_to_cars(tags, suffix):
            return 0
        return parse_speed_kph(get_first(tags, "maxspeed" + suffix, "maxspeed")) or default_kph

    forward = get_speed_kph(":forward", is_prohibited=oneway in ("-1", "reverse"))
    backward = get_speed_kph(":backward", is_prohibited=oneway in ("yes", "true", "1"))
    if not forward and not backward:
        return "roads closed to cars"
    return Road((), road_type, forward, backward, *parse_size_limits(tags))


def parse_size_limits(tags: Tags) -> tuple[float, float]:
    """Return the lowest height (m) and weight (t) limits in `tags`, over both directions."""
    height, weight = (";".join(tags.get(key, "") for key in keys) for keys in (HEIGHT_KEYS, WEIGHT_KEYS))
    return parse_limit(height.lower(), HEIGHT_UNITS), parse_limit(weight.lower(), WEIGHT_UNITS)


def blocks_cars(tags: Tags) -> bool:
    """Return whether the barrier in `tags` blocks cars. A gate or toll booth needs an access tag to do so."""
    if get_first(tags, *CAR_MODES, "access"):
        return not _is_open_to_cars(tags)
    return tags["barrier"] in SOLID_BARRIERS


def get_car_restriction(tags: Tags) -> str:
    """Return the rule for cars in a restriction relation's `tags`, such as no_left_turn, or ""."""
    if not set(split_values(tags.get("except", ""))).isdisjoint(CAR_MODES):
        return ""
    rule = get_first(tags, *(f"restriction:{mode}" for mode in CAR_MODES), "restriction")
    return "" if rule.endswith("_on_red") else rule  # the turn is legal on green


def parse_speed_kph(text: str) -> float | None:
    """Return the mean in km/h of the plausible limits in the maxspeed value `text`, or None."""
    speeds = []
    for value in split_values(text):
        name = re.sub(r"^[a-z]{2}(-\w+)?:(zone:?)?", "", value)  # RO:urban, DE:zone:30
        speed = NAMED_SPEEDS_KPH.get(name) or _parse_quantity(name, SPEED_UNITS)
        if PLAUSIBLE_KPH[0] <= speed <= PLAUSIBLE_KPH[1]:
            speeds.append(speed)
    return fmean(speeds) if speeds else None


def _is_open_to_cars(tags: Tags, suffix: str = "") -> bool:
    access = get_first(tags, *(key + end for key in (*CAR_MODES, "access") for end in (suffix, "")))
    return not NO_ACCESS.issuperset(split_values(access))


def parse_limit(text: str, units: Mapping[str, float]) -> float:
    """Return the lowest limit in `text`, or infinity for values such as `default` and `none`."""
    return min(_parse_quantity(value, units) or math.inf for value in split_values(text))


def _parse_quantity(text: str, units: Mapping[str, float]) -> float:
    """Return the number in `text` scaled by its factor in `units`, or zero if it cannot be parsed."""
    if imperial := re.fullmatch(r"""(\d{1,2}) ?(?:'|ft) ?(\d{1,2}(?:\.\d+)?) ?(?:"|''|in)?""", text):
        return (int(imperial[1]) + float(imperial[2]) / 12) * units.get("ft", 0)
    # A comma before three digits is a thousands separator (10,000 lbs); any other is a decimal mark.
    number = re.fullmatch(r"(\d+(?:\.\d+)?) *(\D*)", re.sub(r",(?=\d{3})", "", text).replace(",", "."))
    return float(number[1]) * units.get(number[2], 0) if number else 0


def get_first(tags: Tags, *keys: str) -> str:
    """Return the value of the first of `keys` in `tags`, or ""."""
    return next((tags[key] for key in keys if key in tags), "")


def split_values(text: str) -> list[str]:
    """Return the items of the list `text`."""
    return [value.strip() for value in re.split("[;|]", text)]
