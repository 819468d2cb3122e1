import numpy as np
import pytest
from support.channel import create_channel, create_positions

from roadword.harness.bench.channel import PUBLISHED, simulate_highway
from roadword.harness.network.links import find_links, sum_overlapping_power_mw
from roadword.harness.network.medium_access import AIFS_US, Medium
from roadword.node.gossip.congestion_control import compute_airtime_us


@pytest.mark.parametrize(
    ("load", "as_background"), [((60, 10), False), ((120, 25), False), ((120, 25), True)]
)
def test_highway_matches_the_published_curves(load, as_background):
    actual = simulate_highway(*load, as_background, 6000)
    assert actual.delivery_ratios == pytest.approx(PUBLISHED[load].delivery_ratios, abs=0.05)
    assert actual.busy_ratio == pytest.approx(PUBLISHED[load].busy_ratio, abs=0.03)


def test_path_loss_is_free_space_nearby_and_fourth_power_beyond():
    loss_db = create_channel(model="fading").model.compute_path_loss_db(np.array([10.0, 100, 1000]))
    assert loss_db == pytest.approx([67.82, 89.64, 129.64], abs=0.01)


def test_a_sender_defers_to_a_sensed_frame_unless_both_start_in_one_slot():
    def schedule(second_ready_us):
        links = [(0, 0, True), (1, 1, True)]
        medium = Medium(2, np.random.default_rng(0))
        return medium.schedule_frames([0, 1], [0, second_ready_us], [500, 500], 10_000, lambda _: links)[0]

    assert schedule(5) == [0, 5]
    assert schedule(100)[1] - 500 - AIFS_US in range(0, 16 * 13, 13)


@pytest.mark.parametrize("collisions", [True, False])
def test_hidden_terminals_collide_between_them_only(collisions):
    channel = create_channel(model="fading", step_ms=10, shadowing_db=0, collisions=collisions)
    positions_m = create_positions(0, 200, 400, -10)  # frames of 8 ms always overlap
    expected = [[3], []] if collisions else [[1, 3], [1]]
    assert channel.deliver_frames(0, [0, 2], [6000, 6000], positions_m) == expected


def test_an_overloaded_channel_carries_no_more_than_its_capacity():
    channel, positions_m = create_channel(model="fading", step_ms=100), create_positions(0, 10)
    for now_ms in range(0, 2000, 100):
        channel.deliver_frames(now_ms, [0] * 100, [1400] * 100, positions_m)
    assert channel.counts["frames_dropped"] > 700
    assert 2e6 * 0.9 < channel.counts["frames_delivered"] * compute_airtime_us(1400, 6) < 2.5e6


def test_overlapping_power_equals_the_pairwise_sum():
    rng = np.random.default_rng(0)
    nodes, starts_us, powers_mw = (
        rng.integers(5, size=200),
        rng.integers(300, size=200) * 1.0,
        rng.random(200),
    )
    ends_us = starts_us + rng.integers(1, 30, 200)
    overlaps = (nodes == nodes[:, None]) & (starts_us < ends_us[:, None]) & (ends_us > starts_us[:, None])
    expected = overlaps @ powers_mw - powers_mw
    assert sum_overlapping_power_mw(nodes, starts_us, ends_us, powers_mw) == pytest.approx(expected, abs=1e-9)


def test_the_tree_search_finds_the_same_links_as_brute_force():
    points_m = np.random.default_rng(0).uniform(0, 2000, (300, 2))
    sources, targets = find_links(points_m, points_m, 200)
    expected = np.argwhere(np.linalg.norm(points_m[:, None] - points_m, axis=2) <= 200)
    assert sources.tolist() == expected[:, 0].tolist()
    assert sorted(np.column_stack([sources, targets]).tolist()) == expected.tolist()
