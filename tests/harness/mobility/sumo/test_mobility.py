import json
from contextlib import closing
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("libsumo")
from roadword.harness.cli.simulate import simulate
from roadword.harness.experiments.process_pool import run_jobs
from roadword.harness.job import Job
from roadword.harness.mobility.sumo.convert import find_signalled_junctions
from roadword.harness.mobility.sumo.mobility import SumoMobility
from roadword.harness.mobility.sumo.network import open_network
from roadword.harness.mobility.sumo.prepare import prepare_sumo
from roadword.harness.scenario import Accident, Scenario, SumoSettings
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.sources import open_map
from roadword.node.traffic.measurement.exact_position_tracker import ExactPositionTracker

ACCIDENT = Accident(highway_share=1.0)


FLOW = '<flow id="f" begin="0" end="120" period="10" from="{west}" to="{east}"/>'


def prepare_config(config, **keys):
    scenario = prepare_sumo(Scenario(minutes=2, sumo=SumoSettings(config, equipped_share=1.0), **keys))
    return Router(open_map(scenario.map)), scenario


def run_to_completion(router, scenario):
    with closing(SumoMobility(router, scenario, 1)) as mobility:
        now_ms = 0
        while mobility.remaining_trip_count:
            mobility.advance(now_ms)
            now_ms += 1000
    return mobility


def test_converted_map_has_the_same_turns_and_signals_at_main_crossings(small_router):
    roads = open_map(Path(__file__).parents[3] / "node/roads/samples/village.osm")
    for road_map in roads, small_router.roads:
        network = open_network(road_map, None, True)
        turns = {(a, b) for a in range(len(road_map)) for b in road_map.get_successors(a).tolist()}
        edges = network.net.edges
        connections = {
            (network.segment_indexes[a], b) for name, b in network.starts.items() for a in edges[name].entries
        }
        assert connections == turns
    assert find_signalled_junctions(small_router.roads) == {5}


def test_measured_traversals_agree_with_true_times(small_router):
    roads, scenario = small_router.roads, Scenario(vehicles=8, minutes=30, mobility="sumo", accident=ACCIDENT)
    trackers = [ExactPositionTracker(roads) for _ in range(8)]
    measured_s, true_s, entries_ms = [[] for _ in range(len(roads))], [], set()
    with closing(SumoMobility(small_router, scenario, 1)) as mobility:
        for now_ms in range(0, 3_600_000, 1000):
            for index, request in mobility.advance(now_ms).items():
                for time_ms, position in request.positions:
                    entries_ms.add(time_ms % 1000)
                    if traversal := trackers[index].update_position(time_ms, position):
                        measured_s[traversal.segment].append(
                            (traversal.left_ms - traversal.entered_ms) / 1000
                        )
            true_s.append(mobility.get_true_times_s(now_ms))
        for index, position_m in enumerate(mobility.get_positions_m(now_ms)):
            position = mobility.get_position(index, now_ms)
            segment, offset_m = position.segment, position.offset_m
            start_m, end_m = roads.project(roads.get_shape(segment))
            expected_m = start_m + (end_m - start_m) * offset_m / roads.length_m[segment]
            assert np.linalg.norm(position_m - expected_m) < 60
    true_s, motorway = np.mean(true_s, axis=0), find_segment_between(roads, 2, 3)
    busy = [segment for segment, times_s in enumerate(measured_s) if len(times_s) >= 20]
    assert motorway in busy
    assert len(busy) >= 10
    assert [fmean(measured_s[segment]) for segment in busy] == pytest.approx(true_s[busy], rel=0.2)
    assert 8 < true_s[motorway] / roads.free_flow_s[motorway] < 12
    signalled, unsignalled = find_segment_between(roads, 2, 5), find_segment_between(roads, 5, 2)
    assert true_s[signalled] > true_s[unsignalled] + 5
    assert len(entries_ms) > 100  # not rounded to steps


def test_informed_policies_shorten_trips(write_config):
    router, scenario = prepare_config(write_config(FLOW), accident=ACCIDENT)
    none, oracle, device = (
        run_job(router, Job(scenario, name, 1, playback=True)) for name in ("none", "oracle", "sumo-device")
    )
    assert none.counts["trips"] == oracle.counts["trips"] == device.counts["trips"] == 12
    for run in none, device:
        _, _, _, _, _, times_s, _, destinations, _, _ = zip(*run.tables["trips"], strict=True)
        assert sum(times_s) / 12 == pytest.approx(run.metrics["trip_s"]) and all(destinations)
    assert none.metrics["trip_s"] > 1.5 * max(oracle.metrics["trip_s"], device.metrics["trip_s"])
    assert none.metrics["regret_s"] > oracle.metrics["regret_s"] == 0
    for frame in none.playback[:10]:  # most cars have not departed, and must be excluded
        on_road = frame.positions_m[:, 0] < 100_000
        assert frame.awareness_by_segment.mean() == pytest.approx(frame.awareness_by_node[on_road].mean())
        assert not frame.is_in_congestion[~on_road].any()


