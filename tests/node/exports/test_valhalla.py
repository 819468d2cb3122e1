import json
from base64 import b64decode
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy.fft import idct
from support.osm import build_osm_map, format_node, format_way
from support.routers import BYPASS_OSM, EAST, MIDDLE, WEST, ValhallaRouter
from support.stored_times import store_measurements, write_times_file
from support.vehicle_fixture import ROADS

from roadword.harness.valhalla_tiles import pack_tiles, run_program
from roadword.node.common.errors import RoadwordError
from roadword.node.exports.valhalla.edge_matching import match_edges
from roadword.node.exports.valhalla.historical_traffic import BUCKET_COUNT, WeekEncoder
from roadword.node.exports.valhalla.live_traffic import FIRST_BREAKPOINT
from roadword.node.exports.valhalla.tile_set import list_tiles
from roadword.node.roads.sketch import find_segment_between

DIRECT_M, DETOUR_M = pytest.approx(2602, abs=10), pytest.approx(3656, abs=10)


def test_a_jam_changes_the_route_and_the_time_of_a_running_valhalla_until_the_next_export(
    bypass, tiles, router
):
    eastbound, westbound = router.find_trip(WEST, EAST), router.find_trip(EAST, WEST)
    assert eastbound.distance_m == DIRECT_M
    counts = bypass.export("valhalla", {bypass.jam: 216}, tiles / "traffic.tar")  # 20 km/h
    assert (counts["segments"], counts["unmatched_segments"]) == (1, 0)
    detour = router.find_trip(WEST, EAST)
    assert detour.distance_m == DETOUR_M and detour.duration_s > eastbound.duration_s + 30
    assert router.find_trip(EAST, WEST)[:2] == westbound[:2]
    assert router.find_trip(WEST, MIDDLE).duration_s == pytest.approx(18 + 216 * 11 / 12, rel=0.05)
    bypass.export("valhalla", {}, tiles / "traffic.tar")
    assert router.find_trip(WEST, EAST)[:2] == eastbound[:2]


def test_an_extreme_time_does_not_close_the_edge(bypass, tiles, router):
    bypass.export("valhalla", {bypass.jam: 1e12}, tiles / "traffic.tar")
    trip = router.find_trip(WEST, MIDDLE)
    assert trip.points[-1].tolist() == pytest.approx(MIDDLE, abs=1e-4)


def test_a_shortcut_gets_the_mean_speed_of_its_segments(bypass, tiles):
    match, roads = match_edges(bypass.roads, tiles / "valhalla_tiles"), bypass.roads
    is_selected = np.arange(len(roads)) == bypass.jam
    paces_s_m = match.compute_paces_s_m(np.full((len(roads), 1), 216.0), is_selected)
    speeds_kmh = np.vstack(
        [tile.compute_speeds_kmh(paces_s_m, is_selected)[1] for tile in match.tiles.values()]
    )
    # The shortcut from 2 to 7 has the jam's 1,202 m, and 800 m at 60 km/h.
    assert speeds_kmh.min() == pytest.approx(20, rel=0.01)
    assert speeds_kmh.max() == pytest.approx(3.6 * 2002 / (216 + 48), rel=0.03)


def test_closures_and_speeds_of_other_programs_are_kept(bypass, tiles):
    path, match = tiles / "traffic.tar", match_edges(bypass.roads, tiles / "valhalla_tiles")
    tile_id, tile = next(iter(match.tiles.items()))
    records = np.memmap(path, "<i8", "r+", list_tiles(path)[tile_id].offset + 32, tile.edge_count)
    closed, other = tile.edges[:2]
    records[[closed, other]] = expected = [FIRST_BREAKPOINT, FIRST_BREAKPOINT | 9 << 7 | 9]
    bypass.export("valhalla", {}, path)
    assert records[[closed, other]].tolist() == expected
    bypass.export("valhalla", {}, path, "--all")
    assert records[closed] == FIRST_BREAKPOINT and np.count_nonzero(records) == len(tile.edges)


def test_a_missing_traffic_file_is_created_and_works_with_a_tile_directory(bypass, tiles):
    (tiles / "traffic.tar").unlink()
    (tiles / "valhalla_tiles.tar").unlink()
    bypass.export("valhalla", {bypass.jam: 216}, tiles / "traffic.tar")
    assert ValhallaRouter(tiles / "valhalla.json").find_trip(WEST, EAST).distance_m == DETOUR_M


def test_a_configuration_with_a_containers_paths_is_read_on_the_host(bypass, tiles):
    (tiles / "valhalla.json").write_text(
        json.dumps({"mjolnir": {"tile_extract": "/absent/valhalla_tiles.tar"}})
    )
    assert bypass.export("valhalla", {bypass.jam: 216}, tiles / "traffic.tar")["segments"] == 1


