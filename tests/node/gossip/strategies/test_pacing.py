import pytest

from roadword.node.gossip.settings import AntiEntropyParameters, Role
from roadword.node.gossip.strategies.pacing import MAX_PRICE, Pacer

PARAMETERS = AntiEntropyParameters(
    target_bytes_per_s=1, target_bytes_per_m=0.5, max_paced_speed_mps=20, min_price=0.5, doubling_bytes=1000
)


@pytest.mark.parametrize(
    ("role", "speed_mps", "budget_bytes"),
    [(Role.VEHICLE, 0, 100), (Role.VEHICLE, 10, 600), (Role.VEHICLE, 35, 1100), (Role.STATIONARY, 0, 1100)],
)
def test_budget_grows_with_the_distance_driven(role, speed_mps, budget_bytes):
    pacer = Pacer(PARAMETERS, role, is_paced=True)
    assert (pacer.update_price(1000, speed_mps), pacer.discount) == (0.5, 0.5)
    pacer.add_bytes(budget_bytes + 2000)
    assert (pacer.update_price(1100, speed_mps), pacer.discount) == (2, 1)


def test_excess_is_bounded_and_a_clock_step_back_adds_none():
    pacer = Pacer(PARAMETERS, Role.VEHICLE, is_paced=True)
    for _ in range(1000):
        pacer.add_bytes(1000)
        pacer.update_price(1_000_000, 0)
    assert pacer.update_price(0, 0) == MAX_PRICE
    assert pacer.update_price(5000, 0) == 0.5
