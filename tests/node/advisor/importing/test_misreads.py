"""Layouts that could merge series, shift times or swap values. All values are invented."""

import re
import shlex
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner
from support.site_import import read_columns

from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.export import export_csv
from roadword.node.advisor.history.key_words import ID_NOUNS, ID_WORDS, SENSOR_NAMES, SUBGROUPS
from roadword.node.advisor.importing.event_log import FIELD_NAMES
from roadword.node.advisor.importing.schema_inference import CALENDAR_NAMES
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.timestamps import TIME_NAMES

TIMES = [datetime(2024, 5, 13, 7) + timedelta(minutes=15 * index) for index in range(40)]


def format_table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def read_cells(site):
    """Return the values of each variable by formatted time."""
    times = list(map(site.grid.format, site.grid.times_s().tolist()))
    return {
        name: {time: value for time, value in zip(times, values, strict=True) if value is not None}
        for name, values in read_columns(site).items()
    }


@pytest.mark.parametrize("names", [("A1", "M6"), ("1001", "1002")])
@pytest.mark.parametrize("run_length", [1, 20])
def test_a_possible_key_is_refused_and_both_advised_options_work(tmp_path, names, run_length):
    rows = [(time, names[index // run_length % 2], 50 + index) for index, time in enumerate(TIMES)]
    (tmp_path / "in.csv").write_text(format_table("time,mst,speed", rows))

    def run_import(site, *options):
        return CliRunner().invoke(
            main, ["history", "import", str(tmp_path / "in.csv"), "--into", str(tmp_path / site), *options]
        )

    as_key, as_value = map(shlex.split, re.findall(r"pass (--\S+ [^\s.,]+)", run_import("refused").stderr))
    assert run_import("key", *as_key).exit_code == run_import("value", *as_value).exit_code == 0
    assert {name: len(cells) for name, cells in read_cells(Site(tmp_path / "key")).items()} == {
        f"{name}:speed": 20 for name in names
    }
    assert list(read_columns(Site(tmp_path / "value"))) == ["mst", "speed"]


@pytest.mark.parametrize("header", ["time,weather,speed", "time,speed,phase"])
def test_a_state_that_changes_once_is_a_label(import_texts, header):
    order = 1 if header.endswith("speed") else -1
    rows = [(time, *("ab"[index // 20], 50)[::order]) for index, time in enumerate(TIMES)]
    assert len(read_cells(import_texts(format_table(header, rows)))["speed"]) == 40


@pytest.mark.parametrize(
    ("header", "keys", "expected"),
    [
        ("sensor,direction", ["A,N", "A,S"], ["A:count N", "A:count S"]),
        ("station,lane", ["A,1", "A,2"], ["A:count lane 1", "A:count lane 2"]),
        ("site,detector", ["S1,D1", "S2,D1"], ["S1/D1:count", "S2/D1:count"]),
        ("count_point_id,region_id", ["51,1", "52,1"], ["51:count", "52:count"]),
    ],
)
def test_named_keys_separate_series_that_share_no_time(import_texts, header, keys, expected):
    rows = [(time, keys[index // 20], index) for index, time in enumerate(TIMES)]
    assert list(read_columns(import_texts(format_table(f"time,{header},count", rows)))) == expected


def test_a_constant_identifier_does_not_hide_one_that_varies(import_texts):
    rows = [(time, 7 + index // 20, 1, index) for index, time in enumerate(TIMES)]
    with pytest.raises(RoadwordError, match=r"'pole_id'.* may name separate sensors"):
        import_texts(format_table("time,pole_id,region_id,count", rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Site: A\ntime,count\n{0},1\nSite: B\ntime,count\n{1},2", "line 4 starts the rows of 'B'"),
        ("time,speed,count\n{0},50,1\ntime,count,speed\n{1},1,50", "line 3: a new header has 'count'"),
    ],
)
def test_concatenated_tables_that_differ_are_refused(import_texts, text, message):
    with pytest.raises(RoadwordError, match=message):
        import_texts(text.format(*TIMES))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("date,time,half,count\n2024-05-13,11:00,AM,1\n2024-05-13,01:00,PM,2", "13T13:00"),
        ("date,time,peak,count\n2024-05-13,08:00,AM,1\n2024-05-13,17:00,PM,2", "13T17:00"),
        ("time,offset,count\n2024-05-13 08:00,+02:00,1\n2024-05-13 09:00,+02:00,2", "13T07:00"),
        ("date,von,bis,count\n2024-05-13,08:00,08:15,1\n2024-05-13,08:15,08:30,2", "13T08:30"),
        (
            "from,to,count\n2024-05-13 08:00,2024-05-13 08:15,1\n2024-05-13 08:15,2024-05-13 08:30,2",
            "13T08:30",
        ),
        ("date,time,count\n2024-05-13,23:00,1\n2024-05-13,00:00,2", "14T00:00"),
        ("date,time,count\n2024-05-13,01:00,1\n2024-05-13,00:00,2", "13T00:00"),
        ("date,hour,count\n2024-05-13,22-23,1\n2024-05-13,23-24,2", "14T00:00"),
        ("date,time,count\n05132024,08:00,1\n5132024,09:00,2", "13T09:00"),
        ("Year,Month,Mdate,Day,Time,count\n2024,May,13,Monday,8,1\n2024,May,13,Monday,9,2", "13T09:00"),
        ("date,08:00,09:00\n2024-05-13 00:00:00+00,1,2", "13T09:00"),
        ("Time,2024-05-13,2024-05-14,2024-05-15\n08:00,1,2,3\n09:00,3,4,5", "14T08:00"),
        (f"date,{','.join(f'{hour:02}00' for hour in range(7, 19))}\n2024-05-13,1,2{',3' * 10}", "13T09:00"),
    ],
)
def test_the_time_uses_all_of_its_columns(import_texts, text, expected):
    cells = read_cells(import_texts(text, timezone="UTC"))
    assert (cells.get("count") or cells["value"])[f"2024-05-{expected}:00"] == 2


@pytest.mark.parametrize(
    "headings",
    [
        [f"{hour - 1:02}-{hour:02}" for hour in range(7, 19)],
        [f"{(hour - 1) % 12 + 1} {'AM' if hour < 12 else 'PM'}" for hour in range(7, 19)],
        [f"{hour}h" for hour in range(7, 19)],
    ],
)
def test_columns_headed_by_hours_are_times(import_texts, headings):
    site = import_texts(format_table(f"date,site,{','.join(headings)}", [("2024-05-13", "A", *range(7, 19))]))
    assert read_cells(site) == {"A": {f"2024-05-13T{hour:02}:00:00": hour for hour in range(7, 19)}}


def test_bare_hours_of_part_of_a_day_need_their_end_times(import_texts, tmp_path):
    text = format_table(f"date,site,{','.join(map(str, range(7, 19)))}", [("2024-05-13", "A", *range(12))])
    with pytest.raises(RoadwordError, match="7 to 18 look like periods"):
        import_texts(text)
    (tmp_path / "schema.toml").write_text("\n".join(f'names.{x} = "{x + 1}:00"' for x in range(7, 19)))
    assert read_cells(import_texts(text, schema=tmp_path / "schema.toml"))["A"]["2024-05-13T08:00:00"] == 0


def test_a_headerless_file_with_compact_dates_keeps_its_first_row(import_texts, tmp_path):
    (tmp_path / "schema.toml").write_text("columns = {date = 1, time = 2, sensor = 3, count = 4}")
    site = import_texts("20240513,0700,a,1\n20240513,0715,a,2", schema=tmp_path / "schema.toml")
    assert read_columns(site) == {"a:count": [1, 2]}


@pytest.mark.parametrize(
    ("clocks", "expected"),
    [
        ("01:30 02:00 02:00 02:30 02:30 03:00", [0, 1, 3, 2, 4, 5]),  # sorted by local time
        ("02:00 02:30 03:00 02:30 03:00 03:30", [0, 1, 2, 3, 4, 5]),  # labelled by the interval's end
    ],
)
def test_the_repeated_hour_keeps_every_row(import_texts, clocks, expected):
    rows = [(f"2024-10-27 {clock}", index) for index, clock in enumerate(clocks.split())]
    assert read_columns(import_texts(format_table("time,n", rows), timezone="Europe/Berlin")) == {
        "n": expected
    }


def test_duplicated_rows_do_not_move_into_the_repeated_hour(import_texts):
    rows = [(f"2024-10-27 0{hour}:00", hour) for hour in (3, 3, 4, 4)]
    site = import_texts(format_table("time,n", rows), timezone="Europe/Berlin")
    assert read_cells(site) == {"n": {"2024-10-27T03:00:00+01:00": 3, "2024-10-27T04:00:00+01:00": 4}}


def test_period_columns_of_two_quantities_are_two_variables(import_texts):
    headings = ",".join(f"{name}_{hour}" for name in ("flow", "speed") for hour in range(24))
    site = import_texts(f"date,site,{headings}\n2024-05-13,A{',5' * 48}")
    assert {v.name: v.quantity for v in site.variables} == {"A:flow": "count", "A:speed": "speed"}


def test_error_codes_in_period_counts_are_missing(import_texts):
    headings = ",".join(f"V{index:02}" for index in range(96))
    site = import_texts(f"site,date,{headings}\nA,2024-05-13,5,-1022,-1023{',5' * 93}")
    assert read_columns(site)["A:count"][:4] == [5, None, None, 5]


def test_open_ended_speed_bands_are_counts(import_texts):
    site = import_texts(
        f"time,speed_under_9,speed_9_30,speed_30_50,speed_50_70,speed_70_plus\n{TIMES[0]},1,2,3,4,5"
    )
    assert {variable.quantity for variable in site.variables} == {"count"}


@pytest.mark.parametrize("values", [(101, 102), ("x", "y")])
def test_an_export_imports_again_whatever_a_variable_is_named(import_texts, tmp_path, values):
    words = sorted({*ID_NOUNS, *ID_WORDS, *SUBGROUPS, "lat", "lon"})
    names = {*SENSOR_NAMES, *TIME_NAMES, *CALENDAR_NAMES, *words, "mst", "variable", "value"}
    names.update(*FIELD_NAMES.values())
    groups = [sorted(names), ["lat", "lon"], ["site"], ["mst"], ["count_lat", "count_lon"], ["A1"]]
    groups += [[f"{prefix} {word}"] for prefix in ("count", "rain") for word in words[values[0] == 101 :: 2]]
    for index, group in enumerate(groups):
        site = Site.create(tmp_path / f"site{index}")
        cells = [(1_715_583_600 + 300 * step, values[step // 3]) for step in range(6)]
        site.append([Reading(time_s, name, value) for name in group for time_s, value in cells])
        site.append([Reading(time_s, "speed", 50) for time_s, _ in cells])
        export_csv(site, tmp_path / "out.csv")
        copy = import_texts((tmp_path / "out.csv").read_bytes(), into=f"copy{index}")
        assert read_cells(copy).keys() == read_cells(site).keys(), group
        assert all(len(column) == 6 for column in read_cells(copy).values()), group
