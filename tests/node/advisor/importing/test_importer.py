import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.site_import import read_columns, read_files

from roadword.node.advisor.history import SensorLocation, Site
from roadword.node.advisor.history.export import export_csv
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.common.errors import RoadwordError


def create_csv(header, *rows, day="2024-03-13"):
    return f"time,{header}\n" + "".join(f"{day} {row}\n" for row in rows)


def test_a_failed_or_repeated_import_changes_nothing(import_texts):
    texts = create_csv("a", "08:00,1", "08:05,2"), "start,cause\n2024-03-13 08:00,crash\n"
    site = import_texts(*texts)
    before = read_files(site.directory)
    import_texts(*texts)
    assert not import_texts.summary.changed
    with pytest.raises(RoadwordError, match="is before start_s"):
        import_texts(create_csv("a", "08:10,3"), "start,end,cause\n2024-03-13 08:00,2024-03-13 07:00,crash\n")
    with pytest.raises(RoadwordError, match="--limit-mb"):
        import_texts(
            create_csv(",".join("abcdefghijklmnopqrstuvwxyz0123"), "08:10" + ",1" * 30, day="2194-01-01"),
            allow_gap=True,
        )
    with pytest.raises(RoadwordError, match="new site"):
        import_texts(texts[0], timezone="Europe/Paris")
    assert read_files(site.directory) == before


def test_later_imports_add_correct_and_retire(import_texts):
    import_texts(create_csv("a,b", "08:00,1,5", "08:05,2,6"))
    site = import_texts(create_csv("A,b,c", "07:55,0,,", "08:05,3,,9"), retire=("b",))
    assert read_columns(site) == {"a": [0, 1, 3], "b": [None, 5, 6], "c": [None, None, 9]}
    assert (import_texts.summary.added, import_texts.summary.corrected, site.sensors) == (2, 1, ["a", "c"])
    assert import_texts(create_csv("b", "08:10,7")).sensors == ["a", "b", "c"]


def test_zero_count_masks_speed(import_texts):
    site = import_texts(
        create_csv("a_speed,a_count,b:speed,b:truck_count,temp", "08:00,50,0,60,0,-1", "08:05,40,3,61,0,2")
    )
    actual = read_columns(site)
    assert (actual["a_speed"], actual["b:speed"], actual["temp"]) == ([None, 40], [60, 61], [-1, 2])
    averaged = import_texts(
        create_csv("speed,count", "08:01,90,0", "08:02,40,2", "08:03,50,4"), into="mean", step_s=300
    )
    assert read_columns(averaged) == {"speed": [45], "count": [2]}


def test_a_coarser_series_is_held_when_read_and_not_when_stored(import_texts):
    counts = create_csv("count", *(f"{8 + i // 2:02}:{i % 2 * 30:02},1" for i in range(13)))
    hourly = create_csv("temp,speed", "08:10,1,1", "09:10,2,2", "10:10,3,3", "13:10,4,4")
    site, nan = import_texts(counts, hourly), np.nan
    stored = [nan, 1, nan, 2, nan, 3, nan, nan, nan, nan, nan, 4, nan]
    held = [nan, 1, 1, 2, 2, 3, 3, nan, nan, nan, nan, 4, 4]
    np.testing.assert_array_equal(site.values()[:, 1:].T, [stored, stored])
    np.testing.assert_array_equal(site.get_held_values(np.arange(13), [1, 2]).T, [held, stored])
    np.testing.assert_array_equal(site.get_held_values(np.array([6, 4, 7]), [1]).T, [[3, 2, nan]])


@given(st.lists(st.integers(0, 3000), min_size=2, max_size=30, unique=True))
def test_no_step_contains_a_later_reading(tmp_path_factory, minutes):
    directory = tmp_path_factory.mktemp("irregular")
    (directory / "in.csv").write_text("time,x\n" + "".join(f"{1710000000 + m * 60},{m}\n" for m in minutes))
    import_files([directory / "in.csv"], directory / "site")
    site = Site(directory / "site")
    assert not (1710000000 + site.values()[:, 0].astype(float) * 60 > site.grid.times_s()).any()
    assert not np.isnan(site.values()[[0, -1]]).any()


