import pandas as pd
import pytest
from support.sweeps import write_sweep_file

from roadword.harness import api
from roadword.harness.job import Job
from roadword.harness.network.disc import DiscModel
from roadword.harness.results import TABLE_COLUMNS
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.congestion_control import compute_airtime_us


class PairModel(DiscModel):
    """Node 0 is busy for a second in each step that has a frame."""

    def deliver_frames(self, now_ms, senders, sizes, positions_m):
        self.busy_us += 1e6
        self.counts["busy_steps"] += now_ms < 60_000
        return [[0, 1]] * len(senders)


def test_files_frames_and_metrics_agree(tmp_path):
    options = {"map": write_sweep_file(tmp_path).with_name("town.map"), "minutes": 2, "seeds": 1}
    results = api.simulate("accident", vehicles=8, policies=["paper", "oracle"], out=tmp_path, **options)
    for table in TABLE_COLUMNS:
        stored = pd.read_csv(tmp_path / f"{table}.csv", dtype={"origin_id": str, "destination_id": str})
        assert len(stored) > 1
        pd.testing.assert_frame_equal(stored, results.to_frame(table))
    trips, delivery = results.to_frame("trips"), results.to_frame("delivery")
    for run in results["runs"]:
        rows = trips[trips.policy == run["policy"]]
        assert (len(rows), rows.trip_s.mean()) == pytest.approx(
            (run["counts"]["trips"], run["metrics"]["trip_s"])
        )
        error_s = (rows.predicted_s - rows.trip_s).abs().mean()
        assert error_s == pytest.approx(run["metrics"]["arrival_error_s"], abs=1e-3)
    following = trips[trips.trip > 0]
    assert following.origin_id.tolist() == trips.destination_id[following.index - 1].tolist() != []
    assert list(delivery) == ["policy", "seed", "distance_m", "delivery_ratio"]
    assert delivery[delivery.distance_m < 250].delivery_ratio.min() > 0.95
    assert delivery[delivery.distance_m > 250].delivery_ratio.max() == 0
    assert (tmp_path / "report.html").read_text("utf-8").count('class="plot dense"') == len(TABLE_COLUMNS)
    with pytest.raises(RoadwordError, match="unknown table 'trip'; choose from results, trips"):
        results.to_frame("trip")


def test_busy_ratio_is_the_mean_over_nodes_of_an_in_memory_model(tmp_path):
    options = {"map": write_sweep_file(tmp_path).with_name("town.map"), "minutes": 1, "seeds": 1}
    results = api.simulate(vehicles=4, policies=["paper"], channel={"model": PairModel}, **options)
    expected = results["runs"][0]["counts"]["busy_steps"] / 60 / 4
    assert results.to_frame("busy_ratio").busy_ratio.tolist() == [pytest.approx(expected)] != [0]


def test_busy_ratio_includes_background_beacons(router):
    scenario = load_scenario(
        "accident", vehicles=2, minutes=0.1, channel={"background": {"vehicles_per_km": 1}}
    )
    [(_, _, ratio)] = run_job(router, Job(scenario, "none", 1)).tables["busy_ratio"]
    beacon_ratio = 10 * compute_airtime_us(124, 6) / 1e6
    assert beacon_ratio <= ratio < 10 * beacon_ratio


def test_a_resumed_sweep_has_the_same_tables_with_its_axes(tmp_path):
    path = write_sweep_file(tmp_path)
    first, resumed = (api.sweep(path, seeds=1, out=tmp_path / "out").to_frame("trips") for _ in range(2))
    pd.testing.assert_frame_equal(first, resumed)
    assert pd.read_csv(tmp_path / "out" / "trips.csv").groupby("vehicles").vehicle.max().to_dict() == {
        3: 2,
        5: 4,
    }


def test_reroutes_equal_the_observed_changes_of_route(router):
    routes, changes = {}, []

    def observe_routes(simulation, fleet):
        for index, vehicle in enumerate(simulation.mobility.vehicles):
            trip, previous = routes.get(index, (None, []))
            is_measured = trip == vehicle.trip_index < vehicle.measured_trip_count
            if is_measured and len(previous) > 1 and previous[-len(vehicle.route) :] != vehicle.route:
                changes.append(index)
            routes[index] = vehicle.trip_index, vehicle.route

    scenario = load_scenario("incidents", vehicles=8, minutes=4, incidents={"count": 30})
    rows = run_job(router, Job(scenario, "solo", 1), before_step=observe_routes).tables["reroutes"]
    assert [count for _, _, count in rows] == [changes.count(index) for index in range(8)] != [0] * 8
