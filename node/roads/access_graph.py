"""The graph on which access is defined, for all vehicles.

Segment ids must not depend on service roads or access tags, so those never split a segment. They split it
into parts instead: a part ends wherever any road joins, the rule changes, or a barrier stands.
"""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.access import Rule
from roadword.node.roads.network import Indices, RoadMap
from roadword.node.roads.schedules import Locale
from roadword.node.roads.sections import check_indices, create_corruption_error, decode_section

SECTION_NAME = "access"


class PathRule(NamedTuple):
    """The rule with index `rule` applies to driving `parts` consecutively: a turn, or a turn via a way."""

    parts: tuple[int, ...]
    rule: int


@dataclass(eq=False)
class AccessGraph:
    """Row i of each array describes part i. Parts are sorted by segment, then in driving order."""

    segment: Indices
    end_fraction: NDArray[np.float32]  # of the segment's length
    start_node: Indices  # numbered within this graph
    end_node: Indices
    reverse: Indices  # the part that a U-turn at the end enters, or -1
    rule: Indices  # into `rules`
    rules: list[Rule]
    path_rules: list[PathRule]
    locale: Locale | None  # only if a rule has hours

    def __post_init__(self) -> None:
        self.rules = msgspec.convert(self.rules, list[Rule])
        self.path_rules = msgspec.convert(self.path_rules, list[PathRule])
        self.locale = msgspec.convert(self.locale, Locale | None)
        count, path_rules = len(self.segment), self.path_rules
        columns = self.end_fraction, self.start_node, self.end_node, self.reverse, self.rule
        if any(column.shape != (count,) for column in columns):
            raise ValueError("the arrays differ in length")
        check_indices("start_node", self.start_node, 2 * count)
        check_indices("end_node", self.end_node, 2 * count)
        check_indices("reverse", self.reverse, count, -1)
        check_indices("rule", self.rule, len(self.rules))
        check_indices("path_rules", np.array([rule for _, rule in path_rules], int), len(self.rules))
        check_indices("path_rules", np.array([part for parts, _ in path_rules for part in parts], int), count)
        if any(len(parts) < 2 for parts, _ in path_rules):
            raise ValueError("a path rule has fewer than 2 parts")
        if not self.locale and any(clause.hours for rule in self.rules for clause in rule):
            raise ValueError("a rule has hours, but there is no locale")
        if not (self.compute_shares() >= 0).all():
            raise ValueError("end_fraction is out of order")

    def compute_shares(self) -> NDArray[np.float32]:
        """Return each part's fraction of the length of its segment."""
        shares = self.end_fraction.copy()
        shares[1:] -= self.end_fraction[:-1] * (self.segment[1:] == self.segment[:-1])
        return shares


def decode_access_graph(roads: RoadMap) -> AccessGraph | None:
    """Return the access graph of `roads`, or None if its source had no access tags."""
    if not (data := roads.sections.get(SECTION_NAME)):
        return None
    graph = decode_section(data, AccessGraph)
    steps = np.diff(graph.segment, prepend=np.int32(-1), append=np.int32(len(roads)))
    if steps.min() < 0 or steps.max() > 1 or not steps[0] or (graph.end_fraction[steps[1:] > 0] != 1).any():
        raise create_corruption_error("the parts do not cover the segments")
    return graph
