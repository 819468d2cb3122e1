"""Label functions, which the configuration calls goals: how relevant a report was to its receiver."""

from collections.abc import Callable
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.application import MAX_LABEL_SIGNIFICANCE_S
from roadword.node.gossip.reports import Report
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Route, Router, compute_cost_s


class Receipt(NamedTuple):
    """A received report, and the receiver's state before it. `news_s` is its correction to the estimate."""

    report: Report
    segment: int
    news_s: float
    times_s: Floats
    route: Route
    router: Router


type LabelFunction = Callable[[Receipt], float]  # a Boolean, or a number from 0 to 1


def label_correction(receipt: Receipt) -> float:
    """Return the size of the correction, as a fraction of MAX_LABEL_SIGNIFICANCE_S."""
    return min(receipt.news_s / MAX_LABEL_SIGNIFICANCE_S, 1.0)


def label_path_change(receipt: Receipt) -> float:
    """Return the paper's label: whether the report alone changes the receiver's fastest route."""
    report, segment, correction_s, times_s, route, router = receipt
    if (
        not correction_s
        or len(route) <= 2
        or (report.travel_s >= times_s[segment] and segment not in route[1:])
    ):
        return False
    times_s = times_s.copy()
    times_s[segment] = report.travel_s
    best_route = router.find_route(times_s, route[0], route[-1], route)
    return compute_cost_s(best_route, times_s) < compute_cost_s(route, times_s) - 1e-6


LABEL_FUNCTIONS: dict[str, LabelFunction] = {"correction": label_correction, "path-change": label_path_change}
DEFAULT_GOAL = "correction"


def get_label_function(name: str) -> LabelFunction:
    """Return the built-in label function `name`."""
    try:
        return LABEL_FUNCTIONS[name.lower().replace("_", "-")]
    except KeyError:
        raise RoadwordError(
            f"unknown goal {name!r}; use {', '.join(LABEL_FUNCTIONS)} or module:function"
        ) from None
