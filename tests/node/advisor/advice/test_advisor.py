import json

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from support.corridor_site import (
    DAY,
    NAMES,
    NOON,
    SENSORS,
    add_congestion,
    create_site,
    generate_traffic,
    to_time_s,
)

from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.history import Event, Reading, Site
from roadword.node.cli.main import main


def append_rows(site, values, first=0):
    rows = enumerate(values.tolist(), first)
    site.append(
        [Reading(to_time_s(step), n, x) for step, row in rows for n, x in zip(NAMES, row, strict=True)]
    )


def get_advice(site, step):
    return Advisor(site, horizons_s=()).advise(to_time_s(step))


def create_event(step, steps, cause, intervention="", sensor="S1", **fields):
    return Event(
        to_time_s(step),
        to_time_s(step + steps),
        cause,
        intervention,
        sensors=(sensor,),
        id=f"e{step}",
        **fields,
    )


def test_problem_id_is_stable_as_extent_changes(tmp_path):
    values, start = generate_traffic(), 9 * DAY + NOON
    for sensor in range(4):
        add_congestion(values, start + 3 * sensor, [sensor], 30 - 6 * sensor)
    advisor = Advisor(create_site(tmp_path, values), horizons_s=())
    assert advisor.advise(to_time_s(start - 1))["problems"] == []
    snapshots = [advisor.advise(to_time_s(start + offset))["problems"] for offset in (1, 12, 29)]
    assert [len(problems) for problems in snapshots] == [1, 1, 1]
    first, widest, last = (problems[0] for problems in snapshots)
    assert first["id"] == widest["id"] == last["id"] and last["start_s"] == to_time_s(start)
    assert (first["sensors"], widest["sensors"]) == (["S0"], SENSORS[:4])
    assert len(last["region"]["sensors"]) < len(widest["region"]["sensors"])
    assert (first["region"]["level"], widest["region"]["level"]) == ("junction", "neighbourhood")
    assert (first["cause"], first["recommendations"]) == ("unknown", [])


@pytest.mark.parametrize(
    ("column", "value", "state"),
    [
        (2, 58, "failed"),
        (2, 12, "failed"),
        (2, 0, "failed"),
        (2, 255, "failed"),
        (10, 0, "failed"),
        (10, 40, "failed"),
        ([2, 10], np.nan, "missing"),
    ],
)
def test_sensor_fault_is_not_congestion(tmp_path, column, value, state):
    values, start = generate_traffic(6), 4 * DAY + NOON
    values[start:, column] = value
    advice = get_advice(create_site(tmp_path, values), start + 14)
    assert [sensor["state"] for sensor in advice["sensors"]][1:4] == ["normal", state, "normal"]
    assert advice["problems"] == []


def test_matches_have_same_extent_and_predict_cause(tmp_path):
    values = generate_traffic()
    events = [create_event(4 * DAY + NOON, 12, "breakdown"), create_event(7 * DAY + NOON, 12, "crash")]
    for day, sensors in ((4, [1]), (7, [1, 2, 3]), (8, [1, 2, 3]), (9, [1])):
        add_congestion(values, day * DAY + NOON, sensors)
    add_congestion(values, 9 * DAY + NOON, [6])
    site = create_site(tmp_path, values, events)
    (wide,) = get_advice(site, 8 * DAY + NOON + 4)["problems"]
    assert (wide["cause"], wide["matches"][0]["congested"]) == ("crash", ["S1", "S2", "S3"])
    causes = {p["sensors"][0]: p["cause"] for p in get_advice(site, 9 * DAY + NOON + 4)["problems"]}
    assert causes == {"S1": "breakdown", "S6": "unknown"}


@pytest.mark.parametrize(
    ("offset", "flow_ratio", "reason"),
    [(3, 0.5, None), (48, 0.5, "other times of day"), (3, 0.2, "other readings")],
)
def test_outlier_among_cases_has_unknown_cause(tmp_path, offset, flow_ratio, reason):
    values, days = generate_traffic(26), range(7, 25, 2)
    for start, fraction in [
        *((day * DAY + NOON + day % 4, 0.5) for day in days),
        (25 * DAY + NOON + offset, flow_ratio),
    ]:
        add_congestion(values, start, [1], factor=0.15)
        values[start : start + 12, 9] = (values[start : start + 12, 9] * fraction).round()
    site = create_site(tmp_path, values, [create_event(day * DAY + NOON, 14, "market") for day in days])
    (problem,) = get_advice(site, 25 * DAY + NOON + offset + 3)["problems"]
    assert problem["matches"][0]["cause"] == "market" and problem["matches"][0]["similarity"] > 0.6
    assert problem["cause"] == ("unknown" if reason else "market")
    assert [reason in excluded["reason"] for excluded in problem["ruled_out"]] == [True] * bool(reason)


def test_recorded_event_updates_next_advice(tmp_path):
    values = generate_traffic()
    for day in (7, 9):
        add_congestion(values, day * DAY + NOON, [1, 2])
    advisor = Advisor(create_site(tmp_path, values), horizons_s=())

    def get_problem():
        return advisor.advise(to_time_s(9 * DAY + NOON + 4))["problems"][0]

    assert get_problem()["cause"] == "unknown"
    Site(tmp_path).record(Event(to_time_s(7 * DAY + NOON), cause="flood", intervention="pumps"))
    assert (get_problem()["cause"], get_problem()["recommendations"][0]["intervention"]) == ("flood", "pumps")
    Site(tmp_path).record(Event(to_time_s(9 * DAY + NOON + 2), cause="crash", sensors=("S2",)))
    assert [get_problem()[key] for key in ("cause", "cause_from", "matched_cause")] == [
        "crash",
        "log",
        "flood",
    ]