def test_finer_readings_require_the_step_option(import_texts):
    import_texts(create_csv("a", "08:00,1", "09:00,2"))
    with pytest.raises(RoadwordError, match="--step 1h"):
        import_texts(create_csv("b", *(f"08:{minute:02},1" for minute in range(30))))


@pytest.mark.parametrize("direction", [1, -1])
def test_ambiguous_dst_hour_is_resolved_by_row_order(import_texts, direction):
    rows = ["00:30,1", "01:00,2", "01:30,3", "01:00,4", "01:30,5", "02:00,6"][::direction]
    site = import_texts(create_csv("a", *rows, day="2023-10-29"), timezone="europe/london")
    assert read_columns(site) == {"a": [1, 2, 3, 4, 5, 6]}
    assert (site.grid.time_of_day_s() / 3600).tolist() == [0.5, 1, 1.5, 1, 1.5, 2]
    assert site.grid.weekday().tolist() == [6] * 6


def test_rows_in_a_dst_gap_are_skipped(import_texts):
    site = import_texts(
        create_csv("a", "00:30,1", "01:00,9", "02:00,2", day="2024-03-31"), timezone="Europe/London"
    )
    assert read_columns(site) == {"a": [1, 2]}
    assert import_texts.summary.files[0].rows_skipped == {"time does not exist in Europe/London (DST gap)": 1}


