from collections import Counter

import pytest

from roadword.harness.network.network_faults import NetworkFaults
from roadword.harness.scenario import Faults, Scenario


def collect_arrivals(**faults):
    """Return (step, receiver) for each delivery of one frame from node 0 to 999 receivers."""
    network = NetworkFaults(Scenario(vehicles=1000, faults=Faults(**faults)), 1)
    steps = [network.apply_faults(0, [0], [("frame", list(range(1, 1000)))])]
    steps += [network.apply_faults(step * 1000, [], []) for step in range(1, 20)]
    return [
        (step, receiver)
        for step, arrivals in enumerate(steps)
        for _, receivers in arrivals
        for receiver in receivers
    ]


def test_delayed_frame_arrives_once_within_max_delay():
    arrivals = collect_arrivals(delay_share=0.3, max_delay_s=4)
    assert sorted(receiver for _, receiver in arrivals) == list(range(1, 1000))
    steps = Counter(step for step, _ in arrivals)
    assert set(steps) == {0, 1, 2, 3, 4} and steps[0] == pytest.approx(700, abs=50)


def test_duplicate_arrives_in_addition_to_the_original():
    copies = Counter(Counter(receiver for _, receiver in collect_arrivals(duplicate_share=0.3)).values())
    assert copies[1] + copies[2] == 999 and copies[2] == pytest.approx(300, abs=50)


def test_partition_isolates_half_of_the_nodes_during_its_interval():
    assert len(collect_arrivals(partitions=((0, 1),))) == 499
    assert len(collect_arrivals(partitions=((1, 2),))) == 999
