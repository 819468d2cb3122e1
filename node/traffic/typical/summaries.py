"""Shares typical times as summary reports, each with the cells of one block in one slot.

No measurement counts twice. A node adds only its own measurements to a cell, and adds all of them, so the
choice of which reports to send biases no mean. Of two copies of a cell, the one with more weight replaces the
other, and equal weights are averaged; weights are never summed. The exception is a node's own measurements
that it has not sent yet, which no other copy can contain.
"""

import math
import struct
from typing import Protocol

import numpy as np

from roadword.node.gossip.application import Application
from roadword.node.gossip.rate_limiter import TokenBucket
from roadword.node.gossip.reports import TYPICAL, Report
from roadword.node.roads.network import RoadMap
from roadword.node.traffic.parameters import TypicalParameters
from roadword.node.traffic.typical.blocks import BLOCK_ID_MASK, get_blocks
from roadword.node.traffic.typical.table import (
    DAY_S,
    MAX_WEIGHT,
    SLOTS_PER_DAY,
    TypicalTable,
    decode_cell,
    encode_cell,
)

MAX_REMEMBERED_IDS = MAX_PRIORITIES = MAX_UNSENT = 4096
LEVELS_PER_DOUBLING = 8
_CELLS = struct.Struct("<7H")
_FIELDS = struct.Struct("<QIH")  # the parts of `id`, `segment_id` and `travel_ds` that hold the cells
_HASH_MULTIPLIER, _ID_MASK = 0x9E3779B97F4A7C15, 2**64 - 1

type BlockKey = tuple[int, int]  # a slot and a block index


def _compute_id_mask(segment_id: int, last_cell: int, slot: int, time_s: int) -> int:
    """Return a hash of the fields other than `id`. Masking with it gives only equal summaries equal ids."""
    mixed = segment_id * _HASH_MULTIPLIER & _ID_MASK
    return (
        mixed ^ mixed >> 32 ^ last_cell ^ slot << 16 ^ time_s // DAY_S << 24
    ) * _HASH_MULTIPLIER & _ID_MASK


def encode_summary(block_id: int, slot: int, cells: list[int], time_s: int) -> Report:
    """Return the report for the seven `cells` of a block."""
    low, middle, last = _FIELDS.unpack(_CELLS.pack(*cells))
    segment_id = middle << 32 | block_id
    return Report(
        low ^ _compute_id_mask(segment_id, last, slot, time_s), segment_id, time_s, last, TYPICAL, slot
    )


def decode_summary(report: Report) -> tuple[int, ...]:
    """Return the cells of a summary."""
    report_id, segment_id, time_s, last, _, slot = report
    low = report_id ^ _compute_id_mask(segment_id, last, slot, time_s)
    return _CELLS.unpack(_FIELDS.pack(low, segment_id >> 32, last))


class TypicalModel(Protocol):
    """The part of TypicalTimes that the exchange uses."""

    def compute_gain_s(self, segment: int, old_weight: int, new_weight: int) -> float: ...
    def is_plausible(self, segment: int, ratio: float) -> bool: ...


