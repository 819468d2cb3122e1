"""Impact analysis at one site: past episodes of its problem, and local effects of a remote site's."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import Quantity, Site
from roadword.node.advisor.history.time_grid import DAY_S, get_utc_offsets_s
from roadword.node.advisor.seasonal import (
    compute_median,
    compute_residuals,
    is_weekend,
    select_reference_days,
)
from roadword.node.aura import Memory
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import messages as m

WINDOW_S = 900  # of the moving average of readings
SEARCH_DAYS, MIN_DAYS = 79, 3  # the maximum distance to a reference day, and the minimum number of them
PROBLEM_Z, EFFECT_Z = 3.0, 2.0  # robust z-scores, in the direction of congestion
MIN_SEVERITY_RATIO = 0.5  # of a past episode's residual to the current one
MIN_RELATIVE_STD = 0.05  # as a fraction of the baseline
MIN_EPISODES = 3
CANDIDATES_PER_EPISODE = 10
MIN_BASE_RATE = 0.05  # of exceeding EFFECT_Z on a reference day
SIGNIFICANCE = 0.05  # family-wise error rate of one site's response
MAX_EFFECTS = 20


class Deviation(NamedTuple):
    """Each variable's deviation from its baseline at one step."""

    value: NDArray[Any]
    baseline: NDArray[Any]
    z_score: NDArray[Any]  # NaN if unknown
    base_rate: NDArray[Any]  # the fraction of reference days that exceed EFFECT_Z


