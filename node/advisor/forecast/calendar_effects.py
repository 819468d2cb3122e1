"""The effects of holidays and scheduled events on a baseline, learned online from earlier occurrences.

Each step belongs to at most one cell in each of two layers: an hour of a named holiday, and an offset from
the start or end of a type of event. A cell's effect is `slope * contrast` plus its shrunk mean remainder.
The contrast is Sunday's baseline minus the day's own for a holiday, and zero for an event.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import Event
from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints
from roadword.node.advisor.history.variables import casefold_name
from roadword.node.common.jit import jit_inline

HOLIDAY, EVENT, LAYER_COUNT = range(3)
PENDING_CONTRAST = LAYER_COUNT  # follows the effects of the layers in a row of `pending`
HOLIDAY_GROUP, ADJACENT_GROUP = range(2)  # the first cells, which pool the slopes of all names
OUTCOME, CONTRAST, WEIGHT = range(3)  # sums in a cell; in a group, of products with the contrast
PRIOR_SLOPE = 0.7  # of a site's first holiday: 0 is an ordinary day, and 1 a Sunday
SLOPE_PRIOR_DAYS = 1.0  # weight of a slope's prior, in days with a contrast of one mean absolute residual
PRIOR_OCCURRENCES = 2.0  # shrinks a cell's mean remainder towards zero
EVENT_MARGIN_S = 3 * HOUR_S  # before the start and after the end
EVENT_CELL_S = 300
MAX_EVENT_TYPES = 64  # further locations share the cells of their cause


class Calendar(NamedTuple):
    """Holiday names by local day, and scheduled events with the Unix time at which each was written."""

    holidays: Mapping[int, str] = {}
    events: Sequence[tuple[Event, int]] = ()


class CalendarCells(NamedTuple):
    by_step: NDArray[np.int32]  # steps x layers: a cell's index, or -1
    groups: NDArray[np.int32]  # cells x 2: the cells with the slope sums of its name, and of its pool
    weights: NDArray[np.float32]  # by layer: the fraction of an occurrence that one reading is


def assign_cells(calendar: Calendar, times_s: Ints, local_s: Ints, notice_s: int) -> CalendarCells:
    """Index the cells of the steps at `times_s`. An event counts from `notice_s` after it was written."""
    step_s = int(times_s[1] - times_s[0])
    by_step = np.full((len(times_s), LAYER_COUNT), -1, np.int32)
    groups, first_cells = [(0, 0), (0, 0)], dict[object, int]()

    def allocate_cells(key: object, count: int, pool: int = 0) -> int:
        if key not in first_cells:
            first_cells[key] = len(groups) + 1
            groups.extend([(len(groups), pool)] * (count + 1))
        return first_cells[key]

    days = np.maximum.accumulate(local_s // DAY_S)
    for offset in (-1, 1, 0):  # a holiday replaces the day before or after another
        for day, name in sorted(calendar.holidays.items()):
            start, stop = days.searchsorted([day + offset, day + offset + 1])
            if start < stop:
                first = allocate_cells((name, offset), 24, ADJACENT_GROUP if offset else HOLIDAY_GROUP)
                by_step[start:stop, HOLIDAY] = first + local_s[start:stop] % DAY_S // HOUR_S
    cell_s, event_types = max(step_s, EVENT_CELL_S), set[object]()
    reach = EVENT_MARGIN_S // cell_s
    width, distances_s = 2 * reach + 1, np.full(len(times_s), np.inf)
    for event, written_s in calendar.events:
        key: object = (casefold_name(event.cause), casefold_name(event.place), frozenset(event.sensors))
        if key not in event_types and len(event_types) >= MAX_EVENT_TYPES:
            key = casefold_name(event.cause)
        event_types.add(key)
        first, end_s = allocate_cells(key, 2 * width + 24), event.end_s or event.start_s
        first_s = max(event.start_s - reach * cell_s, written_s + notice_s)
        steps = np.arange(*times_s.searchsorted([first_s, end_s + (reach + 1) * cell_s]))
        is_near_end = times_s[steps] - event.start_s > end_s - times_s[steps]
        offsets_s = times_s[steps] - np.where(is_near_end, end_s, event.start_s)
        cells = np.where(
            abs(offsets_s // cell_s) <= reach,
            is_near_end * width + reach + offsets_s // cell_s,
            2 * width + local_s[steps] % DAY_S // HOUR_S,  # within a long event
        )
        is_nearest = abs(offsets_s) < distances_s[steps]
        by_step[steps[is_nearest], EVENT] = first + cells[is_nearest]
        distances_s[steps[is_nearest]] = abs(offsets_s[is_nearest])
    weights = np.array([min(step_s / HOUR_S, 1), step_s / cell_s], np.float32)
    return CalendarCells(by_step, np.array(groups, np.int32), weights)


@jit_inline
def estimate_effects(assignment: Any, sums: Any, pending: Any, step: Any, row: Any, variance: float) -> Any:
    """Store each layer's effect at `step` in `pending[row]`, and return their sum.

    `assignment` is a `CalendarCells`, and `variance` is a day's sum of squared typical residuals.
    """
    by_step, groups, _ = assignment
    prior = SLOPE_PRIOR_DAYS * variance + 1e-20
    for layer in range(LAYER_COUNT):
        cell, pending[row, layer] = by_step[step, layer], 0
        if cell >= 0:
            name, pool = groups[cell, 0], groups[cell, 1]
            initial = PRIOR_SLOPE * (pool == HOLIDAY_GROUP)
            pooled = (sums[pool, OUTCOME] + prior * initial) / (sums[pool, CONTRAST] + prior)
            slope = (sums[name, OUTCOME] + prior * pooled) / (sums[name, CONTRAST] + prior)
            remainder = sums[cell, OUTCOME] - slope * sums[cell, CONTRAST]
            contrast = pending[row, PENDING_CONTRAST] * (layer == HOLIDAY)
            pending[row, layer] = slope * contrast + remainder / (sums[cell, WEIGHT] + PRIOR_OCCURRENCES)
    return pending[row, HOLIDAY] + pending[row, EVENT]


@jit_inline
def update_effects(assignment: Any, sums: Any, pending: Any, step: Any, row: Any, residual: float) -> None:
    """Add the `residual` at `step`, whose estimated effects are `pending[row]`, to its cells' `sums`."""
    by_step, groups, weights = assignment
    for layer in range(LAYER_COUNT):
        cell = by_step[step, layer]
        if cell >= 0:
            outcome = pending[row, layer] + residual
            contrast = pending[row, PENDING_CONTRAST] * (layer == HOLIDAY)
            sums[cell, OUTCOME] += weights[layer] * outcome
            sums[cell, CONTRAST] += weights[layer] * contrast
            sums[cell, WEIGHT] += weights[layer]
            for level in range(2):
                sums[groups[cell, level], OUTCOME] += contrast * outcome
                sums[groups[cell, level], CONTRAST] += contrast * contrast
