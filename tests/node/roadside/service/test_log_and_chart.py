"""The log's search and deletion, and the agreement of a sensor's state with its chart."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.corridor_site import DAY, NOON, add_congestion, create_site, generate_traffic, to_time_s

from roadword.node.advisor.history import Event, Reading, Site, events
from roadword.node.advisor.history.deletion import delete_events
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.service import chart
from roadword.node.roadside.service import messages as m
from roadword.node.roadside.service.advisor_service import AdvisorQueries
from roadword.node.roadside.service.event_form import EventFields, EventForm
from roadword.node.roadside.service.event_log import query_log

ONSET = 9 * DAY + NOON
CRASH = Event(to_time_s(ONSET), to_time_s(ONSET + 12), "crash", sensors=("S1",), note="Two lanes", id="e1")


@pytest.fixture
def site(tmp_path):
    values = generate_traffic()
    add_congestion(values, ONSET, [1])
    values[ONSET + 3, 1] = np.nan
    return create_site(tmp_path / "site", values, [CRASH])


@pytest.fixture
def send_request(site):
    return AdvisorQueries(site.directory).handle_request


def test_search_finds_no_redacted_text_and_the_present_lists_future_events(site, send_request):
    def search_log(**fields):
        return [entry["id"] for entry in send_request(m.LogRequest(**fields))["entries"]]

    site.record(Event(7_000_000_000, cause="mistyped year", id="e2"))
    assert search_log() == ["e2", "e1"] and search_log(offset=1) == search_log(id="e1") == ["e1"]
    assert search_log(search="LANES s1 2024-01-10") == search_log(search="10 jan") == ["e1"]
    assert search_log(search="lanes", at=site.grid.format(to_time_s(ONSET + 6))) == []


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ("3 March", ["3"]),
        ("crash 03 mar", ["3"]),
        ("sun 3", ["3"]),
        ("march", ["23", "13", "3"]),
        ("2024-03-13T00:30", ["13"]),
        ("2024-03-13 00:30 STRASSE", ["13"]),
        ("3 April", []),
    ],
)
def test_search_matches_local_start_times(tmp_path, search, expected):
    site = Site.create(tmp_path / "site", timezone="Europe/Berlin")
    assert query_log(site, m.LogRequest(search=search), None)["total"] == 0
    for day in 3, 13, 23:
        site.record(
            Event(site.grid.parse(f"2024-03-{day:02}T00:30"), None, "crash", place="Straße", id=str(day))
        )
    assert [e["id"] for e in query_log(site, m.LogRequest(search=search), None)["entries"]] == expected


def test_restored_event_has_its_revisions(site, send_request):
    send_request(EventForm(id="e1", sensors=("S2",), expected=EventFields(sensors=("S1",))))
    [before] = Site(site.directory).events
    for _ in range(2):
        send_request(m.DeleteEventRequest("e1"))
        assert not Site(site.directory).events
    for _ in range(2):
        send_request(m.RestoreEventRequest("e1"))
        [after] = Site(site.directory).events
        assert after == replace(CRASH, sensors=("S2",)) and after.revision_log == before.revision_log


def test_only_recent_deletions_can_be_restored_until_a_permanent_one(site, send_request, monkeypatch):
    monkeypatch.setattr(f"{events.__package__}.event_deletion.MAX_DELETED_EVENTS", 1)
    site.record(replace(CRASH, id="e2"))
    for event_id in "e1", "e2":
        send_request(m.DeleteEventRequest(event_id))
    with pytest.raises(RoadwordError, match="no entry 'e1'"):
        send_request(m.RestoreEventRequest("e1"))
    delete_events(site.directory, None, None)
    assert b"Two lanes" not in (site.directory / "site.json").read_bytes()


def test_state_problem_and_chart_agree_throughout_an_incident(site, send_request):
    reasons = set()
    for step in (ONSET - 1, ONSET, ONSET + 3, ONSET + 11, ONSET + 12, ONSET + 13, ONSET + 30):
        advice = send_request(m.OverviewRequest(site.grid.format(to_time_s(step)), quick=True))
        sensor = advice["sensors"][1]
        data = send_request(m.ChartRequest(to_time_s(step), sensor["variable"], span="day"))
        assert (data["latest"]["value"], data["latest"]["usual"]) == (sensor["value"], sensor["usual"])
        has_problem = any("S1" in problem["sensors"] for problem in advice["problems"])
        assert has_problem == any(last == data["now"] for _, last in data["alarms"])
        assert has_problem == (sensor["state"] != "normal" and "S1" not in advice["below_threshold"])
        is_slow = sensor["value"] < sensor["usual"] / 1.5
        assert is_slow == bool(sensor["reason"] and "recovered" not in sensor["reason"]), sensor
        reasons.add(sensor["reason"])
    assert {"", "worse than usual"} <= reasons


def test_cached_advice_includes_a_new_reading_in_the_last_step(site, send_request):
    request = m.OverviewRequest("last")
    send_request(request)
    site.append([Reading(site.grid.end_s, "S0:speed", 55.5)])
    assert send_request(request)["sensors"][0]["value"] == 55.5


def test_week_above_the_point_limit_is_averaged(site, send_request, monkeypatch):
    monkeypatch.setattr(chart, "MAX_POINTS_BEFORE", 7 * 24)
    data = send_request(m.ChartRequest(site.grid.end_s, "S0:speed", span="week"))
    assert (data["now"], data["times"][0]) == (7 * 24, site.grid.format(site.grid.end_s - 7 * 86400))
    assert data["today"][data["now"]] == pytest.approx(site.values()[-12:, 0].mean(), rel=1e-5)
    assert data["latest"]["value"] == site.values()[-1, 0]
