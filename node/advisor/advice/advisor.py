"""`Advisor`: the entry point for advice on a site."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from roadword.node.advisor.advice import incident_tracker, sensor_descriptions
from roadword.node.advisor.advice.cases import EventIndex
from roadword.node.advisor.advice.diagnosis import Observation, diagnose_incident, get_sort_key
from roadword.node.advisor.advice.pattern_index import PatternIndex
from roadword.node.advisor.advice.redaction import get_cutoff_s
from roadword.node.advisor.advice.schema import Advice, Problem, SensorState, Status
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import Flag
from roadword.node.advisor.detect.alarm_budget import load_budget
from roadword.node.advisor.forecast import Forecaster
from roadword.node.advisor.forecast.calendar_settings import load_calendar
from roadword.node.advisor.frame_import import to_site
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.frames import Time, create_frame
from roadword.node.advisor.history.time_grid import DAY_S

if TYPE_CHECKING:
    from pandas import DataFrame

STALE_S, STALE_STEPS = 1800, 2  # data is stale when it is older than both
MIN_DAYS = 3  # earlier days with readings
NO_ADVICE = "Nothing is recommended."
HORIZONS_S = (900, 1800, 3600)


class Advisor:
    """Reads the history of `site` once, and then incrementally, so reuse the instance. Not thread-safe.

    An empty `horizons_s` disables forecast problems.
    """

    def __init__(
        self,
        site: Site | DataFrame,
        horizons_s: Sequence[int] = HORIZONS_S,
        forecaster: Forecaster | None = None,
    ) -> None:
        self.site, self.horizons_s = to_site(site), tuple(horizons_s)
        self.forecaster = forecaster or Forecaster(self.site)
        self._layout: object = None
        self._refresh()

    def advise(self, at_s: Time | None = None, now_s: float | None = None) -> Advice:
        """Return advice from the readings and the event log up to `at_s` (default: now).

        `now_s` replaces the system clock in deciding whether `at_s` is in the past.
        """
        self._refresh()
        at_s = None if at_s is None else self.site.resolve_time_s(at_s)
        cutoff_s = get_cutoff_s(at_s, now_s)
        grid, tracker = self.site.grid, self.tracker
        # Live readings are stored in the open step, so the default includes that step.
        ahead_s = grid.step_s - 1 if at_s is None else 0
        at_s = int(time.time() if at_s is None else at_s)
        step = self._find_last_step(grid.step_at(at_s + ahead_s))
        if step < 0:
            message = f"Too little data: no traffic readings up to {grid.format(at_s)}. {NO_ADVICE}"
            return self._build_advice(at_s, None, "too little data", message, [])
        tracker.advance(step)
        status: Status = "ok"
        message = ""
        if at_s - grid.get_time_s(step) > max(STALE_S, STALE_STEPS * grid.step_s):
            status = "stale"
            message = f"The data is stale: it ends at {grid.format(grid.get_time_s(step))}. {NO_ADVICE}"
        elif not self._has_enough_history(step):
            message = f"Too little data: advice needs {MIN_DAYS} earlier days of readings. {NO_ADVICE}"
            return self._build_advice(at_s, step, "too little data", message, [])
        observations = list(self._observe_current(step))
        if status == "ok" and self.horizons_s:
            observations += self._observe_forecast(step)
        diagnose = partial(diagnose_incident, self.patterns, self._log, step, at_s, cutoff_s, status == "ok")
        problems = list(map(diagnose, observations))
        problems.sort(key=get_sort_key)
        return self._build_advice(at_s, step, status, message, problems)

    def to_frames(self, at_s: Time | None = None) -> tuple[DataFrame, DataFrame]:
        """Return the problems and the sensors of `advise(at_s)`. Each row has the advice's `status`."""
        advice, timezone = self.advise(at_s), self.site.grid.timezone

        def create_table(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> DataFrame:
            columns = {name: [row.get(name) for row in rows] for name in names}
            if "start_s" in columns:
                columns["start"] = columns.pop("start_s")
            frame = create_frame(timezone, columns, columns.keys() & {"start"}).assign(
                status=advice["status"]
            )
            frame.attrs = {"status": advice["status"], "message": advice["message"]}
            return frame

        problems = create_table(advice["problems"], Problem.__annotations__)
        sensors = create_table(advice["sensors"], SensorState.__annotations__)
        problems["streets"] = problems["sensors"].map(self.site.format_streets)
        sensors["street"] = sensors["sensor"].map(self.site.street_names.get)
        return problems, sensors

    def _refresh(self) -> None:
        site = self.site
        site.refresh()
        # Labels are excluded: adding one invalidates no derived state.
        variables = [(v.name, v.retired) for v in site.variables]
        layout = (
            site.generation,
            site.grid.start_s,
            variables,
            site.places,
            site.adjacency,
            load_budget(site),
            load_calendar(site).holidays,
        )
        if layout != self._layout:
            self._layout, self.tracker = layout, SensorStateTracker(site)
            self.patterns, self._log = PatternIndex(self.tracker), EventIndex(self.tracker)
        elif site.manifest.events != self._log.source:
            self._log = EventIndex(self.tracker)

    def _find_last_step(self, step: int) -> int:
        """Return the latest step up to `step` with a traffic reading, or -1."""
        columns = self.tracker.detector.columns[: self.tracker.bounds[-1]]
        return self.site.find_last_reading(columns.tolist(), step)

    def _has_enough_history(self, step: int) -> bool:
        detector = self.tracker.detector
        if not (detector.flags[step, : self.tracker.bounds[-1]] > Flag.LEARNING.value).any():
            return False
        for _ in range(MIN_DAYS):
            time_of_day_s = int(detector.to_local_s(np.array([step]))[0]) % DAY_S
            step = self._find_last_step(step - time_of_day_s // self.site.grid.step_s - 1)
            if step < 0:
                return False
        return True

    def _observe_current(self, step: int) -> Iterator[Observation]:
        if incidents := incident_tracker.find_current_incidents(self.tracker, step):
            record = self.patterns.encode_observed(step, step + 1)[0]
            values = sensor_descriptions.get_latest_values(self.tracker, step)
            yield from (Observation(incident, record, values) for incident in incidents)

    def _observe_forecast(self, step: int) -> Iterator[Observation]:
        tracker, detector, grid = self.tracker, self.tracker.detector, self.site.grid
        flags = detector.flags[step, tracker.primary]
        valid = tracker.primary[(flags > Flag.LEARNING.value) & (flags < Flag.STUCK.value)]
        indices = {self.site.variables[detector.columns[variable]].name: variable for variable in valid}
        if not indices:
            return
        values: dict[int, np.ndarray] = {}
        for forecast in self.forecaster.forecast(grid.get_time_s(step), self.horizons_s, list(indices)):
            if forecast.value is not None:
                target = grid.step_at(forecast.time_s)
                if target not in values:
                    values[target] = np.full(len(detector.columns), np.nan, np.float32)
                values[target][indices[forecast.variable]] = forecast.value
        states = {target: tracker.classify_forecast(step, target, row) for target, row in values.items()}
        for incident in incident_tracker.find_forecast_incidents(tracker, step, states):
            steps, row = np.array([incident.start]), values[incident.start]
            row_states = states[incident.start]
            baselines = detector.get_baselines(steps, known_at=step)
            record = self.patterns.encode_records(steps, row[None], baselines, row_states[None], step)[0]
            yield Observation(incident, record, row)

    def _build_advice(
        self, at_s: int, step: int | None, status: Status, message: str, problems: list[Problem]
    ) -> Advice:
        as_of_s = None if step is None else self.site.grid.get_time_s(step)
        return {
            "at_s": at_s,
            "as_of_s": as_of_s,
            "as_of": None if as_of_s is None else self.site.grid.format(as_of_s),
            "status": status,
            "message": message,
            "sensors": [] if step is None else sensor_descriptions.describe_sensors(self.tracker, step),
            "problems": problems,
        }
