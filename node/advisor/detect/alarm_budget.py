"""A site's alarm budget, and the score threshold that meets it on the site's own history."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
import numpy as np

from roadword.node.advisor.history import Site
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.seasonal import is_weekend
from roadword.node.common.errors import RoadwordError

DOCUMENT = "alarms"
DEFAULT_PER_SENSOR, MAX_DEFAULT = 2.0, 25.0  # alarms per day
MIN_PER_DAY, MAX_PER_DAY = 0.05, 100_000.0
MIN_DAYS, MAX_DAYS = 42, 84  # of history; a small budget needs more days to hold MIN_ALARMS
MIN_ALARMS = 20
FULL_BUDGET_DAYS = 21  # a shorter history may be unrepresentative, so it gets part of the budget
MAX_DAY_RATIO = 1.5  # limits one day's contribution, so that an exceptional day does not mute later ones


class BudgetDocument(msgspec.Struct):
    format: Literal[1]
    alarms_per_day: Annotated[float, msgspec.Meta(ge=MIN_PER_DAY, le=MAX_PER_DAY)]


def validate_budget(alarms_per_day: float) -> float:
    """Return `alarms_per_day`, or raise RoadwordError if it is out of range."""
    if not MIN_PER_DAY <= alarms_per_day <= MAX_PER_DAY:
        limits = f"{MIN_PER_DAY:g} to {MAX_PER_DAY:,g}"
        raise RoadwordError(f"the budget must be from {limits} alarms a day, not {alarms_per_day:g}")
    return alarms_per_day


def get_default_budget(sensor_count: int) -> float:
    """Return the alarms per day of a site with `sensor_count` sensors and no saved budget."""
    return min(MAX_DEFAULT, DEFAULT_PER_SENSOR * max(1, sensor_count))


def load_budget(site: Site) -> float | None:
    """Return the alarms per day that are saved in `site`, or None."""
    if (document := site.document(DOCUMENT)) is None:
        return None
    try:
        return msgspec.convert(document, BudgetDocument).alarms_per_day
    except msgspec.ValidationError as error:
        remedy = "set it again with 'roadword alarms --budget N --save'"
        raise RoadwordError(f"{site.directory}: invalid alarm budget: {error}; {remedy}") from None


def save_budget(site: Site, alarms_per_day: float) -> None:
    """Save `alarms_per_day` in `site`."""
    site.save_document(DOCUMENT, BudgetDocument(1, validate_budget(alarms_per_day)))


def compute_threshold(peaks: Mapping[int, Values], alarms_per_day: float) -> float:
    """Return the lowest threshold that `alarms_per_day` exceed, on average, on the busier type of day.

    `peaks` has the scores of the candidate alarms of each day, in descending order, oldest day first. The
    result is -inf if all of them are within the budget.
    """
    days = list(peaks)[-max(MIN_DAYS, math.ceil(MIN_ALARMS / alarms_per_day)) :]
    threshold, day_limit = -math.inf, math.ceil(MAX_DAY_RATIO * alarms_per_day) + 1
    fraction = min(1, (1 + len(days) / FULL_BUDGET_DAYS) / 2)
    for weekend in (False, True):
        if scores := [peaks[day][:day_limit] for day in days if is_weekend(day) == weekend]:
            pooled, allowed_count = (
                np.sort(np.concatenate(scores)),
                math.ceil(fraction * alarms_per_day * len(scores)),
            )
            if len(pooled) > allowed_count:
                threshold = max(threshold, float(pooled[-allowed_count - 1]))
    return threshold
