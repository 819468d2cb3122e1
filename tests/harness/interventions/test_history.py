import numpy as np
import pytest

from roadword.harness.interventions import cell_transmission, incidents, simulate_site
from roadword.harness.interventions import grid_network as network
from roadword.harness.interventions.history import simulate_history
from roadword.harness.interventions.scoring import compute_saving_fractions
from roadword.harness.scoring.states import count_state_errors
from roadword.node.advisor.advice import Advisor
from roadword.node.common.errors import RoadwordError


def test_queues_spill_back_and_clear_and_diversion_displaces_flow():
    link = incidents.INCIDENT_LINKS[0]
    demand = network.compute_demand_profile(np.zeros(3, bool))[..., None].repeat(len(network.ZONES), axis=2)
    crashes = [incidents.Incident(day, 480, 540, "crash", (link,), 0.8) for day in (1, 2)]
    result = cell_transmission.simulate_traffic(
        demand, crashes, lambda crash, _: incidents.INTERVENTIONS[crash.day - 1]
    )
    (normal, untreated, _), (_, undiverted, diverted) = result.spent_min[:, 106], result.outflow[:, 106]
    assert (untreated > 3 * normal)[network.TAILS[link] == network.HEADS].any()
    assert (diverted > 1.2 * np.maximum(undiverted, result.outflow[0, 106]) + 5).any()
    assert result.vehicles[1:, 715] == pytest.approx([result.vehicles[0, 715]] * 2, rel=1e-3)
    assert result.outflow[1].sum() == pytest.approx(result.outflow[0].sum(), rel=1e-3)


def test_recommendations_outperform_best_single_intervention():
    fractions = compute_saving_fractions(simulate_history(7, 182))
    assert fractions["recommended"] >= 0.8 and fractions["best single intervention"] <= 0.5


def test_demo_site_ends_with_active_problem(tmp_path):
    site = simulate_site(tmp_path, 0)
    problem = Advisor(site, horizons_s=()).advise(site.grid.end_s)["problems"][0]
    assert (problem["cause"], problem["event"]) == ("crash", None) and problem["recommendations"]
    assert site.places.keys() == set(site.sensors)
    counts = count_state_errors(site)
    assert counts["region"] < counts["never congested"]
    with pytest.raises(RoadwordError, match="already holds a site"):
        simulate_site(tmp_path, 1)
