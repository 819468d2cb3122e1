import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import RoadType
from roadword.node.roads.position import GpsFix
from roadword.node.roads.sketch import sketch_map, to_lon_lat
from roadword.node.traffic.measurement.gps_tracker import GpsTracker

# Two streets, 100 m apart, joined every 200 m. Junction n is at n x 200 m, and a block takes 20 s.
JUNCTIONS = {n + 100 * row: (200 * n, 100 * row) for n in range(13) for row in (0, 1)}
ROADS = sketch_map(JUNCTIONS, two_way=[range(13), range(100, 113), *((n, n + 100) for n in range(13))])


def generate_points(*moves, noise_m=5, seed=0):
    """From 0 m, each move is (seconds, metres east + i metres north to end at)."""
    times_s = np.cumsum([0, *(seconds for seconds, _ in moves)])
    points = np.interp(
        np.arange(times_s[-1] + 1), times_s, np.array([0, *(end for _, end in moves)], complex)
    )
    points += np.random.default_rng(seed).normal(0, noise_m, (len(points), 2)) @ [1, 1j]
    return {second: complex(point) for second, point in enumerate(points)}


def update_tracker(tracker, points):
    return [
        traversal
        for second, point in points.items()
        for traversal in tracker.update_fix(
            second * 1000, GpsFix(*to_lon_lat((point.real, point.imag))[::-1])
        )
    ]


def get_junctions(segment):
    return ROADS.start_junction[segment], ROADS.end_junction[segment]


def measure_times_s(points):
    tracker = GpsTracker(ROADS)
    return {
        get_junctions(segment): (left_ms - entered_ms) / 1000
        for segment, entered_ms, left_ms in update_tracker(tracker, points) + tracker.flush()
    }


def expect_times_s(*starts, overrides_s=None, tolerance_s=5):
    return pytest.approx({(n, n + 1): (overrides_s or {}).get(n, 20) for n in starts}, abs=tolerance_s)


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


def test_complete_segments_are_timed_except_near_the_start(seed):
    assert measure_times_s(generate_points((130, 1300), seed=seed)) == expect_times_s(
        2, 3, 4, 5, tolerance_s=2
    )


@pytest.mark.parametrize("east_m", [785, 800, 804])
def test_control_delay_belongs_to_the_segment_before_the_intersection(east_m, seed):
    points = generate_points((east_m / 10, east_m), (25, east_m), (50, east_m + 500), seed=seed)
    assert measure_times_s(points) == expect_times_s(2, 3, 4, 5, overrides_s={3: 45})


@pytest.mark.parametrize("stop_s", [20, 60, 240])
def test_mid_block_stop_is_excluded(stop_s, seed):
    assert measure_times_s(
        generate_points((70, 700), (stop_s, 700), (60, 1300), seed=seed)
    ) == expect_times_s(2, 3, 4, 5)


def test_bus_stop_and_long_red_light_are_not_congestion(seed):
    points = generate_points((73, 730), (50, 730), (7, 795), (90, 795), (50, 1300), seed=seed)
    assert measure_times_s(points) == expect_times_s(2, 3, 4, 5, overrides_s={3: 35})


def test_slow_traffic_is_timed_in_full(seed):
    points = generate_points((60, 600), (400, 1000), (30, 1300), seed=seed)
    assert measure_times_s(points) == expect_times_s(2, 3, 4, 5, overrides_s={3: 200, 4: 200}, tolerance_s=12)


def test_stop_and_go_traffic_is_timed_in_full(seed):
    queue = [move for east_m in range(640, 1000, 40) for move in ((8, east_m), (25, east_m))]
    points = generate_points((60, 600), *queue, (8, 1000), (30, 1300), seed=seed)
    measured_s = measure_times_s(points)
    assert measured_s[3, 4] + measured_s[4, 5] == pytest.approx(305, abs=10)


def test_stop_and_go_waves_on_a_highway_are_timed_in_full(seed):
    junctions = {1: (0, 0), 2: (500, 0), 3: (1500, 0), 4: (2500, 0)}
    tracker = GpsTracker(sketch_map(junctions, roads=[Road((1, 2, 3, 4), road_type=RoadType.MOTORWAY)]))
    waves = [move for east_m in range(700, 1500, 200) for move in ((25, east_m), (40, east_m))]
    [(_, entered_ms, left_ms)] = update_tracker(
        tracker, generate_points((50, 500), *waves, (25, 1500), (20, 1700), seed=seed)
    )
    assert (left_ms - entered_ms) / 1000 == pytest.approx(285, abs=3)