class SummaryExchange(Application):
    """Writes `table`. A block's priority is the error, in seconds, that it may remove at a neighbour."""

    kinds = frozenset([TYPICAL])
    offers_state = is_paced = True

    def __init__(
        self,
        roads: RoadMap,
        table: TypicalTable,
        parameters: TypicalParameters,
        model: TypicalModel,
    ) -> None:
        self.subject_indexes = self._blocks = get_blocks(roads)
        self._table, self._parameters, self._model = table, parameters, model
        self._implausible_bucket = TokenBucket(
            parameters.implausible_rate_hz, parameters.implausible_burst_count
        )
        self.received_gain_s = 0.0  # the sum of the corrections; the owner resets it
        self._segment_count = len(roads)
        self._slots: set[int] = set()  # live at the last reset
        self._priorities: dict[BlockKey, float] = {}
        self._offerable: dict[BlockKey, float] = {}  # those from `min_priority_s` up, in the same order
        self._unsent: dict[tuple[int, int], tuple[int, float]] = {}  # by slot and segment: count, ratio sum
        self._applied_ids: dict[int, None] = {}
        self._backlog: list[BlockKey] = []  # for a neighbour that knows much less; best last

    def reset_slots(self) -> None:
        """Call this when the table's live slots have changed."""
        live = self._table.live
        self._unsent = {key: value for key, value in self._unsent.items() if key[0] in live}
        self._priorities = {key: value for key, value in self._priorities.items() if key[0] in live}
        self._offerable = {key: value for key, value in self._offerable.items() if key[0] in live}
        self._backlog = []
        for slot in live.keys() - self._slots:
            segments = np.flatnonzero(live[slot])
            weights, blocks = (
                (live[slot][segments] & MAX_WEIGHT).tolist(),
                self._blocks.block_of[segments].tolist(),
            )
            for segment, weight, block in zip(segments.tolist(), weights, blocks, strict=True):
                gain_s = self._model.compute_gain_s(segment, weight - 1, weight)
                self._add_priority((slot, block), self._parameters.initial_priority * gain_s)
        self._slots = set(live)

    def add_measurement(self, slot: int, segment: int, ratio: float) -> None:
        """Add the node's own measurement, of `ratio` times free flow, to the live `slot`."""
        mean, weight = decode_cell(self._table.live[slot].item(segment))
        self._table.set_cell(slot, segment, encode_cell((mean * weight + ratio) / (weight + 1), weight + 1))
        if len(self._unsent) < MAX_UNSENT:
            count, total = self._unsent.get((slot, segment), (0, 0.0))
            self._unsent[slot, segment] = count + 1, total + ratio
        key = slot, self._blocks.block_of.item(segment)
        self._add_priority(key, self._model.compute_gain_s(segment, weight, weight + 1))

    def validate_report(self, report: Report, subject: int, utc_s: int, pseudonym: int) -> str | None:
        if report.horizon_min >= 2 * SLOTS_PER_DAY:
            return "report_absurd"
        is_current = report.time_s // DAY_S == self._table.day and report.horizon_min in self._table.live
        return None if is_current else "report_too_old"

    def apply_report(self, report: Report, subject: int, utc_s: int, is_local: bool) -> float:
        table, slot, block = self._table, report.horizon_min, self._blocks.block_of.item(subject)
        if report.id in self._applied_ids or slot not in table.live or report.time_s // DAY_S != table.day:
            return 0.0
        self._applied_ids[report.id] = None
        if len(self._applied_ids) > MAX_REMEMBERED_IDS:
            del self._applied_ids[next(iter(self._applied_ids))]
        gain_s = surplus_s = 0.0
        members = self._blocks.members[block]
        local_cells = table.live[slot][members].tolist()
        for segment, local, remote in zip(members.tolist(), local_cells, decode_summary(report), strict=True):
            if local != remote and segment < self._segment_count:
                merged = self._merge_cells(local, remote, *self._unsent.get((slot, segment), (0, 0.0)))
                if merged != local:
                    is_plausible = self._model.is_plausible(segment, decode_cell(merged)[0])
                    if not (is_plausible or self._implausible_bucket.try_consume(1, utc_s)):
                        continue
                    table.set_cell(slot, segment, merged)
                gain_s += self._model.compute_gain_s(segment, local & MAX_WEIGHT, merged & MAX_WEIGHT)
                surplus_s += self._model.compute_gain_s(segment, remote & MAX_WEIGHT, merged & MAX_WEIGHT)
        # What the sender lacked, and what this node lacked, other neighbours probably lack too.
        key, parameters = (slot, block), self._parameters
        previous_s = self._pop_priority(key) * parameters.priority_decay
        self._add_priority(key, previous_s + surplus_s + parameters.relay_priority * gain_s)
        self.received_gain_s += gain_s
        return parameters.lifetime_factor * gain_s

    def get_replacement_key(self, report: Report) -> int:
        return report.segment_id & BLOCK_ID_MASK | report.horizon_min << 32

    def get_knowledge_level(self) -> int:
        return min(round(LEVELS_PER_DOUBLING * math.log2(1 + self._table.live_count)), 255)

    def start_transfer(self, neighbour_level: int) -> bool:
        level = max(neighbour_level, self._parameters.min_transfer_level)
        if self.get_knowledge_level() - level < self._parameters.transfer_level_difference:
            return False
        if not self._backlog:
            members, entries = self._blocks.members, []
            for slot, cells in self._table.live.items():
                weights = np.sqrt(cells[members] & MAX_WEIGHT).sum(axis=1)
                blocks = np.flatnonzero(weights)
                blocks = blocks[weights[blocks].argsort(kind="stable")[-self._parameters.transfer_count :]]
                entries += [(weights.item(block), slot, block) for block in blocks.tolist()]
            best = sorted(entries)[-self._parameters.transfer_count :]
            self._backlog = [(slot, block) for _, slot, block in best]
        return True

    def count_offers(self) -> int:
        return len(self._offerable)

    def offer_reports(self, utc_s: int, max_count: int, is_transfer: bool) -> list[tuple[Report, float]]:
        parameters, offers = self._parameters, []
        if is_transfer:
            keys, self._backlog = self._backlog[: -max_count - 1 : -1], self._backlog[:-max_count]
        else:
            keys = sorted(self._offerable, key=self._offerable.__getitem__, reverse=True)[:max_count]
        for slot, block in keys:
            if self._blocks.is_ambiguous.item(block) or utc_s // DAY_S != self._table.day:
                continue
            members = self._blocks.members[block]
            cells = self._table.live[slot][members].tolist()
            for segment in members.tolist():
                self._unsent.pop((slot, segment), None)
            priority_s = self._pop_priority((slot, block))
            self._add_priority((slot, block), priority_s * parameters.priority_decay)
            if is_transfer:
                priority_s = sum(
                    self._model.compute_gain_s(segment, 0, cell & MAX_WEIGHT)
                    for segment, cell in zip(members.tolist(), cells, strict=True)
                )
            offers.append(
                (
                    encode_summary(self._blocks.ids.item(block), slot, cells, utc_s),
                    parameters.lifetime_factor * priority_s,
                )
            )
        return offers

    def _merge_cells(self, local: int, remote: int, unsent_count: int, unsent_total: float) -> int:
        """Merge the shared part of `local` with `remote`, and add the unsent measurements again."""
        (local_ratio, local_weight), (ratio, weight) = decode_cell(local), decode_cell(remote)
        shared_weight = local_weight - unsent_count
        if weight < shared_weight or not weight:
            return local
        merged_ratio = (ratio * weight + unsent_total) / (weight + unsent_count)
        if weight == shared_weight:
            merged_ratio = (merged_ratio + local_ratio) / 2
        return encode_cell(merged_ratio, weight + unsent_count)

    def _add_priority(self, key: BlockKey, increment_s: float) -> None:
        if increment_s > 0:
            priority_s = self._priorities[key] = self._pop_priority(key) + increment_s
            if priority_s >= self._parameters.min_priority_s:
                self._offerable[key] = priority_s
            if len(self._priorities) > MAX_PRIORITIES:
                self._pop_priority(next(iter(self._priorities)))

    def _pop_priority(self, key: BlockKey) -> float:
        self._offerable.pop(key, None)
        return self._priorities.pop(key, 0.0)
