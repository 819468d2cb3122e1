import pytest
from support.experiments import make_experiment

from roadword.harness.output.comparison import Comparison
from roadword.harness.output.key_result import build_headline


@pytest.mark.parametrize(
    ("regrets", "expected"),
    [
        ({"none": 30, "age": 40, "paper": 10, "unlimited": 4, "oracle": 0}, ("none", "paper")),
        ({"age": 12, "random": 20, "paper": 10}, ("random", "paper")),
        ({"none": 1, "paper": 10}, ("none", "paper")),
        ({"none": 30, "paper": 10, "roadword": 11}, ("none", "roadword")),
        ({"none": 30, "oracle": 0}, ("none", "oracle")),
        ({"paper": 10, "oracle": 0}, ("oracle", "paper")),
        ({"none": 30, "solo": 2, "paper": 10, "roadword": 3}, ("solo", "roadword")),
        ({"none": 30, "solo": 2, "paper": 10}, ("solo", "paper")),
        ({"none": 30, "solo": 2, "oracle": 0}, ("none", "solo")),
        ({"paper": 10}, ("paper", "paper")),
    ],
)
def test_select_headline_pair(regrets, expected):
    experiment = make_experiment({policy: [regret] for policy, regret in regrets.items()})
    assert Comparison(experiment).select_headline_pair() == expected


@pytest.mark.parametrize(
    ("regrets", "expected"),
    [
        ({"none": [40, 40], "paper": [10, 10]}, "Drivers using “paper” lost 75% less time"),
        ({"none": [10, 10], "paper": [15, 15]}, "lost 50% more time"),
        ({"none": [0, 0], "paper": [15, 15]}, "lost 15.0\xa0s more time"),
        ({"none": [40, 20], "paper": [10, 19]}, "No clear difference"),
        ({"none": [0, 0], "paper": [0, 0]}, "No clear difference"),
        ({"none": [40], "paper": [10]}, "In this one run"),
        ({"none": [40, 40], "oracle": [0, 0]}, "Drivers using “oracle” lost 100% less"),
        ({"age": [20, 20], "paper": [10, 10]}, "than those using “age”"),
        ({"paper": [10, 12]}, "With “paper”, drivers lost 11.0\xa0s"),
    ],
)
def test_finding_matches_the_regrets(regrets, expected):
    finding = build_headline(Comparison(make_experiment(regrets))).finding
    assert expected in finding
    assert ("%" in finding) == ("%" in expected or "than" in expected)


@pytest.mark.parametrize(
    ("solo_regrets", "expected"),
    [
        ([2, 2], "No clear difference in time lost between drivers who shared travel times and those"),
        ([2, 6], "No clear difference"),
        ([4, 4], "Drivers who shared travel times lost 50% less time"),
        ([1, 1], "Drivers who shared travel times lost 100% more time"),
    ],
)
def test_dissemination_is_credited_only_with_the_gain_over_solo(solo_regrets, expected):
    experiment = make_experiment({"none": [33, 33], "solo": solo_regrets, "roadword": [2, 2]})
    headline = build_headline(Comparison(experiment))
    assert headline.finding.startswith(expected)
    assert "94%" not in headline.finding + headline.evidence


@pytest.mark.parametrize(("control", "policy"), [("none", "roadword"), ("none", "paper"), ("solo", "paper")])
def test_other_pairs_do_not_credit_dissemination(control, policy):
    headline = build_headline(Comparison(make_experiment({control: [33, 33], policy: [2, 2]})))
    assert "shar" not in headline.finding and "radio" not in headline.finding
    assert "does not isolate the effect of the radio" in headline.evidence


def test_one_seed_claims_no_difference():
    headline = build_headline(Comparison(make_experiment({"solo": [33], "roadword": [2]})))
    assert not any(word in headline.finding for word in ("shar", "less", "%"))
    assert "may be chance" in headline.evidence


def test_evidence_includes_the_change_in_trip_time():
    experiment = make_experiment()
    assert "Whole trips were 6% shorter" in build_headline(Comparison(experiment)).evidence


def test_evidence_discloses_selection_among_several_policies():
    experiment = make_experiment()
    several = make_experiment({"none": [30, 31], "age": [12, 13], "paper": [10, 11]})
    assert "Of 2 practical policies, “paper”" in build_headline(Comparison(several)).evidence
    assert "practical" not in build_headline(Comparison(experiment)).evidence
