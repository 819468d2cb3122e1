"""Interpretation of OpenStreetMap's access tags, as a rule for all vehicle profiles.

These rules never change which roads are main roads, and so never change a segment id.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from roadword.node.roads.access import PROFILES, Access, Clause, Dimension, Profile, Rule, SizeRange
from roadword.node.roads.build.importers.tags import (
    HEIGHT_UNITS,
    SOLID_BARRIERS,
    WEIGHT_UNITS,
    Tags,
    get_first,
    parse_limit,
    split_values,
)
from roadword.node.roads.schedules import is_valid_schedule

# The keys for each profile, from general to specific. N3 is the European class of trucks over 12 t.
_COMMON_MODES = ("access", "vehicle", "motor_vehicle", "motorcar")
MODES: dict[Profile, tuple[str, ...]] = {
    "car": _COMMON_MODES,
    "van": (*_COMMON_MODES, "goods"),
    "truck": (*_COMMON_MODES, "goods", "hgv", "access:N3"),
    "bus": (*_COMMON_MODES, "psv", "bus"),
}
# A ban on a smaller vehicle also bans these profiles, but its exemption does not exempt them.
SMALLER_MODES: dict[Profile, tuple[str, ...]] = {"truck": ("motorcar", "goods"), "bus": ("motorcar",)}
ALL_MODES = frozenset().union(*MODES.values())

_CLOSED_VALUES = {"no", "agricultural", "forestry", "emergency", "military", "discouraged", "unsuitable"}
_RESERVED_VALUES = {"delivery", "psv", "bus", "taxi", "hov"}  # closed except as in _PROFILE_VALUES
_VALUES = (
    dict.fromkeys(_CLOSED_VALUES | _RESERVED_VALUES, Access.CLOSED)
    | dict.fromkeys(("private", "permit", "residents"), Access.PRIVATE)
    | dict.fromkeys(("destination", "customers", "local"), Access.DESTINATION)
)
_PROFILE_VALUES: dict[Profile, dict[str, Access]] = {
    "car": _VALUES,
    "van": _VALUES | {"delivery": Access.DESTINATION},
    "truck": _VALUES | {"delivery": Access.DESTINATION},
    "bus": _VALUES | dict.fromkeys(("psv", "bus", "hov"), Access.OPEN),
}

LIMIT_KEYS: dict[str, Dimension] = {
    **dict.fromkeys(("maxheight", "maxheight:physical"), "height_m"),
    **dict.fromkeys(("maxweight", "maxweightrating", "maxgcweight"), "weight_t"),
    **dict.fromkeys(("maxwidth", "maxwidth:physical"), "width_m"),
    "maxlength": "length_m",
    "maxaxleload": "axle_load_t",
}
WALLS = frozenset(
    {"wall", "fence", "barrier_board", "jersey_barrier", "debris", "guard_rail", "hedge", "ditch"}
)
BARRIERS = SOLID_BARRIERS | {"bar", "full-height_turnstile", "log", "motorcycle_barrier", "rope"}
BUS_GATES = frozenset({"bus_trap", "sump_buster"})
WEATHER = frozenset({"wet", "dry", "snow", "ice", "flood", "flooded", "flooding", "rain", "fog"})

_CONDITIONAL = re.compile(r"([^@;]+)@\s*(\([^@]*\)|[^;]*)")
_CONDITIONAL_KEYS = ("oneway:conditional", "restriction", *ALL_MODES, *LIMIT_KEYS)
_COMPARISON = re.compile(r"(?:max)?(\w+?) *([<>])(=?) *(\d.*)")
MAX_VALUE_CHARS = 255  # OpenStreetMap's limit


def parse_access(
    tags: Tags, profile: Profile, suffix: str = "", default: Access = Access.OPEN
) -> list[Clause]:
    """Return the clauses for `profile` in the direction `suffix`, without size limits.

    With a `default` of SERVICE or CLOSED, a permission gives SERVICE, and only a bus's gives OPEN.
    """
    clauses = [Clause(profile, default)]
    for mode in MODES[profile][default == Access.CLOSED :]:
        floor = Access.OPEN if mode in ("psv", "bus") else min(default, Access.SERVICE)
        is_limit = mode in SMALLER_MODES.get(profile, ())
        if value := get_first(tags, mode + suffix, mode):
            clause = Clause(profile, _parse_value(value, profile, floor), is_limit)
            clauses = [*clauses, clause] if is_limit else [clause]
        for value, condition in iter_conditions(tags, mode, suffix):
            clause = Clause(profile, _parse_value(value, profile, floor), is_limit)
            clauses += apply_condition(clause, condition)
    if "impassable" in (tags.get("smoothness"), tags.get("status")) or tags.get("impassable") == "yes":
        # As a limit of width, it also binds a route that leads out of a closed area.
        return [Clause(profile, Access.CLOSED, sizes=(SizeRange("width_m", -math.inf, math.inf),))]
    return clauses


def parse_limits(tags: Tags, profile: Profile, suffix: str = "") -> Iterator[Clause]:
    """Yield the clauses for the size limits on `profile` in the direction `suffix`."""
    modes = [mode for mode in reversed(MODES[profile]) if mode not in SMALLER_MODES.get(profile, ())]
    for base_key, dimension in LIMIT_KEYS.items():
        if not any(key.startswith(base_key) for key in tags):
            continue
        keys = [*(f"{base_key}:{mode}" for mode in modes), base_key]
        limit = _parse_size(get_first(tags, *(key + end for key in keys for end in (suffix, ""))), dimension)
        access = Access.CLOSED
        for value, condition in (pair for key in keys for pair in iter_conditions(tags, key, suffix)):
            if (other_limit := _parse_size(value, dimension)) < limit:
                sizes = (SizeRange(dimension, other_limit, math.inf),)
                yield from apply_condition(Clause(profile, Access.CLOSED, True, sizes), condition)
            elif other_limit == math.inf and _is_purpose(condition):
                access = max(_parse_value(condition, profile), Access.DESTINATION)
        if limit < math.inf:
            yield Clause(profile, access, True, (SizeRange(dimension, limit, math.inf),))


def parse_node_rule(tags: Tags) -> Rule:
    """Return the rule for passing a node with `tags`: a barrier, an access tag or a size limit."""
    prefixes = ("barrier", "impassable", *ALL_MODES, *LIMIT_KEYS)
    return _parse_node_tags(tuple(item for item in tags.items() if item[0].startswith(prefixes)))


@lru_cache(maxsize=1024)
def _parse_node_tags(items: tuple[tuple[str, str], ...]) -> Rule:
    tags = normalize_tags(items)
    kinds = set(split_values(tags.get("barrier", "")))
    clauses: list[Clause] = []
    for profile in PROFILES:
        implied: dict[str, str] = {}
        if kinds & (BARRIERS | WALLS) and not (profile == "bus" and kinds <= BUS_GATES):
            # A wall with `access=yes` is open to pedestrians, and a bollard with it can be lowered.
            implied = {"vehicle" if kinds & WALLS else "access": "no"}
        clauses += [*parse_access(implied | tags, profile), *parse_limits(tags, profile)]
    return simplify_clauses(clauses)


def normalize_tags(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Return `items` with stripped values, in lower case except for conditions."""
    values = ((key, value[:MAX_VALUE_CHARS].strip()) for key, value in items)
    return {key: value if key.endswith(":conditional") else value.lower() for key, value in values}


