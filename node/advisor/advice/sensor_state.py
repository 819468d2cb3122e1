"""Derives each sensor's state at each step from the flags of its variables."""

from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice.alarm_filter import AlarmFilter
from roadword.node.advisor.advice.state import State
from roadword.node.advisor.detect import Detector, DetectorSettings, Flag, alarm_budget, rules
from roadword.node.advisor.detect.significance import SignificanceScorer
from roadword.node.advisor.history import Quantity, Site
from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.history.variables import Values, group_by_vehicle_count
from roadword.node.advisor.regions import to_cartesian_m
from roadword.node.common.jit import jit_kernel

MAX_NEIGHBOURS = 6
MAX_DISTANCE_M = 3_000
SMALL_SITE = 16  # up to this many sensors without locations or adjacency are all neighbours
QUANTITY_PRIORITY = (
    Quantity.JOURNEY_TIME,
    Quantity.SPEED,
    Quantity.QUEUE,
    Quantity.OCCUPANCY,
    Quantity.COUNT,
    Quantity.OTHER,
)


class SensorStateTracker:
    """Tracks `states`, steps x sensors. Sensors are indexed as in `names`.

    Variables are indexed as in `detector`, grouped by sensor in the order of QUANTITY_PRIORITY. `primary` is
    each sensor's first variable, and `flow` its count or -1: that of the same lane or class, or else the
    first. `alarms_per_day` replaces the site's budget.
    """

    def __init__(
        self, site: Site, settings: DetectorSettings | None = None, alarms_per_day: float | None = None
    ) -> None:
        self.site = site
        groups: dict[str, list[int]] = {}
        for column, variable in enumerate(site.variables):
            if not (variable.retired or variable.categorical):
                groups.setdefault(variable.sensor, []).append(column)
        rank = [QUANTITY_PRIORITY.index(variable.quantity) for variable in site.variables]
        weather = [c for c in groups.get("", []) if site.variables[c].quantity is Quantity.OTHER]
        for name, columns in list(groups.items()):
            traffic = sorted((c for c in columns if site.variables[c].congested_when), key=rank.__getitem__)
            groups[name] = traffic or (columns if name else [])
        groups = {name: columns for name, columns in groups.items() if columns}
        self.names = list(groups)
        self.indices = {name: index for index, name in enumerate(groups)}
        self.bounds = np.cumsum([0, *map(len, groups.values())])
        sensor_columns = [column for columns in groups.values() for column in columns]
        self.alarms_per_day = (
            alarm_budget.load_budget(site) or alarm_budget.get_default_budget(len(groups))
            if alarms_per_day is None
            else alarm_budget.validate_budget(alarms_per_day)
        )
        self.detector = Detector(
            site, sensor_columns + weather, self.alarms_per_day / max(1, len(groups)), settings
        )
        self.primary: Ints = self.bounds[:-1]
        self.weather = np.arange(self.bounds[-1], len(self.detector.columns))
        is_count = self.detector.kinds == rules.FLOW
        counts = (np.flatnonzero(is_count[start:stop]) + start for start, stop in pairwise(self.bounds))
        self.flow = np.array([[*variables, -1][0] for variables in counts], np.int64)
        indices = {column: index for index, column in enumerate(sensor_columns)}
        count_indices = {
            indices[column]: indices[count_columns[0]]
            for count_columns, columns in group_by_vehicle_count(site.variables)
            for column in columns
            if column in indices and count_columns[0] in indices
        }
        for sensor, variable in enumerate(self.primary.tolist()):
            self.flow[sensor] = count_indices.get(variable, self.flow[sensor])
        points_m = [
            to_cartesian_m(site.places[name]) if name in site.places else (np.nan,) * 3 for name in groups
        ]
        self.points_m = np.array(points_m).reshape(-1, 3)
        self.neighbours = self._find_neighbours()
        self.states = np.zeros((0, len(groups)), np.uint8)
        scorer = SignificanceScorer(self.detector, self.primary, self.flow)
        self._filter = AlarmFilter(self.detector, scorer, self.neighbours, self.alarms_per_day)

    def advance(self, step: int) -> None:
        """Compute `states` up to and including `step`."""
        detector, first = self.detector, self.detector.final_steps
        if step >= first:
            detector.advance(step)
            if len(self.states) < len(detector.flags):
                self.states = np.pad(self.states, ((0, len(detector.flags) - len(self.states)), (0, 0)))
            self.states[first : step + 1] = self._vote_states(detector.flags[first : step + 1])
            self._filter.filter_states(self.states, first, step + 1)

    def classify_forecast(self, step: int, target: int, values: Values) -> NDArray[np.uint8]:
        """Return each sensor's state for `values`, by variable, as forecast at `step` for `target`."""
        states = self._vote_states(self.detector.classify_forecast(step, target - step, values)[None])
        self._filter.filter_forecast(states, step, target, values)
        return np.asarray(states[0])

    def _vote_states(self, flags: NDArray[np.uint8]) -> NDArray[np.uint8]:
        states = np.empty((len(flags), len(self.names)), np.uint8)
        _classify_flags(flags, self.bounds, self.detector.kinds, states)
        return states

    def get_neighbourhood(self, sensors: Ints, hops: int = 1) -> Ints:
        """Return `sensors` and their neighbours within `hops`, sorted."""
        reached = set(sensors.tolist())
        for _ in range(hops):
            reached = reached.union(*(self.neighbours[sensor] for sensor in reached))
        return np.array(sorted(reached), np.int64)

    def _find_neighbours(self) -> list[set[int]]:
        site, indices = self.site, self.indices
        pairs = [(indices[a], indices[b]) for a, b in site.adjacency if a in indices and b in indices]
        linked = {sensor for pair in pairs for sensor in pair}
        for name, nearest in site.neighbours(MAX_NEIGHBOURS).items():
            if name in indices and indices[name] not in linked:
                others = [indices[other] for other in nearest if other in indices]
                distances_m = np.linalg.norm(self.points_m[others] - self.points_m[indices[name]], axis=1)
                pairs += [
                    (indices[name], other) for other in compress(others, ~(distances_m > MAX_DISTANCE_M))
                ]
        if len(indices) <= SMALL_SITE and not (site.places or site.adjacency):
            pairs = [(sensor, other) for sensor in range(len(indices)) for other in range(sensor)]
        neighbours: list[set[int]] = [set() for _ in indices]
        for sensor, other in pairs:
            neighbours[sensor].add(other)
            neighbours[other].add(sensor)
        return neighbours