def test_isolated_highway_stops_are_excluded_even_at_an_intersection(seed):
    junctions = {1: (0, 0), 2: (500, 0), 3: (900, 0), 4: (1500, 0), 5: (2500, 0)}
    roads = sketch_map(junctions, roads=[Road((1, 2)), Road((2, 3, 4, 5), road_type=RoadType.MOTORWAY)])
    stops = ((40, 400), (30, 400), (10, 490), (25, 490), (15, 800), (40, 800), (35, 1495), (30, 1495))
    tracker, longest_ms = GpsTracker(roads), 0
    for second, point in generate_points(*stops, (40, 2300), seed=seed).items():
        for segment, entered_ms, left_ms in update_tracker(tracker, {second: point}):
            longest_ms = max(longest_ms, (left_ms - entered_ms) * roads.is_highway[segment])
        if (progress := tracker.get_progress()) and roads.is_highway[progress.segment]:
            assert progress.elapsed_ms / 1000 < progress.offset_m / 20 + 12
    assert 15_000 < longest_ms < 60_000


def test_off_road_stop_is_excluded(seed):
    points = generate_points((68, 680), (10, 700 - 25j), (200, 700 - 25j), (10, 730), (57, 1300), seed=seed)
    assert max(measure_times_s(points).values()) < 40


def test_parking_starts_a_new_private_drive(seed):
    points = generate_points((110, 1100), (900, 1100), (80, 1900), seed=seed)
    assert measure_times_s(points).keys() - {(7, 8)} == {(2, 3), (3, 4), (4, 5), (8, 9)}


def test_segments_without_fixes_are_not_timed(seed):
    points = {s: point for s, point in generate_points((170, 1700), seed=seed).items() if not 70 < s < 130}
    assert measure_times_s(points) == expect_times_s(2, 7)


def test_u_turn_times_only_complete_segments(seed):
    measured_s = measure_times_s(generate_points((90, 900), (10, 900), (60, 300), seed=seed))
    assert measured_s == pytest.approx({(2, 3): 20, (3, 4): 20, (4, 3): 20, (3, 2): 20}, abs=3)


@pytest.mark.parametrize("jump", [100j, 5000j, 150])
@pytest.mark.parametrize("seconds", [1, 6])
def test_position_jump_is_ignored(jump, seconds):
    points = {s: point + jump * (78 <= s < 78 + seconds) for s, point in generate_points((130, 1300)).items()}
    assert measure_times_s(points) == expect_times_s(2, 3, 4, 5)


def test_off_the_map_there_is_no_position_or_traversal(seed):
    moves = (70, 700), (30, 700 - 300j), (60, 1300 - 300j)
    tracker = GpsTracker(ROADS)
    update_tracker(tracker, generate_points(*moves, seed=seed))
    assert tracker.get_position() is None
    assert measure_times_s(generate_points(*moves, (30, 1300), (40, 1700), seed=seed)) == expect_times_s(2, 7)


def test_outlier_first_fix_does_not_disclose_the_start():
    points = generate_points((130, 1300))
    points[0] = 9000j
    assert measure_times_s(points) == expect_times_s(2, 3, 4, 5)


def test_progress_includes_slow_traffic_but_not_stops_or_the_start(seed):
    def create_tracker(*moves):
        tracker = GpsTracker(ROADS)
        update_tracker(tracker, generate_points(*moves, seed=seed))
        return tracker

    assert create_tracker((25, 250)).get_progress() is None
    tracker = create_tracker((60, 600), (120, 720))
    segment, elapsed_ms, offset_m, _ = tracker.get_progress()
    assert get_junctions(segment) == get_junctions(tracker.get_position().segment) == (3, 4)
    assert elapsed_ms > 20_000 and offset_m / elapsed_ms * 1000 == pytest.approx(1, abs=0.35)
    assert create_tracker((70, 700), (200, 700)).get_progress().elapsed_ms < 15_000


@given(
    st.lists(
        st.tuples(st.integers(1, 200), st.integers(0, 2400), st.sampled_from([0, 0, 40, 100, 900])),
        min_size=1,
        max_size=8,
    )
)
def test_any_motion_gives_ordered_traversals(moves):
    tracker, traversals = GpsTracker(ROADS), []
    for second, point in generate_points(*((seconds, complex(x, y)) for seconds, x, y in moves)).items():
        traversals += update_tracker(tracker, {second: point})
        progress, position = tracker.get_progress(), tracker.get_position()
        assert progress is None or progress.elapsed_ms >= 0
        assert position is None or 0 <= position.offset_m <= ROADS.length_m[position.segment]
    traversals += tracker.flush()
    assert all(entered_ms < left_ms for _, entered_ms, left_ms in traversals)
    assert [t.left_ms for t in traversals] == sorted(t.left_ms for t in traversals)


def test_memory_is_bounded_on_a_long_drive():
    def measure_size(lap_count):
        tracker = GpsTracker(ROADS)
        assert update_tracker(
            tracker, generate_points(*[(240, 2400), (10, 2400 + 100j), (240, 100j), (40, 0)] * lap_count)
        )
        shared = {id(ROADS), id(get_geometry(ROADS))}
        pickler = pickle.Pickler(buffer := io.BytesIO())
        pickler.persistent_id = lambda value: 0 if id(value) in shared else None
        pickler.dump(tracker)
        return buffer.tell()

    assert measure_size(30) < 2 * measure_size(2)
