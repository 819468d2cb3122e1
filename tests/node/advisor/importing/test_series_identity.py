"""Keys that span imports, and periods within an hour or a partial day. All values are invented."""

import shutil

import pytest
from support.site_import import read_columns

from roadword.node.common.errors import RoadwordError


def format_counts(heading, label, first_count, day=13, row_count=6):
    rows = (f"2024-05-{day} 0{hour}:00,A,{label},{first_count + hour}\n" for hour in range(row_count))
    return f"time,site,{heading},count\n{''.join(rows)}"


@pytest.mark.parametrize("day", [13, 14])
@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [("direction", "N", "S"), ("lane", 1, 2), ("zone_id", "z1", "z2"), ("leg", "NB", "SB")],
)
def test_a_constant_key_column_cannot_change_between_imports(import_texts, heading, first, second, day):
    expected = read_columns(import_texts(format_counts(heading, first, 10)))
    text = format_counts(heading, second, 50, day)
    with pytest.raises(RoadwordError, match=f"'{heading}' is '{second}'.*'{first}'.*--sensor-column"):
        import_texts(text)
    actual = read_columns(import_texts(text, sensor_column=("site", heading)))
    assert all(actual[name][:6] == values for name, values in expected.items())
    assert actual[f"A/{second}:count"][-6:] == list(range(50, 56))


def test_corrections_with_a_constant_key_column_replace_values(import_texts):
    import_texts(format_counts("direction", "N", 10))
    assert read_columns(import_texts(format_counts("direction", "n", 20)))["A:count"][0] == 20
    import_texts(format_counts("direction", "North", 30), duplicates="last")
    assert read_columns(import_texts(format_counts("direction", "North", 40)))["A:count"][0] == 40


def test_a_site_without_recorded_attributes_accepts_only_few_corrections(import_texts, tmp_path):
    import_texts(format_counts("direction", "N", 10))
    shutil.rmtree(tmp_path / "site" / "documents")
    with pytest.raises(RoadwordError, match="'direction' may"):
        import_texts(format_counts("direction", "S", 50))
    site = import_texts(format_counts("direction", "N", 20, row_count=2))
    assert read_columns(site)["A:count"] == [20, 21, 12, 13, 14, 15]


def test_sensor_ids_that_differ_only_in_case_are_rejected(import_texts):
    with pytest.raises(RoadwordError, match="'aB1' and 'Ab1'"):
        import_texts("time,sensor,count\n2024-05-13 08:00,aB1,1\n2024-05-13 08:05,Ab1,2")


@pytest.mark.parametrize("minutes", ["00 15 30 45", "15 30 45 60"])
@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [("hour", 22, 23), ("hour", 23, 24), ("time", "22:00", "23:00"), ("time", "22:00-23:00", "23:00-24:00")],
)
def test_minute_columns_are_one_series(import_texts, minutes, heading, first, second):
    headings = ",".join(f"count_{minute}" for minute in minutes.split())
    site = import_texts(
        f"date,{heading},site,{headings},total\n"
        f"2024-05-13,{first},A,1,2,3,4,10\n2024-05-13,{second},A,5,6,7,8,26"
    )
    assert read_columns(site) == {"A:count": list(range(1, 9))}
    assert (site.grid.start_s, site.grid.step_s) == (site.grid.parse("2024-05-13T22:15"), 900)


@pytest.mark.parametrize("epochs", [range(96, 108), range(100, 104), range(24), [96]])
def test_npmrds_epochs_are_five_minutes(import_texts, epochs):
    rows = "".join(f"110N04,05132024,{epoch},{30 + epoch}\n" for epoch in epochs)
    site = import_texts(f"TMC,DATE,EPOCH,Travel_TIME_ALL_VEHICLES\n{rows}")
    expected_s = [site.grid.parse("2024-05-13T00:05") + 300 * epoch for epoch in epochs]
    assert site.grid.times_s().tolist() == expected_s


def test_the_schema_advised_for_numbered_periods_works(import_texts, tmp_path):
    text = "sensor,date,epoch,speed\nA,2024-05-13,33,50\nA,2024-05-13,34,51"
    with pytest.raises(RoadwordError, match="period_minutes and first_period"):
        import_texts(text)
    (tmp_path / "schema.toml").write_text("period_minutes = 15\nfirst_period = 1")
    site = import_texts(text, schema=tmp_path / "schema.toml")
    assert (site.grid.start_s, site.grid.step_s) == (site.grid.parse("2024-05-13T08:15"), 900)