@jit_kernel
def _classify_flags(flags: Any, bounds: Any, kinds: Any, states: Any) -> None:
    """Majority vote of each sensor's variables.

    If another quantity has a valid reading, the counts vote separately, and can only make the sensor UNUSUAL.
    The `flags` of high counts then become ANOMALOUS, because the road is not congested.
    """
    for row in range(len(flags)):
        for sensor in range(len(bounds) - 1):
            voters = congested = recurring = anomalous = counts = deviating_counts = 0
            direct = failed = deviates = has_reading = False
            for variable in range(bounds[sensor], bounds[sensor + 1]):
                flag = flags[row, variable]
                has_reading |= flag != Flag.MISSING.value
                failed |= flag >= Flag.STUCK.value
                if Flag.NORMAL.value <= flag <= Flag.ANOMALOUS.value:
                    deviates |= flag >= Flag.CONGESTED.value
                    if not (direct and kinds[variable] == rules.FLOW):
                        direct = kinds[variable] != rules.FLOW
                        voters += 1
                        congested += flag == Flag.CONGESTED.value
                        recurring += flag == Flag.RECURRING.value
                        anomalous += flag == Flag.ANOMALOUS.value
                    else:
                        counts += 1
                        deviating_counts += flag >= Flag.CONGESTED.value
            state = State.NORMAL.value if has_reading else State.MISSING.value
            if congested and 2 * congested >= voters and (direct or not failed):
                state = State.CONGESTED.value
            elif failed:
                state = State.FAILED.value
            elif anomalous and 2 * anomalous >= voters:
                state = State.UNUSUAL.value
            elif recurring and 2 * (recurring + congested) >= voters:
                state = State.RECURRING.value
            elif 2 * deviating_counts > counts:
                state = State.UNUSUAL.value
                for variable in range(bounds[sensor], bounds[sensor + 1]):
                    if kinds[variable] == rules.FLOW and flags[row, variable] == Flag.CONGESTED.value:
                        flags[row, variable] = Flag.ANOMALOUS.value
            elif deviates:
                state = State.MIXED.value
            states[row, sensor] = state