def create_intervention_history(logged=None):
    """Diversions halve the duration, but are confounded with severity, so their raw cost is higher."""
    values, events = generate_traffic(16), []
    for day, factor in zip(
        range(5, 15), (0.45, 0.26, 0.4, 0.22, 0.35, 0.18, 0.3, 0.15, 0.42, 0.12), strict=True
    ):
        intervention, steps = ("None", 16) if day % 2 else ("diversion", 8)
        add_congestion(values, day * DAY + NOON, [1, 2], steps, factor)
        events.append(
            create_event(
                day * DAY + NOON, steps, "crash", intervention, outcome=(logged or {}).get(intervention)
            )
        )
    add_congestion(values, 15 * DAY + NOON, [1, 2])
    return values, events


@pytest.mark.parametrize(
    ("logged", "best", "source"),
    [(None, "diversion", "sensors"), ({"None": 10, "diversion": 40}, "None", "log")],
)
def test_ranking_adjusts_for_severity(tmp_path, logged, best, source):
    site = create_site(tmp_path, *create_intervention_history(logged))
    ranked = get_advice(site, 15 * DAY + NOON + 2)["problems"][0]["recommendations"]
    assert [ranked[0]["intervention"], ranked[0]["evidence"][0]["outcome_from"]] == [best, source]
    outcomes = {r["intervention"]: np.mean([case["outcome"] for case in r["evidence"]]) for r in ranked}
    assert outcomes["diversion"] > outcomes["None"]


def test_incremental_advice_equals_batch_without_look_ahead(tmp_path):
    values, events = create_intervention_history()
    events = [
        replace(event, outcome=float(number)) if number > 5 else event for number, event in enumerate(events)
    ]
    batch = Advisor(create_site(tmp_path / "whole", values, events))
    batch.advise(to_time_s(len(values) - 1))
    stored_steps = 11 * DAY + NOON - 3
    site = create_site(tmp_path / "live", values[:stored_steps])
    live = Advisor(site)
    for step in (stored_steps + 5, stored_steps + 6, stored_steps + 7, 12 * DAY + 2, 12 * DAY + NOON + 3):
        append_rows(site, values[stored_steps:step], stored_steps)
        append_rows(site, np.where(np.arange(16) % 2, values[step : step + 1], np.nan), step)
        live.advise(to_time_s(step))  # the step has half of its readings
        append_rows(site, values[step : step + 1], step)
        stored_steps = step + 1
        for event in events:
            if event.start_s <= to_time_s(step):
                site.record(
                    event if event.end_s <= to_time_s(step) else replace(event, end_s=None, outcome=None)
                )
        assert live.advise(to_time_s(step)) == batch.advise(to_time_s(step))
    assert live.advise(to_time_s(step))["problems"][0]["recommendations"]


def test_recurring_congestion_is_forecast_without_alarm(tmp_path):
    values = generate_traffic(18)
    for day in range(18):
        add_congestion(values, day * DAY + 96, [4], 18)
    advisor = Advisor(create_site(tmp_path, values))
    (predicted,) = advisor.advise(to_time_s(17 * DAY + 90))["problems"]
    assert (predicted["forecast"], predicted["sensors"]) == (True, ["S4"])
    assert to_time_s(17 * DAY + 96) <= predicted["start_s"] <= to_time_s(17 * DAY + 102)
    assert [p["kind"] for p in advisor.advise(to_time_s(17 * DAY + 106))["problems"]] == ["recurring"]


def test_stale_or_insufficient_data_has_no_recommendation(tmp_path):
    assert Advisor(Site.create(tmp_path / "empty")).advise()["status"] == "too little data"
    values, events = create_intervention_history()
    end = 15 * DAY + NOON + 3
    site = create_site(tmp_path / "site", values[: end + 1], events)
    statuses = [get_advice(site, step)["status"] for step in (-5, DAY, end, end + 7)]
    assert statuses == ["too little data", "too little data", "ok", "stale"]
    stale = Advisor(site).advise()
    assert (stale["as_of_s"], stale["problems"][0]["recommendations"]) == (to_time_s(end), [])

    def run_command(*options):
        return CliRunner().invoke(main, ["advise", str(site.directory), "--no-forecast", *options])

    assert "stale" in run_command().stdout and "1. diversion" in run_command("--at", "last").stdout
    assert json.loads(run_command("--at", site.grid.format(to_time_s(end)), "--json").stdout) == get_advice(
        site, end
    )
    assert "teatime" in run_command("--at", "teatime").stderr


@pytest.mark.parametrize(
    ("end_step", "expected"), [(None, None), (NOON + 6, None), (NOON + 13, "first")], ids=str
)
def test_cleared_event_does_not_explain_new_problem(tmp_path, end_step, expected):
    values, day = generate_traffic(), 9 * DAY
    add_congestion(values, day + NOON, [1], 4)
    add_congestion(values, day + NOON + 12, [2])
    end_s = end_step and to_time_s(day + end_step)
    site = create_site(
        tmp_path, values, [Event(to_time_s(day + NOON), end_s, "crash", sensors=("S1",), id="first")]
    )
    assert get_advice(site, day + NOON + 2)["problems"][0]["event"] == "first"
    (problem,) = get_advice(site, day + NOON + 14)["problems"]
    assert (problem["sensors"], problem["event"]) == (["S2"], expected)


def test_located_event_takes_precedence_over_site_wide_event(tmp_path):
    values, start = generate_traffic(), 9 * DAY + NOON
    add_congestion(values, start, [1])
    site = create_site(
        tmp_path, values, [create_event(start, 12, "crash"), Event(to_time_s(start + 1), cause="fog")]
    )
    assert get_advice(site, start + 3)["problems"][0]["cause"] == "crash"
