"""Conversion of a way's OpenStreetMap tags to a main road, a minor road, or both, with their rules."""

import re
from functools import lru_cache
from typing import NamedTuple

from roadword.node.roads.access import PROFILES, Access, Clause, Profile, Rule, compute_access
from roadword.node.roads.build.importers.access_tags import (
    ALL_MODES,
    LIMIT_KEYS,
    MAX_VALUE_CHARS,
    MODES,
    apply_condition,
    iter_conditions,
    normalize_tags,
    parse_access,
    parse_limits,
    simplify_clauses,
)
from roadword.node.roads.build.importers.tags import (
    ROAD_CLASSES,
    Tags,
    get_first,
    parse_road,
    parse_size_limits,
    parse_speed_kph,
    split_values,
)
from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType
from roadword.node.roads.streets import Street

# Other highway=* values: the access without further tags, and the default speed in km/h.
MINOR_CLASSES = {
    "service": (Access.SERVICE, 15),
    "busway": (Access.CLOSED, 40),
    "bus_guideway": (Access.CLOSED, 60),
    "pedestrian": (Access.CLOSED, 7),
    "track": (Access.CLOSED, 10),
}
FERRY_KPH = 15  # without a `duration`
FERRY_WAIT_S = 600.0  # for boarding and the next departure; timetables are not mapped

_DIRECTIONS = (":forward", ":backward")
_KEY_PREFIXES = (
    *(
        "highway",
        "route",
        "area",
        "junction",
        "service",
        "oneway",
        "maxspeed",
        "duration",
        "foot",
        "hov",
        "emergency",
    ),
    *("busway", "lanes:psv", "lanes:bus", "smoothness", "status", "impassable", *ALL_MODES, *LIMIT_KEYS),
)


class ParsedWay(NamedTuple):
    """`main` has the directions that are main roads, and `minor` any other that some vehicle may use."""

    main: Road | None
    minor: Road | None
    drop_reason: str = ""  # if it has neither


def parse_way(tags: Tags) -> ParsedWay:
    """Return the roads that `tags` describe, without nodes and names."""
    return _parse_way_tags(tuple(item for item in tags.items() if is_rule_key(item[0])))


@lru_cache(maxsize=4096)
def is_rule_key(key: str) -> bool:
    """Return whether the tag `key` can affect the result of `parse_way`."""
    return key.startswith(_KEY_PREFIXES)


def parse_street(tags: Tags) -> Street:
    """Return the names in a way's `tags`."""
    is_one_way = tags.get("oneway", "no") != "no" or tags.get("highway") == "motorway"
    signpost = get_first(tags, "destination", "destination:ref") if is_one_way else ""
    is_roundabout = tags.get("junction") in ("roundabout", "circular")
    return _create_street(tags.get("name", ""), tags.get("ref", ""), signpost, is_roundabout)


@lru_cache(maxsize=4096)
def _create_street(name: str, ref: str, signpost: str, is_roundabout: bool) -> Street:
    name, ref, signpost = (
        re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text[:MAX_VALUE_CHARS]).strip()
        for text in (name, ref, signpost)
    )
    return Street(name, ref, signpost, is_roundabout)


@lru_cache(maxsize=4096)  # a city has few distinct combinations
def _parse_way_tags(items: tuple[tuple[str, str], ...]) -> ParsedWay:
    tags, main = normalize_tags(items), parse_road(dict(items))
    highway = tags.get("highway", "")
    is_ferry = tags.get("route") == "ferry" and not highway
    if highway in ROAD_CLASSES:
        default, default_kph = Access.OPEN, ROAD_CLASSES[highway][1]
    elif highway in MINOR_CLASSES or is_ferry:
        default, default_kph = MINOR_CLASSES.get(highway, (Access.OPEN, FERRY_KPH))
    else:
        return ParsedWay(None, None, "paths and other ways that are not roads")
    if tags.get("area") == "yes":
        return ParsedWay(None, None, "paths and other ways that are not roads")

    tags = _get_implied_tags(tags, is_ferry) | tags
    rules = _parse_rule(tags, ":forward", default), _parse_rule(tags, ":backward", default)
    main_kph = (0.0, 0.0) if isinstance(main, str) else (main.forward_kph, main.backward_kph)
    users = [set() if kph else _find_users(rule) for kph, rule in zip(main_kph, rules, strict=True)]
    minor = None
    if any(users):
        forward_kph, backward_kph = (
            (parse_speed_kph(get_first(tags, "maxspeed" + suffix, "maxspeed")) or default_kph)
            * bool(profiles)
            for suffix, profiles in zip(_DIRECTIONS, users, strict=True)
        )
        is_busway = set().union(*users) == {"bus"}
        road_type = RoadType.FERRY if is_ferry else RoadType.BUSWAY if is_busway else RoadType.SERVICE
        minor = Road((), road_type, forward_kph, backward_kph, *parse_size_limits(tags), rules=rules)
        if is_ferry:
            minor = minor._replace(
                duration_s=_parse_duration_s(tags.get("duration", "")), wait_s=FERRY_WAIT_S
            )
    if not isinstance(main, str):
        return ParsedWay(main._replace(rules=rules), minor)
    if minor:
        return ParsedWay(None, minor)
    if tags.get("oneway") == "reversible":
        return ParsedWay(None, None, "roads whose direction changes with the time of day")
    is_path = default == Access.CLOSED
    return ParsedWay(None, None, "paths and other ways that are not roads" if is_path else "closed roads")


