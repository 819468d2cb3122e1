import numpy as np
import pytest
from support.stored_times import store_measurements, write_times_file
from support.vehicle_fixture import JUNCTIONS, ROADS

from roadword.node.common.errors import RoadwordError
from roadword.node.exports.times_source import read_times
from roadword.node.roads.sketch import sketch_map

FIRST_ID, SECOND_ID = ROADS.ids.tolist()[:2]
FIRST, SECOND = f"{FIRST_ID:016x}", f"{SECOND_ID:016x}"
HEADER = "segment_id,travel_time_s\n"
MONDAY_8_S = 1_799_654_400  # 2027-01-11T08:00Z


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}{FIRST},61.5\n{SECOND},7\n",
        f"{HEADER}{FIRST_ID},61.5\n{SECOND_ID},7\nTotal,68.5\n",
        f"{FIRST},61.5\n{SECOND},7\n",
        f"{FIRST_ID},61.5\n{SECOND_ID},7\n",
        f"\ufeffMonday\r\n\r\nTravel time (s);Segment ID\r\n61,5;{FIRST.upper()}\r\n;\r\n7;0x{SECOND}\r\n",
        f"{HEADER}{FIRST},61.5\n{SECOND},7\n{FIRST},61.5\n{ROADS.ids[2]:016x},\n",
    ],
)
def test_a_table_sets_the_listed_segments_and_leaves_the_others_at_free_flow(tmp_path, text):
    (path := tmp_path / "times.csv").write_text(text)
    times = read_times(path, ROADS)
    assert times.times_s.tolist() == [61.5, 7, *ROADS.free_flow_s[2:]]
    assert np.flatnonzero(times.is_measured).tolist() == [0, 1] and times.unknown_count == 0


def test_ids_that_are_not_on_the_map_are_counted(tmp_path):
    (path := tmp_path / "times.csv").write_text(f"{HEADER}{FIRST},9\n00000000000000ab,5\n")
    assert read_times(path, ROADS).unknown_count == 1


def test_a_table_without_rows_gives_free_flow(tmp_path):
    times = read_times(write_times_file(tmp_path / "times.csv", ROADS, {}), ROADS)
    assert (times.times_s == ROADS.free_flow_s).all() and not times.is_measured.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}{FIRST},0\n", "line 2: travel_time_s must be positive"),
        (f"{HEADER}{FIRST},5\n{SECOND},inf\n", "line 3: travel_time_s must be positive and finite"),
        (f"{HEADER}{FIRST},slow\n", "line 2: 'slow' .* format; write seconds like"),
        (f"{HEADER}{FIRST},5 min\n", "must be in seconds"),
        (f"segment_id,travel time (min)\n{FIRST},5\n", "must be in seconds"),
        (f"{HEADER}{FIRST},5\n{FIRST},6\n", "line 2: .* different travel time"),
        (f"{HEADER}1.23457E+19,5\n", "rounded by a spreadsheet"),
        (f"{HEADER}Main Street,5\n", "not a segment id"),
        (f"{HEADER}00000000000000ab,5\n", "none of its 1 segment ids is on the map"),
        (f"segment_id,speed\n{FIRST},5\n", "expected the columns"),
    ],
)
def test_an_invalid_table_is_rejected_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "times.csv").write_text(text)
    with pytest.raises(RoadwordError, match=message):
        read_times(path, ROADS)


@pytest.mark.parametrize("name", ["", "roadword.toml", "state", "state/node.sqlite"])
def test_a_jam_is_in_a_nodes_live_times_until_it_expires(tmp_path, name):
    free_flow_s = ROADS.free_flow_s[0]
    source = store_measurements(tmp_path, ROADS, reported=[(MONDAY_8_S, 0, 8 * free_flow_s)]) / name
    live = read_times(source, ROADS, MONDAY_8_S + 10)
    assert live.is_measured[0] and live.times_s[0] > 5 * free_flow_s
    for times in (
        read_times(source, ROADS, MONDAY_8_S + 10, typical=True),
        read_times(source, ROADS, MONDAY_8_S + 86_400),
        read_times(source, ROADS, MONDAY_8_S - 3600),
    ):
        assert times.times_s[0] == pytest.approx(free_flow_s) and not times.is_measured.any()


def test_typical_times_depend_on_the_time_of_day_and_count_segments_of_another_map(tmp_path):
    learned = [
        (MONDAY_8_S + 3600 * hours + 60 * minute, segment, ROADS.free_flow_s[segment] * factor)
        for hours, slowdown in ((0, 2), (6, 1))
        for minute in range(30)
        for segment, factor in enumerate((slowdown, 1, 1))
    ]
    store_measurements(tmp_path, ROADS, learned)
    peak, afternoon = (read_times(tmp_path, ROADS, MONDAY_8_S + 3600 * h + 900, True) for h in (24, 30))
    assert np.flatnonzero(peak.is_measured).tolist() == [0, 1, 2]
    assert peak.times_s[0] > 1.5 * afternoon.times_s[0]
    assert read_times(tmp_path, sketch_map(JUNCTIONS, one_way=[(20, 10)]), MONDAY_8_S).unknown_count == 3


def test_a_directory_without_travel_times_is_rejected_and_not_modified(tmp_path):
    with pytest.raises(RoadwordError, match="not a node's or an office's directory"):
        read_times(tmp_path, ROADS)
    (tmp_path / "roadword.toml").touch()
    with pytest.raises(RoadwordError, match="no travel times are stored yet"):
        read_times(tmp_path, ROADS)
    (tmp_path / "state").mkdir()
    (database := tmp_path / "state/node.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(RoadwordError, match="cannot read the database"):
        read_times(tmp_path, ROADS)
    assert list(database.parent.iterdir()) == [database]


def test_an_error_names_no_option_of_another_command(tmp_path):
    (path := tmp_path / "times.csv").write_bytes(b"\0\1\2" * 100)
    with pytest.raises(RoadwordError, match=r"a workbook; save the table as CSV in UTF-8$"):
        read_times(path, ROADS)
