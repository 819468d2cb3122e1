import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from support.site_import import read_columns

from roadword.node.advisor.history import Event, Reading, SensorLocation, Site, Variable
from roadword.node.common.errors import RoadwordError

START_S = 1_710_316_800
VERSION_1_SITE = Path(__file__).with_name("site_v1")
WRITER_SCRIPT = f"""
import itertools, sys
from roadword.node.advisor.history import Reading, Site, Variable
site = Site(sys.argv[1])
for step in itertools.islice(itertools.count(), 3000):
    site.append([Reading({START_S} + step * 300, name, step) for name in ("live", f"new{{step // 2}}")])
    print(step, flush=True)
"""


def test_append_writes_in_place(tmp_path):
    site = Site.create(tmp_path)
    site.append([Reading(START_S - 10, "a:speed", 50), Reading(START_S - 20, "a:speed", 40)])
    generation, reader = site.generation, Site(tmp_path)
    later = [("a:speed", 50), ("a:count", 0), ("sky", "Rain")]
    assert site.append(Reading(START_S + 301, *reading) for reading in later) == 3
    assert reader.refresh()
    assert read_columns(reader) == {
        "a:speed": [50, None, None],
        "a:count": [None, None, 0],
        "sky": [None, None, "Rain"],
    }
    assert (site.generation, len(site.values(until_s=START_S + 599))) == (generation, 2)


def test_invalid_readings_are_skipped(tmp_path):
    site = Site.create(tmp_path)
    site.append([Reading(START_S, "speed", 50)])
    invalid = [
        (START_S + 999, "speed", 1),
        (START_S - 300, "speed", 1),
        (float("nan"), "speed", 1),
        (START_S, "", 1),
    ]
    invalid += [(START_S, "speed", value) for value in (float("nan"), 1e99, -1, "fast")]
    assert site.append([Reading(*reading) for reading in invalid], now_s=START_S) == 0
    assert read_columns(site) == {"speed": [50]}


def test_oldest_steps_are_evicted_at_the_size_limit(tmp_path):
    site = Site.create(tmp_path, limit_mb=0.001)
    for step in range(80):
        site.append([Reading(START_S + step * 300, "x", step)])
    assert sum(path.stat().st_size for path in tmp_path.glob("values*")) <= 1048
    assert site.grid.steps > 40
    assert site.values()[:, 0].tolist() == ((site.grid.times_s() - START_S) // 300).tolist()
    with pytest.raises(RoadwordError, match="check the clock"):
        site.append([Reading(START_S + 10**6, "x", 1)])


def test_concurrent_appends_survive_a_killed_writer(import_texts):
    site = import_texts("time,old\n2024-03-13 08:00,1\n2024-03-13 08:05,2\n")
    with subprocess.Popen(
        [sys.executable, "-c", WRITER_SCRIPT, site.directory], stdout=subprocess.PIPE
    ) as writer:
        try:
            for step in range(30):
                assert int(writer.stdout.readline()) == step
                if step % 6 == 0:
                    import_texts(f"time,old\n2024-03-13 08:00,{step}\n")
                site.refresh()
        finally:
            writer.kill()
        step_count = 30 + len(writer.stdout.readlines())
    site.append([Reading(site.grid.end_s + 600, "old", 5)])
    assert site.values()[:step_count, site.column("live")].tolist() == list(range(step_count))
    assert site.values()[0, 0] == 24
    assert np.isnan(site.values()[-2]).all()


def test_events_locations_and_documents_persist(tmp_path):
    site = Site.create(tmp_path)
    site.locate({"a": SensorLocation(56, 10)})
    event = site.record(Event(np.int64(START_S), cause="crash", sensors=("a",)))
    Site(tmp_path).record(replace(event, intervention="diversion"))
    site.save_document("tuned", {"k": 5})
    assert site.events == [replace(event, intervention="diversion")]
    assert (Site(tmp_path).document("tuned"), site.document("other")) == ({"k": 5}, None)
    for invalid in (
        Event(START_S, START_S - 1),
        Event(START_S, sensors=("b",)),
        Event(START_S, outcome=np.nan),
    ):
        with pytest.raises(RoadwordError):
            site.record(invalid)
    with pytest.raises(RoadwordError, match="invalid document name"):
        site.save_document("../site", {})


def test_version_1_opens():
    site = Site(VERSION_1_SITE)
    assert read_columns(site) == {"a_speed": [50, None], "sky": ["Rain", "Fog"]}
    assert site.grid.format(site.grid.start_s) == "2024-03-13T08:00:00+01:00"
    assert (site.events[0].cause, site.places["a"]) == ("crash", SensorLocation(56, 10))


def test_a_newer_or_damaged_site_is_rejected_and_unchanged(import_texts, tmp_path):
    manifest = shutil.copytree(VERSION_1_SITE, tmp_path / "site") / "site.json"
    (tmp_path / "site/values-1.f32").write_bytes(b"")
    with pytest.raises(RoadwordError, match="damaged"):
        Site(tmp_path / "site")
    manifest.write_text('{"version": 3}')
    with pytest.raises(RoadwordError, match="newer"):
        import_texts("time,a\n2024-03-13 08:00,1\n")
    assert manifest.read_text() == '{"version": 3}'


def test_a_coarser_series_is_held_but_not_stored_on_append(tmp_path):
    site = Site.create(tmp_path)
    site.append([Reading(START_S, Variable("temp", hold_steps=3), 4)])
    for step in range(1, 7):
        assert site.append([Reading(START_S + step * 300, "count", step)]) == 1
    site.append([Reading(START_S + 1500, "temp", 6)])
    assert read_columns(site)["temp"] == [4, None, None, None, None, 6, None]
    assert np.nan_to_num(site.get_held_values(np.arange(7), [0])).ravel().tolist() == [4, 4, 4, 0, 0, 6, 6]
