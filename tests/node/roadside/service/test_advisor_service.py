"""The console's event log: no save loses data, and a past time shows no later facts."""

import asyncio
import json
import time
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec import convert
from msgspec.structs import replace

from roadword.harness.bench.distributed.cluster_fixture import write_site
from roadword.harness.bench.polling import wait_until
from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.history import Event, Site
from roadword.node.advisor.history.events import EventConflictError
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.service.advisor_process import AdvisorProcessClient
from roadword.node.roadside.service.advisor_service import AdvisorQueries
from roadword.node.roadside.service.event_form import EventForm
from roadword.node.roadside.service.messages import ChartRequest, OverviewRequest

END_S = 1_710_317_700  # 2024-03-13T08:15
DAY_S, DAY_STEPS = 86400, 288
CRASH = Event(END_S - 1200, END_S + 3600, "crash", "diversion", 40, ("A1",), note="two lanes", id="e1")


@pytest.fixture
def site(street, tmp_path):
    site = street.write_history(tmp_path / "site", END_S, ["A1", "B2"], [4])
    site.record(CRASH)
    return site


def save_form(queries, **fields):
    return queries.handle_request(convert(fields, EventForm))


def read_events(site):
    return Site(site.directory).events


def test_amendments_of_different_fields_are_merged(site):
    save_form(AdvisorQueries(site.directory), id="e1", cause="fire", expected={"cause": "crash"})
    stale = {"cause": "crash", "note": "two lanes"}
    save_form(AdvisorQueries(site.directory), id="e1", cause="crash", note="", expected=stale)
    assert read_events(site) == [replace(CRASH, cause="fire", note="")]


@pytest.mark.parametrize(
    ("field", "first", "second"),
    [
        ("start", "2024-03-13T07:00", "2024-03-13T07:30"),
        ("end", "2024-03-13T10:00", None),
        ("cause", "fire", "flood"),
        ("intervention", "officers", ""),
        ("outcome", 0, 7),
        ("note", "one lane", "clear"),
    ],
)
def test_amendment_of_an_outdated_or_unread_value_is_rejected(site, field, first, second):
    queries = AdvisorQueries(site.directory)
    expected = {field: queries.handle_request(OverviewRequest(None, quick=True))["log"][0][field]}
    save_form(queries, id="e1", expected=expected, **{field: first})
    stored = read_events(site)
    save_form(queries, id="e1", expected=expected, **{field: first})  # a retry is idempotent
    with pytest.raises(EventConflictError, match=field):
        save_form(queries, id="e1", expected=expected, **{field: second})
    with suppress(EventConflictError):
        save_form(queries, id="e1", **{field: second})
    assert read_events(site) == stored != [CRASH]


def test_amendment_without_expected_fills_empty_fields(site):
    queries = AdvisorQueries(site.directory)
    request = {"start": "2024-03-13T08:00", "cause": "flood"}
    event_id = save_form(queries, **request)["id"]
    stored = save_form(queries, **request, id=event_id, end="2024-03-13T09:00", outcome=3)
    assert (stored["cause"], stored["end"], stored["outcome"]) == ("flood", "2024-03-13T09:00:00", 3)
    with pytest.raises(RoadwordError, match="start"):
        save_form(queries, cause="flood")


def test_write_between_the_read_and_the_save_is_kept(site, monkeypatch):
    record = Site.record

    def record_after_other_writer(self, event, expected=None):
        monkeypatch.undo()
        site.record(replace(CRASH, note="other writer"))
        return record(self, event, expected)

    monkeypatch.setattr(Site, "record", record_after_other_writer)
    save_form(AdvisorQueries(site.directory), id="e1", cause="fire", expected={"cause": "crash"})
    assert read_events(site) == [replace(CRASH, cause="fire", note="other writer")]


def test_conflict_keeps_its_type_across_the_advisor_process(site):
    async def amend_event():
        client = AdvisorProcessClient(site.directory, None, Health())
        task = asyncio.create_task(client.run())
        try:
            await asyncio.to_thread(wait_until, lambda: client.pid)
            await asyncio.wait_for(client.call(EventForm(id="e1", cause="fire")), 120)
        finally:
            task.cancel()

    with pytest.raises(EventConflictError):
        asyncio.run(amend_event())


def test_redacted_fields_survive_an_amendment(site):
    queries, at = AdvisorQueries(site.directory), "2024-03-13T08:15"
    [shown] = queries.handle_request(OverviewRequest(at, quick=True))["log"]
    fields = {name: shown[name] for name in ("start", "end", "cause", "intervention", "outcome", "note")}
    response = save_form(queries, **fields | {"cause": "fire"}, id="e1", expected=fields, at=at)
    assert response == shown | {"cause": "fire"}
    with pytest.raises(EventConflictError) as error:
        save_form(queries, id="e1", note="overwritten", expected=fields, at=at)
    assert "two lanes" not in str(error.value)
    assert read_events(site) == [replace(CRASH, cause="fire")]


def test_present_shows_a_planned_end_and_a_note(site):
    now_s = int(time.time())
    site.record(Event(now_s - 600, now_s + DAY_S, "roadworks", note="until tomorrow"))
    for at, clock_s in (None, None), ("now", None), (None, now_s - 300):
        event = AdvisorQueries(site.directory).handle_request(OverviewRequest(at, quick=True), clock_s)[
            "log"
        ][0]
        assert (event["end_s"], event["note"]) == (now_s + DAY_S, "until tomorrow")


@pytest.mark.parametrize("elapsed_s", [600, 4 * 3600])
@pytest.mark.parametrize("has_end", [True, False])
def test_past_time_equals_a_site_that_ends_then(street, tmp_path, elapsed_s, has_end):
    incidents = [4, *(day * DAY_STEPS + 4 for day in (2, 5, 7))]
    full = street.write_history(tmp_path / "full", END_S, ["A1", "B2"], incidents)
    at_s = END_S - 2 * DAY_S
    step_count = full.grid.step_at(at_s) + 1
    grid, values = replace(full.grid, steps=step_count), np.array(full.values()[:step_count])
    truncated = Site(write_site(tmp_path / "truncated", grid, full.variables, values))
    for day in 5, 7:
        start_s = END_S - day * DAY_S - 1200
        for site in full, truncated:
            site.record(replace(CRASH, start_s=start_s, end_s=start_s + 7200, id=f"day{day}"))
    ongoing = Event(at_s - elapsed_s, None, "flood", "pumps", sensors=("A1",), id="ongoing")
    completed = replace(ongoing, end_s=at_s + 3600 if has_end else None, outcome=9, note="later")
    full.record(completed)
    truncated.record(completed if not has_end and elapsed_s > 7200 else ongoing)
    full.record(replace(CRASH, cause="sinkhole", intervention="closure"))

    def query_site(site):
        queries, at = AdvisorQueries(site.directory), grid.format(at_s)
        queries.handle_request(OverviewRequest("last"))  # fills every cache with the later data
        overview = queries.handle_request(OverviewRequest(at))
        matches_s = [match["time_s"] for match in overview["problems"][0]["matches"]]
        charts = [
            queries.handle_request(ChartRequest(at_s, "A1:speed", times_s))
            for times_s in (matches_s, [], [END_S])
        ]
        output = CliRunner().invoke(main, ["advise", str(site.directory), "--at", at, "--json"]).stdout
        return overview, charts, json.loads(output), Advisor(site).advise(at_s)

    results = query_site(full)
    assert results == query_site(truncated)
    assert results[0]["problems"][0]["recommendations"] and results[0]["causes"] == ["crash", "flood"]
