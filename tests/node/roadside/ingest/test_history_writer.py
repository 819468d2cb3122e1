"""The journal and the step means, with real files and a controlled clock."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import numpy as np
import pytest

from roadword.node.advisor.history import Reading, SensorLocation, Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.monitoring.health import Health
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat
from roadword.node.roads.streets import Street
from roadword.node.roadside.config import SiteConfig
from roadword.node.roadside.ingest import journal
from roadword.node.roadside.ingest.history_writer import HistoryWriter
from roadword.node.roadside.readings import format_sensor_name, format_variable_name
from roadword.node.roadside.step_estimates import EstimatedStep
from roadword.node.roadside.ties import Ties

NOW_S = 1_710_317_700
DAY_S = 86400


@pytest.fixture
def open_writer(tmp_path, street):
    @asynccontextmanager
    async def open_writer(now_s=NOW_S):
        clock = SimpleNamespace(now=lambda: Timestamp(0, now_s and now_s * 1000))
        writer = HistoryWriter(tmp_path / "site", tmp_path, SiteConfig(), Ties(street.roads), clock, Health())
        writer.segment_ids = {7}
        await writer.write_batch()
        try:
            yield writer
        finally:
            await writer.close()

    return open_writer


def send_records(writer, offsets_s, **values):
    for offset_s in offsets_s:
        writer.receive_message("A", json.dumps({"time": NOW_S - offset_s, **values}).encode())


def read_first_row(tmp_path):
    site = Site(tmp_path / "site")
    row = zip(site.variables, site.values()[0].tolist(), strict=True)
    return {v.name: v.labels[int(value)] if v.categorical else value for v, value in row}


@pytest.mark.parametrize("delay_s", [0, 2 * 3600, 6 * DAY_S])
async def test_mean_covers_restarts_late_batches_and_duplicates(open_writer, tmp_path, delay_s):
    async with open_writer() as writer:
        send_records(writer, range(9), speed=50, count=10, sky="rain")
    async with open_writer(NOW_S + delay_s) as writer:
        send_records(writer, [-delay_s or -1], speed=1)
    async with open_writer(NOW_S + delay_s) as writer:
        send_records(writer, [9, 9], speed=10, count=20, sky="fog")
        send_records(writer, range(3), speed=50, count=10, sky="rain")
    assert read_first_row(tmp_path) == {"A:speed": 46, "A:count": 11, "A:sky": "rain"}
    assert writer.counts["readings_stored"] == 3


async def test_mean_of_reports_covers_a_restart(open_writer, tmp_path):
    reports = [Report(2**64 - 1 - number, 7, NOW_S, 500) for number in range(9)]
    async with open_writer() as writer:
        writer.receive_reports(reports)
    async with open_writer(NOW_S + 1800) as writer:
        writer.receive_reports([Report(1, 7, NOW_S, 100), reports[0], Report(2, 8, NOW_S, 100)])
    assert list(read_first_row(tmp_path).values()) == [46]


async def test_mean_covers_every_sample_of_a_fast_sensor(open_writer, tmp_path):
    async with open_writer() as writer:
        send_records(writer, [number / 10 for number in range(900)], speed=50)
        send_records(writer, range(100, 200), speed=10)
    assert read_first_row(tmp_path) == {"A:speed": 46}


async def test_speed_returns_when_a_later_count_is_not_zero(open_writer, tmp_path):
    for offset_s, values in enumerate([{"speed": 50}, {"count": 0}, {"count": 4}]):
        async with open_writer() as writer:
            send_records(writer, [offset_s], **values)
    assert read_first_row(tmp_path) == {"A:speed": 50, "A:count": 2}


async def test_stored_value_without_samples_counts_as_one(open_writer, tmp_path):
    Site.create(tmp_path / "site").append([Reading(NOW_S, "A:speed", 50)])
    for _ in range(2):
        async with open_writer() as writer:
            send_records(writer, [0], speed=10)
    assert read_first_row(tmp_path) == {"A:speed": 30}


async def test_entries_wait_for_a_trusted_clock_across_a_restart(open_writer, tmp_path):
    async with open_writer(None) as writer:
        send_records(writer, [0], speed=50)
    async with open_writer():
        assert read_first_row(tmp_path) == {"A:speed": 50}


async def test_entries_do_not_expire_while_the_site_is_unwritable(open_writer, tmp_path):
    (tmp_path / "site").write_text("not a directory")
    async with open_writer() as writer:
        send_records(writer, [0], speed=50)
        writer.receive_reports([Report(1, 7, NOW_S, 100)])
    (tmp_path / "site").unlink()
    async with open_writer(NOW_S + 30 * DAY_S):
        assert list(read_first_row(tmp_path).values()) == [50, 10]


async def test_full_or_failing_journal_fails_the_commit(open_writer, tmp_path, monkeypatch):
    async with open_writer() as writer:
        with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            send_records(writer, [0], speed=50)
            with pytest.raises(RoadwordError, match="locked"):
                await writer.commit_entries()
        monkeypatch.setattr(journal, "MAX_BYTES", 20_000)
        send_records(writer, range(1, 1000), speed=50)
        await writer.commit_entries()
        send_records(writer, [0], speed=50)
        with pytest.raises(RoadwordError, match="journal is full"):
            await writer.commit_entries()
        assert await writer.write_batch()
        send_records(writer, [0], speed=50)
        await writer.commit_entries()
    assert writer.counts["readings_stored"] == 1000


def set_estimates(writer, *ends_s):
    """Give segments 7 to 9 an estimate of 20 s in the steps that end at `ends_s`."""
    steps = [EstimatedStep(end_s, {7: 0, 8: 1, 9: 2}, np.full(3, 20, np.float32), 1) for end_s in ends_s]
    writer.segment_ids = {7, 8, 9}
    writer.estimates = SimpleNamespace(get_completed_steps=lambda now_s: steps)


def read_segment_values(tmp_path, segment_id):
    site = Site(tmp_path / "site")
    values = site.values()[:, site.column(format_variable_name(segment_id))].tolist()
    return [None if np.isnan(value) else value for value in values]


async def test_late_report_replaces_estimate_after_a_restart(open_writer, tmp_path):
    async with open_writer(NOW_S + 900) as writer:
        set_estimates(writer, NOW_S, NOW_S + 300, NOW_S + 900)
        writer.receive_reports([Report(1, 7, NOW_S, 500), Report(2, 8, NOW_S + 900, 700)])
    assert read_segment_values(tmp_path, 7) == [50, 20, None, 20]
    assert read_segment_values(tmp_path, 8) == [20, 20, None, 70]
    assert writer.counts["estimates_stored"] == 4
    async with open_writer(NOW_S + 1800) as writer:
        writer.receive_reports([Report(3, 7, NOW_S + 300, 900)])
    assert read_segment_values(tmp_path, 7) == [50, 90, None, 20]


@pytest.mark.parametrize("document", ["intact", "missing", "damaged"])
async def test_sensors_named_by_segment_receive_no_estimates(open_writer, tmp_path, document):
    Site.create(tmp_path / "site").append([Reading(NOW_S, format_variable_name(8), 30)], NOW_S)
    async with open_writer() as writer:
        writer.segment_ids = {7, 8, 9}
        writer.receive_reports([Report(segment_id, segment_id, NOW_S, 500) for segment_id in (7, 8, 9)])
    async with open_writer() as writer:
        writer.receive_message(
            format_sensor_name(9), json.dumps({"time": NOW_S, "travel_time_s": 10}).encode()
        )
    path = tmp_path / "site" / "documents" / "report-variables.json"
    if document == "missing":
        path.unlink()
    elif document == "damaged":
        path.write_text("[")
    async with open_writer(NOW_S + 300) as writer:
        set_estimates(writer, NOW_S + 300)
        await writer.write_batch()
    assert [read_segment_values(tmp_path, i) for i in (7, 8, 9)] == [[50, 20], [40, None], [30, None]]


async def test_sensors_take_street_names_from_the_current_map_unless_imported(open_writer, tmp_path):
    def create_map(first_name):
        streets = Street(first_name), Street(ref="A 4"), Street()
        roads = [Road((index, index + 1), street=street) for index, street in enumerate(streets)]
        junctions = {index: (500 * index, 0) for index in range(4)} | {4: (500, 500), 5: (1000, 500)}
        return sketch_map(junctions, two_way=[(1, 4), (2, 5)], roads=roads)

    def create_location(*distances_m):
        return SensorLocation(*(degrees for x in distances_m for degrees in to_lon_lat((x, 0))[::-1]))

    roads = create_map("Oak St")
    segment = format_sensor_name(roads.ids.item(find_segment_between(roads, 0, 1)))
    locations = {
        "link": create_location(100, 900),
        "two-way": create_location(250),
        "unnamed": create_location(1100, 1400),
        "imported": create_location(250),
    }
    site = Site.create(tmp_path / "site")
    site.append([Reading(NOW_S, f"{name}:speed", 50) for name in (segment, *locations)])
    site.locate(locations)
    (tmp_path / "names.csv").write_text("sensor,street\nimported,Mill Bridge\n")
    import_files([tmp_path / "names.csv"], site.directory, ImportOptions())
    async with open_writer() as writer:
        for name in "Oak St", "Elm St":
            writer.ties = Ties(create_map(name))
            assert await writer.write_batch()
            expected = {segment: name, "link": f"{name} to A 4", "two-way": name, "imported": "Mill Bridge"}
            assert Site(site.directory).street_names == expected