def simplify_clauses(clauses: list[Clause]) -> Rule:
    """Return `clauses` without those that have no effect, so that equal rules compare equal."""
    rule: list[Clause] = []
    for clause in clauses:
        is_first = not rule or rule[-1].profile != clause.profile
        if clause.access or not (clause.is_limit or is_first):
            rule.append(clause)
    return tuple(rule)


def iter_conditions(tags: Tags, key: str, suffix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each (value, condition) of the conditional forms of `key`, for the direction `suffix`."""
    for end in dict.fromkeys(("", suffix)):
        for value, condition in _CONDITIONAL.findall(tags.get(f"{key}{end}:conditional", "")):
            yield value.strip().lower(), condition.strip()


def apply_condition(clause: Clause, condition: str) -> list[Clause]:
    """Return `clause` limited to `condition`, or no clause if it never applies.

    If a term cannot be evaluated, a ban is assumed to apply and a permission is not.
    """
    for term in re.split(r"(?i)\sand\s", condition):
        term = term.strip("() ")
        comparison = _COMPARISON.fullmatch(term.lower())
        if comparison and (dimension := LIMIT_KEYS.get(f"max{comparison[1]}")):
            is_above, is_inclusive = comparison[2] == ">", bool(comparison[3])
            if (size := _parse_size(comparison[4], dimension)) < math.inf:
                size -= 1e-6 * (is_above == is_inclusive)
                sizes = SizeRange(dimension, *((size, math.inf) if is_above else (-1, size)))
                clause = clause._replace(sizes=(*clause.sizes, sizes))
                continue
        if _is_purpose(term):
            if (access := _parse_value(term, clause.profile)) == Access.CLOSED:
                return []
            clause = clause._replace(access=max(clause.access, access))
        elif WEATHER.issuperset(split_values(term.lower())):
            return []
        elif not clause.hours and _is_known_schedule(term):
            clause = clause._replace(hours=term)
        else:
            clause = clause._replace(is_limit=True)
    return [clause]


def has_unreadable_condition(tags: Tags) -> bool:
    """Return whether an access tag or a limit in `tags` has a condition that cannot be evaluated."""
    keys = [key for key in tags if key.endswith(":conditional") and key.startswith(_CONDITIONAL_KEYS)]
    return any(
        not (pairs := _CONDITIONAL.findall(tags[key][:MAX_VALUE_CHARS]))
        or any(
            clause.is_limit
            for _, condition in pairs
            for clause in apply_condition(Clause("bus", Access.CLOSED), condition)
        )
        for key in keys
    )


def _is_known_schedule(term: str) -> bool:
    """Return whether `term` is an hours expression that needs no comment and no school calendar."""
    return not re.search(r'"|\bSH\b(?! off)', term) and is_valid_schedule(term)


def _is_purpose(condition: str) -> bool:
    """Return whether `condition` lists purposes or user groups, such as `destination`."""
    return all(value in _VALUES for value in split_values(condition.lower().strip("() ")))


def _parse_value(text: str, profile: Profile, floor: Access = Access.OPEN) -> Access:
    """Return the least restricted access among the values in `text`. An unknown value permits access."""
    values = split_values(text.lower().strip("() "))
    if profile == "bus" and {"psv", "bus"}.intersection(values):
        return Access.OPEN
    return max(min(_PROFILE_VALUES[profile].get(value, Access.OPEN) for value in values), floor)


def _parse_size(text: str, dimension: Dimension) -> float:
    return parse_limit(text, WEIGHT_UNITS if dimension.endswith("_t") else HEIGHT_UNITS)
