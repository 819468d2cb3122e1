"""Applies the detection rules to a site's history, incrementally as steps are appended."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.detect import rules
from roadword.node.advisor.detect.calibration import Calibrator
from roadword.node.advisor.detect.rules import DetectorSettings, Flag
from roadword.node.advisor.detect.seasonal_baseline import (
    LOOK_BACK_DAYS,
    compute_holiday_profile,
    compute_profile,
    compute_slot_means,
    count_slots,
)
from roadword.node.advisor.forecast.calendar_settings import load_calendar, read_calendar
from roadword.node.advisor.history import Quantity, Site
from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints, get_utc_offsets_s
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.seasonal import is_weekend

MAX_LATENESS_S = 3600  # a reading that arrives within this delay is still classified
KINDS = {
    Quantity.COUNT: rules.FLOW,
    Quantity.OCCUPANCY: rules.DENSITY,
    Quantity.QUEUE: rules.DENSITY,
    Quantity.JOURNEY_TIME: rules.TIME,
    Quantity.SPEED: rules.SPEED,
    Quantity.OTHER: rules.OTHER,
}


class Detector:
    """Classifies the readings of `columns` into `flags` (steps x columns). No row depends on a later one.

    `alarms_per_day` is the alarm budget of one sensor.
    """

    def __init__(
        self,
        site: Site,
        columns: Sequence[int],
        alarms_per_day: float,
        settings: DetectorSettings | None = None,
    ) -> None:
        self.site, self.columns = site, np.array(columns, np.intp)
        self.settings = DetectorSettings(*map(float, settings or DetectorSettings()))
        self.kinds = np.array([KINDS[site.variables[c].quantity] for c in columns], np.int64)
        sensors = np.array([site.variables[c].sensor for c in columns], np.str_)
        direct_sensors = sensors[~np.isin(self.kinds, (rules.FLOW, rules.OTHER))]
        self._is_secondary = (self.kinds == rules.FLOW) & np.isin(sensors, direct_sensors)
        self.late_steps = -(-MAX_LATENESS_S // site.grid.step_s)
        self.final_steps = 0  # the number of steps whose flags can no longer change
        self.flags = np.zeros((0, len(columns)), np.uint8)
        self.holidays: Mapping[int, str] = {}  # names by local day
        self._hold_steps = np.array([max(1, site.variables[c].hold_steps) for c in columns], np.int64)
        self._states = np.zeros(len(columns), rules.STATE)
        self._states["block_maxima"] = -np.inf
        self._slot_count = count_slots(site.grid.step_s)
        self._local_s: Ints = np.zeros(0, np.int64)
        self._means: dict[int, Values] = {}
        self._profiles: dict[int, Values] = {}
        self._days: dict[int, rules.Day] = {}
        self._calibrator = Calibrator(
            self.settings, site.grid.step_s, self.settings.noise_fraction * alarms_per_day
        )
        self._stds: dict[int, Values] = {}

    def advance(self, step: int) -> None:
        """Classify all steps up to and including `step`."""
        if step < self.final_steps:
            return
        if step >= len(self.flags):
            capacity = step + 1 + DAY_S // self.site.grid.step_s
            self.flags = np.pad(self.flags, ((0, capacity - len(self.flags)), (0, 0)))
            self._local_s = self.to_local_s(np.arange(capacity))
        if not self.final_steps or self.get_day(step) != self.get_day(self.final_steps - 1):
            self.holidays = read_calendar(self.site, load_calendar(self.site)).holidays
        final_steps = max(self.final_steps, step + 1 - self.late_steps)
        self._scan_steps(self.final_steps, final_steps, self._states)
        self.final_steps = final_steps
        self._scan_steps(final_steps, step + 1, self._states.copy())

    def to_local_s(self, steps: Ints) -> Ints:
        """Return the site's local time at each of `steps`, in seconds since 1970."""
        if not len(steps) or steps.max() < len(self._local_s):
            return self._local_s[steps]
        times_s = self.site.grid.start_s + steps * self.site.grid.step_s
        return times_s + get_utc_offsets_s(times_s, self.site.grid.timezone)

    def get_values(self, steps: Ints | slice, variables: Ints | slice = slice(None)) -> Values:
        """Return a copy of the readings, steps x variables. `variables` indexes `columns`."""
        rows, columns = self.site.values(), self.columns[variables]
        values = (
            rows[steps].take(columns, axis=1) if isinstance(steps, slice) else rows[np.ix_(steps, columns)]
        )
        if (is_held := self._hold_steps[variables] > 1).any():
            indices = np.arange(*steps.indices(len(rows))) if isinstance(steps, slice) else steps
            values[:, is_held] = self.site.get_held_values(indices, columns[is_held].tolist())
        return values

    def get_baselines(
        self, steps: Ints, variables: Ints | slice = slice(None), known_at: int | None = None
    ) -> Values:
        """Return the baseline, steps x variables, interpolated between slots.

        `steps` must already be classified, unless `known_at` is set: the profile of that step's day is then
        used.
        """
        local_s = self.to_local_s(steps)
        days = local_s // DAY_S if known_at is None else np.full(len(steps), self.get_day(known_at))
        # A slot's mean is located at the centre of its steps.
        slot_s, step_s = DAY_S / self._slot_count, self.site.grid.step_s
        position = (local_s % DAY_S - max(slot_s - step_s, 0) / 2) / slot_s
        slots = np.floor(position).astype(np.intp)
        fraction = (position - slots).astype(np.float32)[:, None]
        result = np.empty((len(steps), len(self.columns[variables])), np.float32)
        for day in np.unique(days).tolist():
            rows, profile = days == day, self._profiles[day][:, variables]
            low = profile[slots[rows]]
            result[rows] = low + (profile[(slots[rows] + 1) % self._slot_count] - low) * fraction[rows]
        return result

    def get_ratio_offset(self, step: int) -> Values:
        """Return each variable's additive smoothing term for a ratio to the baseline at `step`."""
        typical = np.abs(self._profiles[self.get_day(step)].mean(axis=0))
        offsets = np.where(self.kinds <= rules.DENSITY, 0.3 * typical + 0.5, 0.02 * typical + 1e-6)
        return np.asarray(offsets, np.float32)

    def get_profile(self, step: int) -> Values:
        """Return the baseline of `step`'s day, slots x variables."""
        return self._profiles[self.get_day(step)]

    def get_free_flow(self, step: int) -> Values:
        """Return each variable's free-flow value: the uncongested quartile of the profile of `step`'s day."""
        return np.asarray(self._days[self.get_day(step)].free_flow)

    def get_std(self, step: int) -> Values:
        """Return each variable's RMS residual at the start of `step`'s day, or NaN during warm-up."""
        return self._stds[self.get_day(step)]

    def classify_forecast(self, step: int, lead: int, values: Values) -> NDArray[np.uint8]:
        """Return the flags of `values`, which were forecast at `step` for `lead` steps later."""
        flags = np.full(len(values), Flag.MISSING, np.uint8)
        baselines = self.get_baselines(np.array([step + lead]), known_at=step)[0]
        target_day, hour = divmod(
            int(self.to_local_s(np.array([step + lead]))[0]) // HOUR_S, rules.HOURS_PER_DAY
        )
        day = self._days[self.get_day(step)]._replace(is_holiday=target_day in self.holidays)
        rules.classify_forecast(
            values, baselines, hour, day, self.kinds, self.get_std(step), self.settings, flags
        )
        return flags

    def split_days(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Split the steps from `start` to `stop` at local midnights, into (start, stop) pairs."""
        cuts = np.flatnonzero(np.diff(self._local_s[start:stop] // DAY_S)) + start + 1
        return list(zip([start, *cuts.tolist()], [*cuts.tolist(), stop], strict=True)) if stop > start else []

    def get_day(self, step: int) -> int:
        """Return the local day of the classified `step`, counted from 1970."""
        return int(self._local_s[step]) // DAY_S

    def _scan_steps(self, start: int, stop: int, states: NDArray[np.void]) -> None:
        grid = self.site.grid
        for first, end in self.split_days(start, stop):
            day = self.get_day(first)
            if not first or day > self.get_day(first - 1):
                self._begin_day(day, first, states)
            rules.classify_readings(
                self.get_values(slice(first, end)),
                self.get_baselines(np.arange(first, end)),
                self._local_s[first:end] % DAY_S // HOUR_S,
                self._days[day],
                self.kinds,
                self._hold_steps,
                states,
                grid.get_time_s(first),
                grid.step_s,
                self.settings,
                self.flags[first:end],
            )

    def _begin_day(self, day: int, first: int, states: NDArray[np.void]) -> None:
        """Store the previous day's slot means, and compute the parameters of `day`, from step `first`."""
        if first and self.get_day(first - 1) not in self.holidays:
            start = max(0, first - 2 * DAY_S // self.site.grid.step_s - 1)
            start = self.split_days(start, first)[-1][0]
            slots = self._local_s[start:first] % DAY_S * self._slot_count // DAY_S
            values, flags = self.get_values(slice(start, first)), self.flags[start:first]
            means = compute_slot_means(values, flags, slots, self._slot_count)
            if not np.isnan(means).all():
                self._means[self.get_day(first - 1)] = means
            for expired_day in list(self._means)[:-LOOK_BACK_DAYS]:
                del self._means[expired_day]
        compute = compute_holiday_profile if day in self.holidays else compute_profile
        self._profiles[day] = compute(self._means, day, self.kinds, self._slot_count)
        ordered, quarter = np.sort(self._profiles[day], axis=0), self._slot_count // 4
        free_flow = np.where(self.kinds == rules.SPEED, ordered[-1 - quarter], ordered[quarter])
        calibration = self._calibrator.begin_day(day, states)
        calibration.thresholds[self._is_secondary] *= self.settings.secondary_count_factor
        self._days[day] = rules.Day(is_weekend(day), day in self.holidays, free_flow, *calibration)
        is_trained = states["readings"] >= rules.MIN_READINGS
        self._stds[day] = np.where(is_trained, np.sqrt(states["slow_variance"]), np.nan).astype(np.float32)
