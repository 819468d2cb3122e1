import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from roadword.harness.measured.reader import read_measured_times
from roadword.node.advisor.importing.importer import import_files
from roadword.node.common.errors import RoadwordError

START_MS = 1_709_535_600_000  # 2024-03-04T07:00:00Z
CLEAN = "time,{a},{b}\n2024-03-04T07:00:00Z,10.125,\n2024-03-04T07:05:00Z,,20\n2024-03-04T07:10:00Z,30,40\n"


def write_csv(directory, town, text):
    a, b = (f"{segment_id:016x}" for segment_id in town.ids[:2].tolist())
    (directory / "times.csv").write_text(text.format(a=a, b=b, A=a.upper(), B=b.upper()))
    return directory / "times.csv"


def assert_equals_clean_file(path, town):
    times = read_measured_times(path, town)
    actual_s = np.array([times.get_times_s(START_MS + offset_s * 1000) for offset_s in (299, 300, 9000)])
    np.testing.assert_allclose(actual_s[:, :2], [[10.125, town.free_flow_s[1]], [10.125, 20], [30, 40]], 1e-6)
    assert (actual_s[:, 2:] == town.free_flow_s[2:]).all()
    assert times.end_ms == START_MS + 900_000


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("{a},{b}", "{A},{B}"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("Z", "").replace("T0", " 0").replace(",30,", ",30 s,"),
        CLEAN.replace("T07", "T08").replace("Z", "+01:00"),
        "time,{b},note,{a}\n2024-03-04 07:10,40,x,\n2024-03-04 07:00,,y,10.125\n2024-03-04 07:05,20,z,\n"
        "2024-03-04 07:10,40,x,30\n",
    ],
)
def test_csv_variants_give_the_same_times(tmp_path, town, text):
    assert_equals_clean_file(write_csv(tmp_path, town, text), town)


def test_parquet_gives_the_same_times(tmp_path, town):
    path = tmp_path / "times.parquet"
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(write_csv(tmp_path, town, CLEAN)), path)
    assert_equals_clean_file(path, town)


@pytest.mark.parametrize("header", ["{a},{b}", "{a}:travel_time_s,{b}:travel_time_s"])
def test_site_gives_the_same_times(tmp_path, town, header):
    import_files([write_csv(tmp_path, town, CLEAN.replace("{a},{b}", header))], tmp_path / "site")
    assert_equals_clean_file(tmp_path / "site", town)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{a},{b}", "north,south", "no column matches a segment"),
        ("{b}", "{A}", "more than one column"),
        (",30,", ",0,", "at 2024-03-04T07:10:00Z: a travel time must be positive"),
        (",30,", ",-3,", "got -3"),
        (",30,", ",slow,", "line 4: 'slow' in .* is not a number; expected seconds"),
        (",30,", ",5 min,", "'5 min' in .* is not a number"),
        (",30,", ",inf,", "'inf' in .* is not a number"),
        ("07:10", "07:00", "two different values at 2024-03-04T07:00:00Z"),
        ("2024-03-04T07:10:00Z", "later", "'later' is not a date and time"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, town, old, new, message):
    with pytest.raises(RoadwordError, match=message):
        read_measured_times(write_csv(tmp_path, town, CLEAN.replace(old, new)), town)