def test_simulate_command_runs_any_map_under_sumo(small_router, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_map(small_router.roads, Path("town.map"))
    arguments = (
        "--mobility sumo --map town.map --policy sumo-device --vehicles 2 --minutes 1 --seeds 1 --json"
    )
    [run] = json.loads(CliRunner().invoke(simulate, arguments).stdout)["runs"]
    assert (run["counts"]["trips"], run["counts"]["not_inserted"]) == (2, 0)


def test_result_is_independent_of_the_worker_process(small_router):
    scenario = Scenario(
        vehicles=6, minutes=3, mobility="sumo", accident=ACCIDENT, sumo=SumoSettings(background=10)
    )
    jobs = [Job(scenario, "paper", seed) for seed in (1, 2, 1)]
    serial, parallel = (
        [run.metrics for run in run_jobs(run_job, small_router.roads, jobs, n, float)] for n in (1, 2)
    )
    assert serial == parallel
    assert serial[0] == serial[2] != serial[1]


def test_sumo_prints_nothing_and_writes_no_files_beside_the_config(write_config, tmp_path, capfd):
    config = write_config(
        FLOW,
        '<tripinfo-output value="trips.xml"/><log value="log.txt"/><verbose value="true"/>'
        '<duration-log.statistics value="true"/><step-length value="0.5"/><end value="60"/>',
    )
    before = sorted(tmp_path.iterdir())
    assert len(run_to_completion(*prepare_config(config)).trip_times_s) == 6
    assert sorted(tmp_path.iterdir()) == before
    assert capfd.readouterr() == ("", "")


def test_directory_name_may_contain_commas_and_percent_signs(write_config, tmp_path):
    config = Path(write_config(FLOW, '<additional-files value="../more.xml"/>'))
    files, directory = list(tmp_path.iterdir()), tmp_path / "Berlin, 100%25" / "a, b"
    directory.mkdir(parents=True)
    directory.with_name("more.xml").write_text("<additional/>")
    for file in files:
        file.rename(directory / file.name)
    assert len(run_to_completion(*prepare_config(str(directory / config.name))).trip_times_s) == 12


def test_baseline_delay_cache_depends_on_included_files(write_config, tmp_path):
    config = write_config(FLOW, '<additional-files value="more.xml"/>')
    (tmp_path / "more.xml").write_text('<additional><include href="drivers.xml"/></additional>')
    times_s = []
    for speed_mps in 50, 2:
        (tmp_path / "drivers.xml").write_text(f'<a><vType id="DEFAULT_VEHTYPE" maxSpeed="{speed_mps}"/></a>')
        with closing(SumoMobility(*prepare_config(config), 1)) as mobility:
            times_s.append(mobility.get_true_times_s(0).sum())
    assert times_s[1] > 2 * times_s[0]


@pytest.mark.parametrize(
    ("routes", "options", "cause"),
    [
        (FLOW, '<no-such-option value="1"/>', "no-such-option"),
        (FLOW, '<fcd-output value="gone/fcd.xml"/>', r"/test_sumo_error\w+/gone/fcd.xml'"),
        ('<trip id="a" depart="0" from="{west}" to="nowhere"/>', "", "nowhere"),
    ],
)
def test_sumo_error_is_reported_as_one_line(write_config, capfd, routes, options, cause):
    with pytest.raises(RoadwordError, match=f"run.sumocfg: SUMO stopped: .*{cause}") as error:
        run_to_completion(*prepare_config(write_config(routes, options)))
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")
    assert run_to_completion(*prepare_config(write_config(FLOW))).remaining_trip_count == 0


def test_teleports_and_failed_insertions_are_counted(write_config):
    blocker = (
        '<trip id="van" depart="0" from="{west}" to="{west}"><stop lane="{west}_0" duration="900"/></trip>'
    )
    flow = '<flow id="f" begin="1" end="101" period="1" from="{west}" to="{east}"/>'
    options = '<time-to-teleport value="20"/><max-depart-delay value="5"/>'
    mobility = run_to_completion(*prepare_config(write_config(blocker + flow, options)))
    counts = mobility.counts
    assert counts["teleports"] >= counts["equipped_teleports"] > 0
    assert counts["not_inserted"] > 0
    assert len(mobility.trip_times_s) + counts["not_inserted"] == 100


def test_flow_without_an_end_uses_the_configured_end(write_config):
    flow = '<flow id="f" begin="0" number="5" from="{west}" to="{east}"/>'
    assert len(run_to_completion(*prepare_config(write_config(flow, '<end value="100"/>'))).trip_times_s) == 5


def test_rejected_route_is_counted_and_not_applied(write_config):
    router, scenario = prepare_config(write_config(FLOW, '<ignore-route-errors value="true"/>'))
    with closing(SumoMobility(router, scenario, 1)) as mobility:
        [index] = mobility.advance(0)
        car = mobility.vehicles[index]
        route = car.route
        mobility.set_route(index, [route[0], route[-1]], 0)
        assert mobility.counts["routes_refused"] == 1
        assert car.route == car.read_remaining_route() == route
        others = np.delete(mobility.get_positions_m(0), index, axis=0)
        assert np.linalg.norm(others - mobility.get_positions_m(0)[index], axis=1).min() > 10_000
