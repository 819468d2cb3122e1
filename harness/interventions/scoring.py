"""Scores the advisor's recommendations on held-out incidents against counterfactual simulations."""

import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.harness.interventions import cell_transmission, incidents
from roadword.harness.interventions import grid_network as network
from roadword.harness.interventions.history import History
from roadword.harness.interventions.incidents import INTERVENTIONS, Incident
from roadword.node.advisor.advice import Advisor, Problem

LOGGED_FRACTION = 0.8  # of the days; later incidents are the test set


class Trial(NamedTuple):
    incident: Incident
    problem: Problem | None  # the advisor's output at the decision time


def get_first_test_day(history: History) -> int:
    """Return the index of the first day of `history` that the event log does not cover."""
    return int(LOGGED_FRACTION * len(history.demand))


def run_trials(history: History, unlogged_cause: str = "") -> list[Trial]:
    """Query the advisor on each test incident.

    `unlogged_cause` is removed from the log, and alone is tested.
    """
    first = get_first_test_day(history)
    logged = [(i, action) for i, action in history.responses if i.day < first and i.cause != unlogged_cause]
    events = [history.create_event(*response) for response in logged]
    result = []
    with tempfile.TemporaryDirectory() as directory:
        advisor = Advisor(history.write_site(directory, events), horizons_s=())
        for incident, _ in history.responses:
            if incident.day >= first and unlogged_cause in ("", incident.cause):
                problems = advisor.advise(history.time_s(incident, incidents.DECISION_MIN))["problems"]
                names = {network.NAMES[link] for link in incident.links}
                nearby = (p for p in problems if names.intersection(p["region"]["sensors"]))
                result.append(Trial(incident, next(nearby, None)))
    return result


def compute_counterfactual_costs(history: History) -> NDArray[np.float64]:
    """Return test incidents x interventions: total vehicle-minutes, resimulated with the same demand."""
    first = get_first_test_day(history)
    new = [i._replace(day=i.day - first) for i, _ in history.responses if i.day >= first]
    columns = []
    for intervention in INTERVENTIONS:
        policy = _create_fixed_policy(intervention)
        vehicles = cell_transmission.simulate_traffic(history.demand[first:], new, policy).vehicles
        # An incident's cost covers its whole slot; queues clear before the next one.
        slots_min = [max(start for start in incidents.SLOTS_MIN if start <= i.start_min) for i in new]
        spans = zip(new, slots_min, strict=True)
        columns.append(
            [vehicles[i.day, start : start + incidents.SLOT_MIN].sum(dtype=float) for i, start in spans]
        )
    return np.array(columns).T


def _create_fixed_policy(intervention: str) -> Callable[[Incident, float], str]:
    return lambda incident, queue_growth: intervention


def compute_saving_fractions(history: History) -> dict[str, float]:
    """Return each policy's fraction of the hindsight-optimal saving. No recommendation means no action."""
    costs = compute_counterfactual_costs(history)
    saved = costs[:, :1] - costs
    rankings = (trial.problem["recommendations"] if trial.problem else [] for trial in run_trials(history))
    choices = {
        "recommended": [ranked[0]["intervention"] if ranked else incidents.NO_ACTION for ranked in rankings],
        "best single intervention": [INTERVENTIONS[saved.sum(axis=0).argmax()]] * len(saved),
        "operators": [
            action for incident, action in history.responses if incident.day >= get_first_test_day(history)
        ],
    }
    columns = {name: list(map(INTERVENTIONS.index, chosen)) for name, chosen in choices.items()}
    actual = {name: saved[range(len(saved)), indices] for name, indices in columns.items()}
    return {name: float(savings.sum() / saved.max(axis=1).sum()) for name, savings in actual.items()}