def test_segments_that_valhalla_lacks_are_counted(tiles):
    new_road = format_node(40, 3200, 300) + format_way(9, (8, 40), oneway="yes")
    roads = build_osm_map(BYPASS_OSM.removeprefix('<osm version="0.6">').removesuffix("</osm>"), new_road)
    is_matched = match_edges(roads, tiles / "valhalla_tiles.tar").is_matched
    assert np.flatnonzero(~is_matched).tolist() == [find_segment_between(roads, 8, 40)]
    with pytest.raises(RoadwordError, match="no edge lies on a road of the map"):
        match_edges(ROADS, tiles / "valhalla_tiles.tar")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("valhalla_tiles.tar", "not a traffic file for these tiles"),
        ("valhalla.json", "not an uncompressed tar file"),
        ("valhalla_tiles", "a directory"),
        ("../traffic.tar", "no Valhalla tiles are beside"),
    ],
)
def test_a_wrong_output_is_rejected_and_not_modified(bypass, tiles, tmp_path, output, message):
    source = write_times_file(tmp_path / "times.csv", bypass.roads, {bypass.jam: 216})
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert message in bypass.get_error("valhalla", source, tiles / output)
    assert contents == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_damaged_tile_gives_an_error_or_a_match_and_no_other_exception(bypass, tiles):
    path = next((tiles / "valhalla_tiles/0").rglob("*.gph"))
    data, generator, error_count = np.fromfile(path, np.uint8), np.random.default_rng(1), 0
    for _ in range(60):
        damaged = data[: generator.integers(len(data) * 3)].copy()
        damaged[generator.integers(len(damaged), size=20)] = generator.integers(256, size=20)
        damaged.tofile(path)
        try:
            match_edges(bypass.roads, tiles / "valhalla_tiles")
        except RoadwordError:
            error_count += 1
    assert error_count > 5


def test_a_typical_peak_changes_the_route_at_its_local_time_on_weekdays_only(bypass, tiles, tmp_path):
    roads, monday_s = bypass.roads, int(datetime(2027, 1, 11, tzinfo=UTC).timestamp())
    learned = [  # the peak is from 07:00 to 09:00 in Germany, which is an hour ahead of UTC
        (monday_s + 86_400 * day + 60 * minute, segment, roads.free_flow_s[segment] * factor)
        for day in (0, 5)
        for minute in range(240, 600, 3)
        for segment, factor in ((bypass.jam, 3 if day == 0 and 360 <= minute < 480 else 1), (0, 1), (1, 1))
    ]
    office = store_measurements(tmp_path / "office", roads, learned)
    assert bypass.export("valhalla", office, tiles / "typical", "--typical", "--at", "2027-01-17")["records"]
    run_program("valhalla_add_predicted_traffic", tiles / "valhalla.json", tiles / "typical")
    pack_tiles(tiles / "valhalla.json")
    router = ValhallaRouter(tiles / "valhalla.json")
    for departure, expected_m in (
        ("2030-01-08T06:15", DIRECT_M),
        ("2030-01-08T07:45", DETOUR_M),
        ("2030-01-11T08:30", DETOUR_M),
        ("2030-01-08T09:45", DIRECT_M),
        ("2030-01-12T08:00", DIRECT_M),
        ("2030-01-13T08:00", DIRECT_M),
    ):
        assert router.find_trip(WEST, EAST, {"type": 1, "value": departure}).distance_m == expected_m, (
            departure
        )


def test_a_tables_time_holds_for_the_whole_week(bypass, tiles):
    bypass.export("valhalla", {bypass.jam: 216}, tiles / "typical", "--typical")
    rows = [line.split(",") for path in tiles.glob("typical/**/*.csv") for line in path.read_text().split()]
    _, night_kmh, day_kmh, week = min(rows, key=lambda row: int(row[1]))
    decoded_kmh = idct(np.frombuffer(b64decode(week), ">i2"), n=BUCKET_COUNT, norm="ortho")
    assert night_kmh == day_kmh == "20" and decoded_kmh == pytest.approx(20, abs=0.1)


def test_the_encoded_week_stays_positive_at_sharp_changes():
    generator = np.random.default_rng(1)
    speeds_kmh = np.where(generator.random((50, 96)) < generator.random((50, 1)), 2.0, 120.0)
    encoder = WeekEncoder([sample % 48 + 48 * (not 48 <= sample < 288) for sample in range(336)])
    decoded_kmh = idct(np.rint(encoder.compute_coefficients(speeds_kmh)), n=BUCKET_COUNT, norm="ortho")
    assert decoded_kmh.min() > 0.5
