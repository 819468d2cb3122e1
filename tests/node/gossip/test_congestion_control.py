import pytest

from roadword.node.gossip.congestion_control import AirtimeBudget, compute_airtime_us, compute_contact_s
from roadword.node.gossip.settings import GossipSettings


def test_airtime_at_6_mbps():
    assert compute_airtime_us(100, 6) == 40 + 8 * 29  # 22 + 8 x 166 = 1350 bits, 48 to a symbol


@pytest.mark.parametrize(("speed_mps", "period_s"), [(0, 30), (10, 25), (500, 1)])
def test_contact_time_is_clamped(speed_mps, period_s):
    assert compute_contact_s(250, speed_mps) == period_s


@pytest.mark.parametrize(
    ("neighbour_count", "payload_bytes"), [(0, 1316), (124, 567), (249, 189), (999, -93)]
)
def test_payload_per_second_falls_with_the_neighbour_count(neighbour_count, payload_bytes):
    budget = AirtimeBudget(GossipSettings(), 0)
    budget.refill(1000, neighbour_count)
    assert budget.get_available_bytes() == payload_bytes
