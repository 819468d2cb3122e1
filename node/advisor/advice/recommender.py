"""Ranks interventions by their outcomes in similar past cases.

Severity confounds raw outcomes, because operators intervene more in worse congestion. Cases are therefore
matched at onset, before an intervention can have an effect, and a weighted regression adjusts for the
remaining differences in severity and demand.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice import delay_cost
from roadword.node.advisor.advice.cases import Case, get_end_s
from roadword.node.advisor.advice.schema import Evidence, Recommendation
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.history.variables import casefold_name

type Floats = NDArray[np.float64]
ONSET_S = 600
OUTCOME_S = 2 * 3600
OUTCOME_HOPS = 3  # of neighbours included in an outcome, since a diversion displaces delay
MIN_SIMILARITY = 0.3
TEMPERATURE = 0.25  # a case that is this much less similar has 1/e of the weight
OTHER_CAUSE_WEIGHT = 0.15  # for a case with a different cause
MAX_CASES = 120
MAX_EVIDENCE = 5
PRIOR_CASES = 0.2  # pseudo-count that shrinks each intervention towards the mean outcome
RIDGE = 0.1
NO_ACTION = frozenset({"none", "nothing", "do nothing", "did nothing", "no action", "no intervention"})


class OnsetFeatures(NamedTuple):
    """The problem within ONSET_S of its start."""

    age: int  # steps since the start
    step: int
    similarities: Floats
    is_forecast: bool


def rank_interventions(
    tracker: SensorStateTracker,
    cases: list[Case],
    sensors: Ints,
    onset: OnsetFeatures,
    cause: str,
    step: int,
    at_s: int,
) -> list[Recommendation]:
    """Return the interventions in `cases` by ascending expected cost. `cause` is empty if unknown."""
    grid = tracker.site.grid
    span = max(2, OUTCOME_S // grid.step_s)
    scored = [
        (case.similarity if onset.is_forecast else float(onset.similarities[case.onset + onset.age]), case)
        for case in cases
        if case.event.intervention.strip()
        and case.onset + onset.age < len(onset.similarities)
        and (get_end_s(case.event) <= at_s or case.onset + span <= step)
    ]
    # The margin of 0.5 retains cases for a problem that was mild at onset.
    scored = [pair for pair in scored if min(pair[0] + 0.5, pair[1].similarity) >= MIN_SIMILARITY]
    scored = sorted(scored, key=lambda pair: -pair[0])[:MAX_CASES]
    if not scored:
        return []
    onsets = np.array([case.onset for _, case in scored])
    steps = onsets[:, None] + np.arange(span)
    area = tracker.get_neighbourhood(sensors, OUTCOME_HOPS)
    delays = delay_cost.compute_delays(tracker, area, np.minimum(steps, step).ravel(), step)
    delays = delays.reshape(len(scored), span, -1)
    delays[steps > step] = 0
    coverage = np.isfinite(delays).mean(axis=(1, 2))
    totals = np.nansum(delays, axis=(1, 2)).clip(0)
    measured = np.where(coverage >= 0.25, totals / coverage.clip(0.25), np.nan)
    events = [case.event for _, case in scored]
    logged = np.array([event.outcome if get_end_s(event) <= at_s else None for event in events], float)
    costs = _merge_outcomes(logged, measured)
    usable = np.flatnonzero(np.isfinite(costs))
    if not len(usable):
        return []

    similarities = np.array([similarity for similarity, _ in scored])
    weights = np.exp((similarities - similarities[usable].max()) / TEMPERATURE)
    differs = [
        bool(cause and e.cause) and _normalize_label(e.cause) != _normalize_label(cause) for e in events
    ]
    weights *= np.where(differs, OTHER_CAUSE_WEIGHT, 1)
    covariates = _compute_covariates(tracker, sensors, onsets + onset.age, onset, step)
    groups: dict[str, list[int]] = defaultdict(list)
    for row in usable.tolist():
        groups[_normalize_label(events[row].intervention)].append(row)
    fitted = _fit_costs(list(groups.values()), costs, weights, covariates)
    no_action_cost = next((fit[0] for key, fit in zip(groups, fitted, strict=True) if key == "none"), 0.0)

    def build_evidence(row: int) -> Evidence:
        event = events[row]
        return {
            "event": event.id,
            "time_s": event.start_s,
            "time": grid.format(event.start_s),
            "similarity": round(max(0.0, scored[row][0]), 3),
            "cause": event.cause,
            "outcome": _round_cost(costs[row]),
            "outcome_from": "log" if np.isfinite(logged[row]) else "sensors",
        }

    ranked: list[Recommendation] = [
        {
            "intervention": events[rows[0]].intervention.strip(),
            "expected_outcome": _round_cost(expected),
            "low": _round_cost(low) if np.isfinite(low) else None,
            "high": _round_cost(high) if np.isfinite(high) else None,
            "saving": round(1 - expected / no_action_cost, 3) if no_action_cost > 0 else None,
            "cases": len(rows),
            "evidence": [
                build_evidence(row) for row in sorted(rows, key=lambda row: -weights[row])[:MAX_EVIDENCE]
            ],
        }
        for rows, (expected, low, high) in zip(groups.values(), fitted, strict=True)
    ]
    return sorted(ranked, key=lambda entry: entry["expected_outcome"])


def _normalize_label(text: str) -> str:
    key = casefold_name(" ".join(text.split()))
    return "none" if key in NO_ACTION else key


def _round_cost(value: float) -> float:
    return float(f"{value:.4g}")


def _merge_outcomes(logged: Floats, measured: Floats) -> Floats:
    """Return the `logged` outcomes, with gaps filled from `measured`, scaled by their median ratio."""
    if np.isnan(logged).all():
        return measured
    both = (logged > 0) & (measured > 0)
    scale = np.median(logged[both] / measured[both]) if both.any() else np.nan
    return np.where(np.isnan(logged), measured * scale, logged)


def _compute_covariates(
    tracker: SensorStateTracker, sensors: Ints, onset_steps: Ints, onset: OnsetFeatures, step: int
) -> Floats:
    """Return cases x 2: the log ratios of each case's onset delay and upcoming demand to the problem's."""
    area, steps = tracker.get_neighbourhood(sensors), np.append(onset_steps, onset.step)
    early = np.nansum(delay_cost.compute_delays(tracker, area, np.minimum(steps, step), step), axis=1).clip(0)
    if onset.is_forecast:
        early[-1] = np.median(early[:-1])
    demand_steps = steps + max(1, 1800 // tracker.site.grid.step_s)
    demand = delay_cost.compute_demand(tracker, area, demand_steps, step)
    both = np.column_stack([early, demand]).astype(float)
    logs = np.log(both + 0.05 * both.mean(axis=0) + 1e-9)
    return np.asarray(logs[:-1] - logs[-1])


def _fit_costs(
    groups: list[list[int]], costs: Floats, weights: Floats, covariates: Floats
) -> list[list[float]]:
    """Return each group's expected cost and 90% confidence bounds. The bounds are NaN with too few cases."""
    rows = np.concatenate(groups)
    indicators = np.repeat(np.eye(len(groups)), [len(group) for group in groups], axis=0)
    design, weights = np.column_stack([indicators, covariates[rows]]), weights[rows]
    # arcsinh approximates a logarithm, for multiplicative effects, but accepts costs <= 0.
    scale = float(np.abs(costs[rows]).mean()) / 10 or 1.0
    targets = np.arcsinh(costs[rows] / scale)
    mean = np.average(targets, weights=weights)
    prior = [*(PRIOR_CASES * weights[indicators[:, g] > 0].max() for g in range(len(groups))), RIDGE, RIDGE]
    solver = np.linalg.solve(design.T * weights @ design + np.diag(prior), design.T * weights)
    effects = solver @ (targets - mean)
    residual_dof = weights.sum() ** 2 / (weights**2).sum() - design.shape[1]
    variance = np.average((targets - mean - design @ effects) ** 2, weights=weights)
    variance *= (residual_dof + design.shape[1]) / residual_dof if residual_dof >= 3 else np.nan
    margins = 1.645 * np.sqrt(variance * (solver**2).sum(axis=1))
    bounds = mean + effects[:, None] + margins[:, None] * [0, -1, 1]
    bounds[:, 0] = mean + effects  # defined even where the margins are NaN
    return [[float(x) for x in scale * np.sinh(row.clip(-30, 30))] for row in bounds[: len(groups)]]
