"""Runs the checks of `roadword check` and classifies their results."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from roadword.node.common.errors import RoadwordError


class CheckResult(NamedTuple):
    part: str
    level: Literal["ok", "warning", "error"]
    text: str


class NonFatalCheckError(Exception):
    """A check failed, but the node can still start."""


def run_check[T](check: Callable[[T], str], device: T) -> CheckResult:
    """Call `check` on `device`. The result's `part` is the function's name without a `check_` prefix."""
    part = check.__name__.strip("_").removeprefix("check_")
    try:
        return CheckResult(part, "ok", check(device))
    except NonFatalCheckError as warning:
        return CheckResult(part, "warning", str(warning))
    except RoadwordError as error:
        return CheckResult(part, "error", str(error))
