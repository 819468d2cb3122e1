"""Conversion of OpenStreetMap's restriction relations."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product

from roadword.node.common.size_limits import MAX_ROADS_AT_NODE
from roadword.node.roads.access import PROFILES, Access, Clause, Rule
from roadword.node.roads.build.importers.access_tags import (
    ALL_MODES,
    MODES,
    SMALLER_MODES,
    apply_condition,
    iter_conditions,
    normalize_tags,
    simplify_clauses,
)
from roadword.node.roads.build.importers.tags import (
    CAR_MODES,
    Tags,
    get_car_restriction,
    get_first,
    split_values,
)
from roadword.node.roads.build.raw_network import PathRestriction, RawNetwork, Restriction

type Member = tuple[str, str, int]  # role, type, id
type Ways = Mapping[int, Sequence[int]]

RESTRICTION_TYPES = ["restriction", *(f"restriction:{mode}" for mode in sorted(ALL_MODES))]
_CAR_TYPES = {"restriction", *(f"restriction:{mode}" for mode in CAR_MODES)}
MAX_VIA_NODES = 500


def add_restriction(
    network: RawNetwork, tags: Tags, members: list[Member], ways: Ways, main: set[int]
) -> None:
    """Add the relation with `tags` and `members` to `network`. `main` has the main roads' way ids."""

    def get_members(role: str, member_type: str) -> list[int]:
        return [ref for *member, ref in members if member == [role, member_type]]

    from_ways, to_ways = get_members("from", "w"), get_members("to", "w")
    via_nodes, via_ways = get_members("via", "n"), get_members("via", "w")
    rules = {is_only: rule for is_only in (False, True) if (rule := _parse_rule(tags, is_only))}
    if not rules:
        network.dropped["turn restrictions for other vehicles or a red light"] += 1
        return
    if not from_ways or not to_ways or not (via_ways or len(via_nodes) == 1):
        network.dropped["turn restrictions with missing members"] += 1
        return
    if len(members) > MAX_ROADS_AT_NODE:
        network.dropped["turn restrictions that do not name one drivable turn"] += 1
        return
    car_rule = get_car_restriction(tags)
    is_main_rule = (
        car_rule.startswith(("no_", "only_"))
        and tags["type"] in _CAR_TYPES
        and not (via_ways or "hour_on" in tags or "day_on" in tags)
    )
    # no_entry may have several `from` ways, and no_exit several `to` ways.
    for from_way, to_way in product(from_ways, to_ways):
        first, last = ways.get(from_way, ()), ways.get(to_way, ())
        paths = _join_ways(first, [ways.get(way, ()) for way in via_ways], last) if via_ways else [via_nodes]
        if not paths:
            network.dropped["turn restrictions that do not name one drivable turn"] += 1
        for via in paths:
            ends = _get_neighbours(first, via[0]), _get_neighbours(last, via[-1])
            network.path_restrictions += [
                PathRestriction(ends[0], via, ends[1], *item) for item in rules.items()
            ]
            if is_main_rule and from_way in main and to_way in main:
                network.restrictions.append(Restriction(ends[0], via[0], ends[1], "only_" in car_rule))


def _parse_rule(raw_tags: Tags, is_only: bool) -> Rule:
    """Return the rule for the turns that the relation prohibits by `only_*` values, or else by `no_*`."""
    tags = normalize_tags(tuple(raw_tags.items()))

    def get_access(value: str) -> Access:
        is_ban = value.startswith("only_" if is_only else "no_") and not value.endswith("_on_red")
        return Access.CLOSED if is_ban else Access.OPEN

    clauses: list[Clause] = []
    for profile in PROFILES:
        modes = [mode for mode in MODES[profile] if mode not in SMALLER_MODES.get(profile, ())]
        keys = ["restriction", *(f"restriction:{mode}" for mode in modes)]
        if tags["type"] not in keys or not set(split_values(tags.get("except", ""))).isdisjoint(modes):
            continue
        clause = Clause(profile, get_access(get_first(tags, *reversed(keys))))
        clauses += apply_condition(clause, hours) if (hours := _get_legacy_hours(tags)) else [clause]
        for value, condition in (pair for key in keys for pair in iter_conditions(tags, key)):
            clauses += apply_condition(Clause(profile, get_access(value)), condition)
    return simplify_clauses(clauses)


def _get_legacy_hours(tags: Tags) -> str:
    """Return the opening_hours form of the tags `day_on`, `day_off`, `hour_on` and `hour_off`."""
    days = "-".join(tags[key][:2].title() for key in ("day_on", "day_off") if key in tags)
    starts, ends = (
        [time if ":" in time else f"{time}:00" for time in split_values(tags.get(key, "")) if time]
        for key in ("hour_on", "hour_off")
    )
    return f"{days} {','.join(map('-'.join, zip(starts, ends, strict=False)))}".strip()


def _join_ways(first: Sequence[int], via: list[Sequence[int]], last: Sequence[int]) -> list[list[int]]:
    """Return the node paths along all `via` ways, in any order, from the way `first` to the way `last`."""
    if not all(via) or sum(map(len, via)) > MAX_VIA_NODES:
        return []
    paths = []
    for start in sorted({node for way in via for node in (way[0], way[-1])}.intersection(first)):
        path, remaining = [start], list(via)
        while way := next((way for way in remaining if path[-1] in (way[0], way[-1])), None):
            remaining.remove(way)
            path += way[1:] if way[0] == path[-1] else way[-2::-1]
        if not remaining and path[-1] in last:
            paths.append(path)
    return paths


def _get_neighbours(way: Sequence[int], node: int) -> set[int]:
    """Return the neighbours of `node` on `way`."""
    return {other for pair in pairwise(way) if node in pair for other in pair} - {node}
