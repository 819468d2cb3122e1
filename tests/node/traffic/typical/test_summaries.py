import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.avenue import START_S, create_avenue_map

from roadword.node.gossip.reports import pack_reports, unpack_reports
from roadword.node.traffic.parameters import TypicalParameters
from roadword.node.traffic.typical.blocks import BLOCK_ID_MASK, BLOCK_SIZE, get_blocks
from roadword.node.traffic.typical.summaries import SummaryExchange, decode_summary, encode_summary
from roadword.node.traffic.typical.table import DAY_S, TypicalTable, decode_cell, encode_cell

ROADS = create_avenue_map()
BLOCKS = get_blocks(ROADS)


class ExchangeHost:
    """A table and its exchange. A unit of weight has a gain of 1 s, and ratios up to 4 are plausible."""

    def __init__(self, **parameters):
        self.table = TypicalTable(ROADS, 1.0)
        self.exchange = SummaryExchange(
            ROADS, self.table, TypicalParameters(min_priority_s=0, **parameters), self
        )
        self.table.advance_clock(START_S)
        self.exchange.reset_slots()
        self.slot = self.table.get_slot(START_S)

    def compute_gain_s(self, segment, old_weight, new_weight):
        return max(new_weight - old_weight, 0)

    def is_plausible(self, segment, ratio):
        return ratio <= 4

    def add_measurement(self, segment, ratio):
        self.exchange.add_measurement(self.slot, segment, ratio)

    def offer_reports(self, max_count=100):
        return [report for report, _ in self.exchange.offer_reports(START_S, max_count, False)]

    def receive_reports(self, reports, utc_s=START_S):
        return sum(
            self.exchange.apply_report(report, BLOCKS[report.segment_id], utc_s, False) for report in reports
        )

    def get_cell(self, segment):
        return decode_cell(self.table.live[self.slot].item(segment))


@given(
    st.integers(0, BLOCK_ID_MASK),
    st.integers(0, 95),
    st.lists(st.integers(0, 0xFFFF), min_size=BLOCK_SIZE, max_size=BLOCK_SIZE),
    st.integers(0, 2**32 - 1),
)
def test_summary_survives_the_wire_format(block_id, slot, cells, time_s):
    [report] = unpack_reports(pack_reports([encode_summary(block_id, slot, cells, time_s)]))
    assert list(decode_summary(report)) == cells
    assert (report.segment_id & BLOCK_ID_MASK, report.horizon_min) == (block_id, slot)


def test_only_equal_summaries_of_one_day_have_equal_ids():
    cells = [0] * BLOCK_SIZE
    reports = [
        encode_summary(1, 0, cells, START_S),
        encode_summary(2, 0, cells, START_S),
        encode_summary(1, 1, cells, START_S),
        encode_summary(1, 0, cells, START_S + DAY_S),
        *(encode_summary(1, 0, row, START_S) for row in np.eye(BLOCK_SIZE, dtype=int).tolist()),
    ]
    assert len({report.id for report in reports}) == len(reports)
    assert encode_summary(1, 0, cells, START_S + 60).id == reports[0].id


@pytest.mark.parametrize("seed", range(3))
def test_random_gossip_with_duplicates_counts_no_measurement_twice_and_biases_no_mean(seed):
    rng, hosts, sent = np.random.default_rng(seed), [ExchangeHost() for _ in range(6)], []
    measurements = [[] for _ in range(len(ROADS))]
    for step in range(1500):
        host, segment = hosts[rng.integers(6)], int(rng.integers(len(ROADS)))
        measurements[segment].append(1 + min(rng.exponential(0.5), 3))
        host.add_measurement(segment, measurements[segment][-1])
        if step % 2 == 0:
            sent.append(hosts[rng.integers(6)].offer_reports(3))
            for index in -1, -1, -1, rng.integers(len(sent)):  # the last one is delayed or duplicated
                hosts[rng.integers(6)].receive_reports(sent[index])
        assert all(other.get_cell(segment)[1] <= len(measurements[segment]) for other in hosts)
    counts, means = np.array([(len(ratios), np.mean(ratios)) for ratios in measurements]).T
    for host in hosts:
        ratios, weights = np.array([host.get_cell(segment) for segment in range(len(ROADS))]).T
        assert (weights <= counts).all()
        assert weights.sum() > 0.5 * counts.sum()
        assert np.mean(ratios - means) == pytest.approx(0, abs=0.03)


def test_unsent_measurements_are_added_and_sent_ones_are_not():
    a, b = ExchangeHost(), ExchangeHost()
    for host, ratio in (a, 1), (a, 1), (a, 1), (b, 3):
        host.add_measurement(0, ratio)
    assert b.receive_reports(reports := a.offer_reports()) > 0
    assert b.receive_reports(reports) == 0
    for sender, receiver in [(b, a), (a, b)] * 3:
        receiver.receive_reports(sender.offer_reports())
    assert a.get_cell(0) == b.get_cell(0) == (pytest.approx(1.5, rel=0.005), 4)


def test_implausible_means_are_rate_limited_and_plausible_ones_are_not():
    host = ExchangeHost(implausible_rate_hz=0.01, implausible_burst_count=4)
    cell_counts = []
    for ratio, elapsed_s in (20, 0), (21, 0), (22, 300), (2, 300):
        cells = [encode_cell(ratio, 10 + len(cell_counts))] * BLOCK_SIZE
        reports = [encode_summary(block_id, host.slot, cells, START_S) for block_id in BLOCKS.ids.tolist()]
        host.receive_reports(reports, START_S + elapsed_s)
        cell_counts.append(np.count_nonzero(host.table.live[host.slot] == cells[0]))
    assert cell_counts == [5, 0, 3, len(ROADS)]  # the last withdrawal may overdraw the bucket


@pytest.mark.parametrize(
    ("slot_offset", "age_s", "expected_error"),
    [(1, 0, None), (2, 0, "report_too_old"), (0, DAY_S, "report_too_old"), (96, 0, "report_absurd")],
)
def test_only_summaries_of_a_live_slot_and_of_today_are_accepted(slot_offset, age_s, expected_error):
    host, cells = ExchangeHost(), [encode_cell(2, 1)] * BLOCK_SIZE
    report = encode_summary(BLOCKS.ids.item(0), host.slot + slot_offset, cells, START_S - age_s)
    assert host.exchange.validate_report(report, BLOCKS[report.segment_id], START_S, 0) == expected_error
    assert (host.receive_reports([report]) > 0) == (expected_error is None)
