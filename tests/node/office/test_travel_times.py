import msgspec
import pytest
from support.vehicle_fixture import ROADS

from roadword.harness.fleets.messages import get_timestamp
from roadword.harness.fleets.node_process import SteppedClock
from roadword.node.daemon.config import Paths
from roadword.node.daemon.mqtt.messages import seal_reports
from roadword.node.gossip.reports import Report
from roadword.node.office.travel_times import TravelTimes
from roadword.node.security.encryption import Keyring, generate_key


def test_typical_times_are_learned_from_the_fleets_reports_and_survive_a_restart(tmp_path):
    clock, keyring, paths = SteppedClock(), Keyring([generate_key()]), Paths(tmp_path, tmp_path, tmp_path)
    times = TravelTimes(ROADS, paths, keyring, clock)
    slow_s = 1.8 * ROADS.free_flow_s.item(0)
    for minute in range(40):
        clock.time = get_timestamp(60_000 * minute)
        utc_s = clock.time.utc_ms // 1000
        reports = [
            Report(
                100 * minute + index + 1, segment_id, utc_s, round(10 * (free_flow_s if index else slow_s))
            )
            for index, (segment_id, free_flow_s) in enumerate(
                zip(ROADS.ids.tolist()[:5], ROADS.free_flow_s.tolist(), strict=False)
            )
        ]
        times.driver.receive_backhaul_datagram(seal_reports(keyring, "topic", reports, utc_s), b"topic")
        clock.run_due_timer()
    times.driver.close()
    times = TravelTimes(ROADS, paths, keyring, clock)
    clock.run_due_timer()
    collection = msgspec.json.decode(msgspec.json.encode(times.build_geojson(None)))
    times.driver.close()
    slowest, *others = (feature["properties"] for feature in collection["features"])
    assert len(others) == 4 and slowest["id"] == f"{ROADS.ids[0]:016x}"
    assert slowest["typical_s"] == pytest.approx(slow_s, rel=0.15)
    assert all(other["typical_s"] == pytest.approx(other["free_flow_s"], rel=0.15) for other in others)