class BaselineComparator:
    """Compares readings with those at the same local time on reference days, using steps up to `last`."""

    def __init__(self, site: Site, columns: list[int], last: int) -> None:
        self._grid, self._values, self._columns = site.grid, site.values()[: max(last + 1, 0)], columns
        self.window = min(max(WINDOW_S // site.grid.step_s, 1), 15)
        variables = [site.variables[column] for column in columns]
        self._sign = np.array([1 if v.congested_when == "high" else -1 for v in variables])
        self._min_std = np.array(
            [1 if v.quantity in (Quantity.COUNT, Quantity.QUEUE) else 1e-6 for v in variables]
        )

    def compute_deviation(self, step: int) -> Deviation:
        """Return the deviation at `step`, scaled by the reference days' median absolute deviation."""
        grid, shifts = self._grid, np.arange(-SEARCH_DAYS, SEARCH_DAYS + 1)
        times_s = np.maximum(grid.get_time_s(step) + shifts * DAY_S, 0)
        offsets_s = get_utc_offsets_s(times_s, grid.timezone)
        local_s = times_s + offsets_s[SEARCH_DAYS]
        steps, day = grid.ceil_to_steps(local_s - offsets_s), int(local_s[SEARCH_DAYS] // DAY_S)
        available = day + shifts[(steps >= 0) & (steps < len(self._values))]
        days = np.array(select_reference_days(day, available.tolist(), is_weekend), np.int64)
        means = self._compute_means(np.append(step, steps[days - day + SEARCH_DAYS]))
        value, samples = means[0], means[1:]
        baseline = compute_median(samples, MIN_DAYS)
        std = 1.4826 * compute_median(abs(samples - baseline), MIN_DAYS)
        std = np.maximum(np.maximum(std, MIN_RELATIVE_STD * abs(baseline)), self._min_std)
        z_scores = self._sign * (means - baseline) / std
        base_rate = (z_scores[1:] >= EFFECT_Z).sum(axis=0) / np.maximum(np.isfinite(samples).sum(axis=0), 1)
        return Deviation(value, baseline, z_scores[0], base_rate)

    def _compute_means(self, steps: NDArray[np.int64]) -> NDArray[np.float64]:
        rows = steps[:, None] - np.arange(self.window)
        in_range = (rows >= 0) & (rows < len(self._values))
        readings = np.full((*rows.shape, len(self._columns)), np.nan)
        readings[in_range] = self._values[rows[in_range][:, None], self._columns]
        with np.errstate(invalid="ignore"):
            means: NDArray[np.float64] = np.nansum(readings, axis=1) / np.isfinite(readings).sum(axis=1)
        return means


def find_episodes(site: Site, request: m.FindEpisodesRequest) -> m.FindEpisodesResponse:
    """Return the problem at `request.sensors` (default: the worst sensor), and its similar past episodes."""
    grid, variables, step = site.grid, site.variables, site.grid.step_at(request.at_s)
    if not 0 <= step < grid.steps:
        extent = f"{grid.format(grid.start_s)} to {grid.format(grid.end_s)}"
        raise RoadwordError(f"at_s is {request.at_s}, but its history runs from {extent}")
    columns, named = _get_traffic_columns(site), set(request.sensors)
    if unknown := named - {name for c in columns for name in (variables[c].sensor, variables[c].name)}:
        raise RoadwordError(f"it has no traffic sensor named {min(unknown)[:100]!r}")
    columns = [c for c in columns if not named or named & {variables[c].sensor, variables[c].name}]
    now = BaselineComparator(site, columns, step).compute_deviation(step)
    threshold = EFFECT_Z if named else PROBLEM_Z
    worst = [index for index in np.argsort(-now.z_score) if now.z_score[index] >= threshold]
    if not worst:
        return m.FindEpisodesResponse([], [])
    if not named:
        sensor = variables[columns[worst[0]]].sensor
        worst = [index for index in worst if variables[columns[index]].sensor == sensor]
    problem = [
        m.Symptom(v.name, v.sensor, _round_value(now.value[index]), _round_value(now.baseline[index]))
        for index in worst
        for v in [variables[columns[index]]]
    ]
    episodes = _search_episodes(site, [columns[index] for index in worst], step, request)
    return m.FindEpisodesResponse(problem, episodes)


def _search_episodes(
    site: Site, columns: list[int], step: int, request: m.FindEpisodesRequest
) -> list[tuple[int, float]]:
    """Return (time_s, score) of the best separated matches before `step` that also exceeded the baseline."""
    comparator = BaselineComparator(site, columns, step)
    separation = -(-request.separation_s // site.grid.step_s)
    values = site.values()[: step + 1, columns]
    values = np.hstack([values, compute_residuals(values, site.grid, WINDOW_S)])  # discounts rush hours
    lags = min(comparator.window, 3, len(values))
    records = np.hstack([values[lags - 1 - lag : len(values) - lag] for lag in range(lags)])
    memory = Memory(m.BIN_COUNT).fit(records, lags - 1)
    budget, now = CANDIDATES_PER_EPISODE * request.k, comparator.compute_deviation(step)
    scores, steps = memory.search(records[-1], budget * 2 * separation, stop=step - separation + 1)
    max_score = max(int(np.isfinite(records[-1]).sum()), 1) * m.MAX_VARIABLE_SCORE
    suppressed, episodes = np.zeros(len(values), np.bool_), list[tuple[int, float]]()
    for score, match in zip(scores.tolist(), steps.tolist(), strict=True):
        if not (budget and score) or len(episodes) == request.k:
            break
        if not suppressed[match]:
            budget -= 1
            past = comparator.compute_deviation(match)
            ratio = (past.value - past.baseline) / (now.value - now.baseline)
            z_score, severity = compute_median(np.column_stack([past.z_score, ratio]))
            was_problem = z_score >= EFFECT_Z and severity >= MIN_SEVERITY_RATIO
            radius = separation if was_problem else comparator.window
            suppressed[max(match - radius + 1, 0) : match + radius] = True
            if was_problem:
                episodes.append((site.grid.get_time_s(match), round(score / max_score, 4)))
    return episodes


def find_effects(site: Site, request: m.GetEffectsRequest) -> m.GetEffectsResponse:
    """Return the variables that exceeded their baseline after `request.times_s`, by a binomial test."""
    from scipy.special import bdtrc  # slow to import, and only sites need it

    grid, columns = site.grid, _get_traffic_columns(site)
    comparator = BaselineComparator(site, columns, grid.step_at(request.until_s))
    effects, max_episodes = [], 0
    for horizon_s in request.horizons_s:
        deviations = [
            comparator.compute_deviation(grid.step_at(time_s + horizon_s)) for time_s in request.times_s
        ]
        value, baseline, z_score, base_rate = np.array(deviations).swapaxes(0, 1)
        episodes, exceeded = np.isfinite(z_score).sum(axis=0), (z_score >= EFFECT_Z).sum(axis=0)
        max_episodes = max(max_episodes, int(np.isfinite(z_score).any(axis=1).sum()))
        p_values = bdtrc(exceeded - 1, episodes, np.maximum(base_rate.mean(axis=0), MIN_BASE_RATE))
        significant = p_values * len(columns) * len(request.horizons_s) < SIGNIFICANCE
        typical, change = compute_median(baseline), compute_median(value - baseline)
        for index in np.flatnonzero(significant & (exceeded >= MIN_EPISODES) & (2 * exceeded > episodes)):
            variable, counts = site.variables[columns[index]], (int(episodes[index]), int(exceeded[index]))
            sizes = _round_value(typical[index]), _round_value(change[index])
            effect = m.Effect(variable.name, variable.sensor, horizon_s / 60, *counts, *sizes)
            effects.append((p_values[index], effect))
    effects.sort(key=lambda pair: pair[0])
    return m.GetEffectsResponse(max_episodes, [effect for _, effect in effects[:MAX_EFFECTS]])


def _get_traffic_columns(site: Site) -> list[int]:
    return [c for c, v in enumerate(site.variables) if v.congested_when and not (v.categorical or v.retired)]


def _round_value(value: float) -> float:
    return float(f"{value:.4g}")
