"""A past time shows each field of an event as it was written by then."""

import pytest
from msgspec.structs import asdict, replace
from support.site_import import TextImporter

from roadword.node.advisor.advice.redaction import redact_event, redact_events
from roadword.node.advisor.history import Event, Reading, Site
from roadword.node.advisor.history.events import MAX_REVISIONS
from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S

START_S = 1_710_316_800  # 2024-03-13T08:00
LAST_READING_S = START_S + 10 * DAY_S
ORIGINAL = Event(START_S, cause="unknown", sensors=("a",), id="e1")
AMENDED = replace(ORIGINAL, cause="arson", sensors=("a", "b"), outcome=9, note="police report")


@pytest.fixture
def site(tmp_path):
    site = Site.create(tmp_path / "site")
    site.append([Reading(START_S, "a:speed", 50), Reading(LAST_READING_S, "b:speed", 50)])
    return site


def get_log(site, elapsed_s):
    return redact_events(Site(site.directory).events, START_S + elapsed_s)


def test_an_amendment_is_hidden_until_it_was_written(site):
    site.record(ORIGINAL, now_s=START_S + 60)
    stored = site.record(AMENDED, now_s=START_S + 7 * DAY_S)
    for elapsed_s in 600, 3 * HOUR_S, 7 * DAY_S - 1:
        assert get_log(site, elapsed_s) == [ORIGINAL]
    assert get_log(site, 7 * DAY_S) == redact_events(site.events, None) == [AMENDED]
    assert redact_event(stored, START_S + 600) == ORIGINAL
    assert asdict(stored) == asdict(AMENDED)


def test_a_planned_end_and_a_note_show_once_written(site):
    planned = replace(ORIGINAL, end_s=START_S + DAY_S, note="until tomorrow")
    site.record(planned, now_s=START_S + 600)
    assert [get_log(site, elapsed_s) for elapsed_s in (-1, 599, 600)] == [[], [ORIGINAL], [planned]]


@pytest.mark.parametrize("end_s", [None, START_S + HOUR_S])
def test_a_late_entry_shows_its_results_only_if_it_has_an_end(site, end_s):
    event = site.record(replace(ORIGINAL, end_s=end_s, outcome=9, note="report"), now_s=START_S + DAY_S)
    assert get_log(site, 600) == [ORIGINAL]
    assert get_log(site, 3 * HOUR_S) == [event if end_s else ORIGINAL]


def test_the_last_reading_shows_every_amendment(site):
    site.record(ORIGINAL, now_s=START_S)
    site.record(AMENDED, now_s=LAST_READING_S + DAY_S)
    assert get_log(site, 10 * DAY_S) == [AMENDED]
    site.append([Reading(LAST_READING_S + 2 * DAY_S, "a:speed", 50)])
    assert get_log(site, 10 * DAY_S) == [ORIGINAL]


@pytest.mark.parametrize("is_recorded", [False, True])
def test_imported_values_count_from_the_times_of_the_event(site, tmp_path, is_recorded):
    if is_recorded:
        site.record(replace(ORIGINAL, note="first"), now_s=START_S)
    TextImporter(tmp_path)("id,start,cause,sensor,note\ne1,2024-03-13 08:00,unknown,a,imported\n")
    assert get_log(site, 600) == [ORIGINAL]
    assert get_log(site, 2 * HOUR_S) == [replace(ORIGINAL, note="imported")]


def test_merged_revisions_disclose_no_later_value(site):
    for number in range(MAX_REVISIONS + 2):
        site.record(replace(ORIGINAL, note=str(number)), now_s=START_S + number)
    assert len(site.events[0].revision_log.revisions) == MAX_REVISIONS
    assert [get_log(site, elapsed_s)[0].note for elapsed_s in range(5)] == ["0", "0", "0", "3", "4"]
