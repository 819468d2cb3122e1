import numpy as np
import pytest

from roadword.harness.scoring import (
    causes,
    detection,
    detection_held_out,
    detection_injected,
    detection_z_score,
)
from roadword.harness.scoring.detection_nab import compute_raw_score, normalize_score
from roadword.node.advisor.history import TimeGrid


@pytest.mark.parametrize(
    ("alarms", "expected"),
    [
        ([], -1),
        ([100], -1),  # in the probation
        ([500, 550], 1),
        ([550], 0.84828 / 0.98661),  # the values that NAB documents for its sigmoid
        ([200, 500], 1 - 0.11),
        ([500, 698], 1 - 0.11 * 0.98661),
        ([500, 999], 1 - 0.11),
    ],
)
def test_nab_standard_profile_score(alarms, expected):
    assert compute_raw_score(alarms, [(500, 599)], 1000)[0] == pytest.approx(expected, abs=1e-4)


def test_normalized_score_ranges_from_0_to_100():
    assert [normalize_score(raw, 14) for raw in (-14, 0, 14)] == [0, 50, 100]


def test_default_settings_meet_nab_and_dodgers_targets(data, tmp_path):
    assert detection.compute_nab_total(detection.score_nab(data, tmp_path)) >= 85
    site = detection.import_dodgers(data, tmp_path / "dodgers")
    games = detection.score_dodgers(site)
    assert games.detected >= 0.95 * games.games and games.others_per_week <= 1
    reference = detection.score_dodgers(site, detection_z_score.flag_outliers)
    assert games.others_per_week < reference.others_per_week
    at_games, others = causes.score_dodgers(site).values()
    assert at_games["ball game"] >= 0.9 * at_games.total() and others["unknown"] >= 0.8 * others.total()


def test_injected_incidents_are_scored(tmp_path):
    rng, grid = np.random.default_rng(0), TimeGrid(1_704_067_200, 900, 60 * 96)
    readings = {"speed": rng.normal(80, 2, grid.steps), "count": rng.normal(400, 10, grid.steps)}
    sites = [detection_injected.inject_incidents(tmp_path, grid, readings, rng)]
    assert detection_held_out.score_injected(sites, detection.flag_alarms)[:3] == (11, 11, 0)
    night_steps = np.arange(grid.steps) % 96 == 8
    assert detection_held_out.score_injected(sites, lambda _: night_steps)[:3] == (0, 11, 46)


def test_selection_excludes_the_whole_source():
    good, bad = detection_held_out.Tally(9, 10, 0, 1), detection_held_out.Tally(1, 10, 0, 1)
    tallies = {"A first": [good, bad], "A second": [good, bad], "B": [bad, good]}
    assert [detection_held_out.select_candidate(tallies, name) for name in tallies] == [1, 1, 0]