def test_an_export_imports_as_the_same_history(import_texts, tmp_path):
    rows = ["00:30,0.1,=1+1", '01:00,,"a, ""b"""', "01:30,1e-7,", "01:00,3,None", "03:00,-4,None"]
    site = import_texts(create_csv("=x;y,state", *rows, day="2023-10-29"), timezone="Europe/London")
    export_csv(site, tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_text()
    assert ",'=1+1" in text
    reimported = import_texts(text, into="again")
    assert read_columns(reimported) == read_columns(site)
    export_csv(reimported, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text


def test_anonymous_series_are_named_after_their_files(import_texts):
    first, second = (create_csv("value", *(f"08:{m:02},{m + k}" for m in range(30))) for k in (0, 1))
    assert list(read_columns(import_texts(first, second))) == ["file0", "file1"]
    assert list(read_columns(import_texts(first, into="one"))) == ["value"]
    with pytest.raises(RoadwordError, match="--name"):
        import_texts(second, into="one")


def test_positions_and_adjacency_determine_neighbours(import_texts):
    positions = "sensor,lat,lon,end_lat,end_lon\na,56,10,56,10.02\nb,56,10.1,,\nc,56,10.03,,\n"
    site = import_texts(create_csv("a_speed,b_speed,c_speed,d_speed", "08:00,1,2,3,4"), positions)
    assert site.places["a"] == SensorLocation(56, 10, 56, 10.02)
    assert site.neighbours(2) == {"a": ["c", "b"], "b": ["c", "a"], "c": ["a", "b"], "d": []}
    assert import_texts("from,to\nd,b\nb,a\n").neighbours(2)["d"] == ["b", "a"]


def test_a_later_log_amends_an_event(import_texts):
    import_texts(
        create_csv("a_speed,cause", "08:00,1,fog"),
        "date,start,end,sensor,cause\n2024-03-13,23:00,01:00,A,crash\n",
    )
    site = import_texts("start,sensors,cause,intervention,outcome\n2024-03-13 23:00,A,Crash,diversion,12.5\n")
    (event,) = site.events
    assert (event.end_s - event.start_s, event.sensors) == (7200, ("a",))
    assert (event.cause, event.intervention, event.outcome) == ("crash", "diversion", 12.5)


@pytest.mark.parametrize(
    ("pattern", "zone", "step_s", "steps", "variables", "events"),
    [
        ("uk_a40/*2013*", "Europe/London", 900, 35040, 7, 0),
        ("metro_i94/*", "America/Chicago", 3600, 52551, 8, 0),
        ("dodgers/*.[de]*", "America/Los_Angeles", 300, 50400, 1, 81),
        ("nab/*.[cj]s*", None, 300, 19906, 7, 14),
        ("aarhus/[tw]*", "Europe/Copenhagen", 300, 17568, 1799, 0),
    ],
)
def test_public_data(data, tmp_path, pattern, zone, step_s, steps, variables, events):
    import_files(sorted(data.glob(f"sensors/{pattern}")), tmp_path, ImportOptions(timezone=zone))
    site = Site(tmp_path)
    actual = (site.grid.step_s, site.grid.steps, len(site.variables), len(site.events))
    assert actual == (step_s, steps, variables, events)
    if "aarhus" in pattern:
        count, time = (
            site.values()[:, site.column(f"158324:{x}")] for x in ("vehicleCount", "avgMeasuredTime")
        )
        assert np.array_equal(count > 0, time > 0)
        assert len(site.neighbours(4)["158324"]) == 4


def test_last_conflicting_row_wins(import_texts):
    assert read_columns(import_texts(create_csv("a", "08:00,1", "08:05,2", "08:10,3", "08:05,4"))) == {
        "a": [1, 4, 3]
    }
    assert any("disagree" in note for note in import_texts.summary.notes)


def test_quantity_option_overrides_inference(import_texts):
    text = create_csv("773869,Anzahl,temp", "08:00,61,4,9")
    assert (
        not any(v.congested_when for v in import_texts(text).variables)
        and "--quantity" in import_texts.summary.notes[-1]
    )
    site = import_texts(text, quantity=("speed", "anzahl=count"))
    assert [v.quantity for v in site.variables] == ["speed", "count", "other"]
    assert [v.quantity for v in import_texts(text).variables] == ["speed", "count", "other"]
    with pytest.raises(RoadwordError, match="choose from speed"):
        import_texts(text, quantity=("fast",))


@pytest.mark.parametrize(
    ("log", "minutes"),
    [
        ("Start,End,Incident,Action taken,Location,Cars\n13/03/24 08:00,13/03/24 08:45,crash,divert,A,2", 45),
        ("datetime,duration (min),cause,response,sensor\n2024-03-13 08:00,45,crash,divert,a", 45),
        ("start,end,cause,action,sensor,outcome\n2024-03-13,2024-03-14,crash,divert,a,cleared", 2 * 24 * 60),
        ("start,end,cause,action,sensor\n2024-10-27 01:50,2024-10-27 01:10,crash,divert,a", 20),
        ("start,end,cause,action,sensor\n2024-03-13 08:00,ongoing,crash,divert,a", None),
    ],
)
def test_event_log_variants(import_texts, log, minutes):
    site = import_texts(create_csv("a_speed", "08:00,1"), log, timezone="Europe/London")
    (event,) = site.events
    assert (event.cause, event.intervention, event.sensors) == ("crash", "divert", ("a",))
    assert len(site.variables) == 1
    assert (event.end_s and (event.end_s - event.start_s) / 60) == minutes
    assert bool(import_texts.summary.files[1].ignored) == ("Cars" in log or "outcome" in log)


def test_a_reused_id_overwrites_no_event(import_texts):
    march, april = (f"id,start,cause\n1,2024-{month}-13 08:00,crash\n" for month in ("03", "04"))
    import_texts(create_csv("a_speed", "08:00,1"), march)
    with pytest.raises(RoadwordError, match="already belongs to an event at 2024-03-13"):
        import_texts(april)
    assert len(import_texts(april, ignore=("id",)).events) == 2


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\na,0,1,0.4\nb,0,0,0\nc,0,0,1\n",
        "sensor,neighbours\na,b;c\n",
        "upstream,downstream\na,b\na,c\n",
    ],
)
def test_adjacency_formats(import_texts, text):
    assert import_texts(create_csv("a_speed,b_speed,c_speed", "08:00,1,2,3"), text).adjacency == (
        ("a", "b"),
        ("a", "c"),
    )


def test_a_list_of_sensors_may_have_dates_and_gaps(import_texts):
    site = import_texts(
        create_csv("a_speed", "08:00,1"),
        "sensor,lat,lon,installed\na,56,10,2019-04-01\nb,,,2020-05-01\nMax Planck St,57,9,\n",
    )
    assert site.places == {"a": SensorLocation(56, 10), "Max Planck St": SensorLocation(57, 9)}
    assert any("no position: 1, such as 'b'" in note for note in import_texts.summary.notes)


def test_last_resolves_to_the_last_traffic_reading(import_texts):
    site = import_texts(create_csv("a_speed,temp", "08:00,1,5", "08:05,2,5", "08:10,,5", "08:15,,"))
    assert site.grid.format(site.resolve_time_s(" Last")) == "2024-03-13T08:05:00"
