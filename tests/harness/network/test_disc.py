import numpy as np
import pytest
from support.channel import create_channel, create_positions

from roadword.node.gossip.congestion_control import compute_airtime_us


def test_only_other_nodes_in_range_receive_and_sense():
    channel = create_channel()
    assert channel.deliver_frames(0, [0], [100], create_positions(0, 249, 251, -100)) == [[1, 3]]
    assert channel.model.busy_us == 3 * compute_airtime_us(100, 6)


@pytest.mark.parametrize(("distance_m", "is_hidden"), [(400, True), (200, False)])
@pytest.mark.parametrize(("step_ms", "bit_rate_mbps"), [(1000, 0.05), (10, 6)])
def test_hidden_terminals_collide_when_their_airtimes_overlap(distance_m, is_hidden, step_ms, bit_rate_mbps):
    channel = create_channel(bit_rate_mbps, step_ms=step_ms)
    positions_m = create_positions(0, distance_m / 2, distance_m, -240)
    receivers = [channel.deliver_frames(0, [0, 2], [560, 560], positions_m) for _ in range(2000)]
    overlap = 1 - (1 - compute_airtime_us(560, bit_rate_mbps) / 1000 / step_ms) ** 2
    assert np.mean([1 not in first for first, _ in receivers]) == pytest.approx(overlap * is_hidden, abs=0.03)
    assert all((1 in first) == (1 in second) and 3 in first for first, second in receivers)


def test_background_beacons_cause_losses_and_keep_the_range():
    channel, positions_m = create_channel(background={"vehicles_per_km": 100}), create_positions(0, 240, 260)
    receivers = [channel.deliver_frames(1000 * step, [0], [500], positions_m)[0] for step in range(100)]
    assert 20 < receivers.count([1]) == 100 - receivers.count([]) < 80