def _get_implied_tags(tags: Tags, is_ferry: bool) -> dict[str, str]:
    """Return the access tags that hold unless the way has its own."""
    implied = {}
    if tags.get("highway") in ("busway", "bus_guideway") and "psv" not in tags:
        implied["bus"] = "designated"
    lanes = set(split_values(tags["hov:lanes"])) if "hov:lanes" in tags else {tags.get("hov", "")}
    if lanes == {"designated"} and tags.get("access") != "no":
        implied["vehicle"] = "hov"
    is_passenger_ferry = is_ferry and "foot" in tags and ALL_MODES.isdisjoint(tags)
    is_fire_lane = tags.get("access") == "private" and tags.get("emergency") == "yes"
    if is_passenger_ferry or is_fire_lane or tags.get("service") == "emergency_access":
        implied["vehicle"] = "no"
    return implied


def _parse_rule(tags: Tags, suffix: str, default: Access) -> Rule:
    clauses: list[Clause] = []
    for profile in PROFILES:
        closure = Clause(profile, Access.CLOSED, is_limit=True)
        if _is_opposite(_get_oneway(tags, profile), suffix) and not _has_contraflow_lane(
            tags, profile, suffix
        ):
            clauses.append(closure)
            continue
        clauses += [*parse_access(tags, profile, suffix, default), *parse_limits(tags, profile, suffix)]
        for oneway, condition in iter_conditions(tags, "oneway"):
            if _is_opposite(oneway, suffix):
                clauses += apply_condition(closure, condition)
    return simplify_clauses(clauses)


def _get_oneway(tags: Tags, profile: Profile) -> str:
    oneway = get_first(tags, *(f"oneway:{mode}" for mode in reversed(MODES[profile])), "oneway")
    if tags.get("junction") in ("roundabout", "circular") and oneway in ("", "no"):
        return "yes"  # oneway=no is often left over from the road that a roundabout was split from
    return oneway or ("yes" if tags.get("highway") == "motorway" else "no")


def _is_opposite(oneway: str, suffix: str) -> bool:
    """Return whether the `oneway` value prohibits the direction `suffix`."""
    return oneway in ("reversible", *(("-1", "reverse") if suffix == ":forward" else ("yes", "true", "1")))


def _has_contraflow_lane(tags: Tags, profile: Profile, suffix: str) -> bool:
    return profile == "bus" and (
        any(tags.get(f"busway{side}", "").startswith("opposite") for side in ("", ":left", ":right"))
        or any(tags.get(mode + suffix) in ("yes", "designated") for mode in ("bus", "psv"))
        or any(tags.get(f"lanes:{mode}{suffix}") in ("1", "2") for mode in ("bus", "psv"))
    )


def _find_users(rule: Rule) -> set[Profile]:
    """Return the profiles to which `rule` gives access at some time and size."""

    def has_access(profile: Profile) -> bool:
        clauses = (clause for clause in rule if clause.profile == profile)
        optional = tuple(clause._replace(hours="?") if clause.sizes else clause for clause in clauses)
        return compute_access(optional, lambda _: None)[0] < Access.CLOSED

    return set(filter(has_access, PROFILES))


def _parse_duration_s(text: str) -> float:
    """Parse `text` as minutes, hh:mm, hh:mm:ss or ISO 8601. Return 0 if it is none of them."""
    match = re.fullmatch(r"(?:(\d{1,3}):)?(\d{1,3})(?::(\d\d))?", text) or re.fullmatch(
        r"pt(?:(\d{1,3})h)?(?:(\d{1,3})m)?(?:(\d{1,3})s)?", text
    )
    hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0)
    return 3600.0 * hours + 60 * minutes + seconds
