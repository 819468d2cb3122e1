"""Stores the mean travel time and its weight for each segment and time slot.

A slot is a half hour of a weekday or of a weekend. A cell has 16 bits: the mean's ratio to free flow on a
logarithmic scale, and the weight in measurements. The three slots around the current time are arrays over the
map. The others are packed by segment id, which is also the stored format.
"""

import math
import struct
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import Indices, RoadMap

# These constants are part of the wire format and of the stored format.
SLOT_S, DAY_S = 1800, 86_400
SLOTS_PER_DAY = DAY_S // SLOT_S
WEIGHT_BITS = 6
MAX_WEIGHT = 2**WEIGHT_BITS - 1
LOG_STEP, FREE_FLOW_CODE, MAX_CODE = 0.004, 128, 1023
RATIOS = np.exp((np.arange(MAX_CODE + 1, dtype=np.float32) - FREE_FLOW_CODE) * LOG_STEP)  # by code
FORMAT = 1
_HEADER = struct.Struct("<BI")  # the format, and the day as of which the weights hold
_ENTRY = np.dtype([("id", "<u8"), ("cell", "<u2")])

MAX_SEGMENTS_PER_SLOT = 6000  # at most 5.8 MB over all slots
MAX_DECAY_DAYS = 60

type Cells = NDArray[np.uint16]


def encode_cell(ratio: float, weight: int) -> int:
    """Return the cell for a mean of `ratio` times free flow, from `weight` measurements."""
    code = min(max(round(math.log(ratio) / LOG_STEP) + FREE_FLOW_CODE, 0), MAX_CODE)
    return code << WEIGHT_BITS | min(weight, MAX_WEIGHT)


def decode_cell(cell: int) -> tuple[float, int]:
    """Return the ratio and the weight of `cell`."""
    return RATIOS.item(cell >> WEIGHT_BITS), cell & MAX_WEIGHT


@cache_per_map
def _get_id_order(roads: RoadMap) -> Indices:
    return roads.ids.argsort().astype(np.int32)


class TypicalTable:
    """`live` holds the cells of the previous, the current and the next slot, with one cell of padding.

    `total_weights` and `total_ratios` are each segment's sums over all slots. Every UTC day multiplies the
    weights by `daily_decay`, rounded up.
    """

    def __init__(self, roads: RoadMap, daily_decay: float) -> None:
        self.live: dict[int, Cells] = {}
        self.day = self.period = -1  # Unix time divided by DAY_S and by SLOT_S
        self.live_count = 0  # of live cells that have a weight
        self.total_weights = np.zeros(len(roads), np.float32)
        self.total_ratios = np.zeros(len(roads), np.float32)
        self._roads, self._daily_decay = roads, daily_decay
        self._solar_offset_s = 3600 * round(roads.origin.item(0) / 15)
        self._packed: dict[int, bytes] = {}  # by slot
        self._modified_slots: set[int] = set()  # since they were packed

    def get_slot(self, utc_s: int) -> int:
        """Return the slot of `utc_s`. The weekend is Saturday and Sunday in the map's solar time."""
        weekday = ((utc_s + self._solar_offset_s) // DAY_S + 3) % 7  # Unix time starts on a Thursday
        return utc_s % DAY_S // SLOT_S + SLOTS_PER_DAY * (weekday >= 5)

    def advance_clock(self, utc_s: int) -> bool:
        """Make the slots around `utc_s` live. Return True if they changed."""
        if utc_s // SLOT_S == self.period:
            return False
        self.dump_slots()
        self.period, self.day = utc_s // SLOT_S, utc_s // DAY_S
        self.live = {slot: np.zeros(len(self._roads) + 1, np.uint16) for slot in self._list_live_slots(utc_s)}
        self.total_weights[:] = self.total_ratios[:] = 0
        for slot, packed in sorted(self._packed.items()):  # rounding must not depend on the stored order
            segments, cells = self._unpack_slot(packed)
            self.total_weights[segments] += cells & MAX_WEIGHT
            self.total_ratios[segments] += (cells & MAX_WEIGHT) * RATIOS[cells >> WEIGHT_BITS]
            if slot in self.live:
                self.live[slot][segments] = cells
        self.live_count = sum(int(np.count_nonzero(cells)) for cells in self.live.values())
        return True

    def iter_periods(self, utc_times_s: Iterable[int]) -> Iterator[int]:
        """Yield each of `utc_times_s` while the slots around it are live, for reading only.

        Unlike `advance_clock`, it unpacks each slot once, and all weights remain as of `day`.
        """
        cells = np.zeros((2 * SLOTS_PER_DAY, len(self._roads) + 1), np.uint16)
        for slot, packed in self.dump_slots().items():
            segments, slot_cells = self._unpack_slot(packed)
            cells[slot, segments] = slot_cells
        live, period = self.live, self.period
        try:
            for utc_s in utc_times_s:
                self.live = {slot: cells[slot] for slot in self._list_live_slots(utc_s)}
                self.period = utc_s // SLOT_S
                yield utc_s
        finally:
            self.live, self.period = live, period

    def list_segment_ids(self) -> set[int]:
        """Return the id of each segment that has a cell, also if it is not on the map."""
        slots = (np.frombuffer(packed, _ENTRY, offset=_HEADER.size) for packed in self.dump_slots().values())
        return set().union(*(entries["id"].tolist() for entries in slots))

    def set_cell(self, slot: int, segment: int, cell: int) -> None:
        """Replace the cell of `segment` in the live `slot`."""
        old_ratio, old_weight = decode_cell(self.live[slot].item(segment))
        ratio, weight = decode_cell(cell)
        self.live[slot][segment] = cell
        self.total_weights[segment] += weight - old_weight
        self.total_ratios[segment] += weight * ratio - old_weight * old_ratio
        self.live_count += not old_weight
        self._modified_slots.add(slot)

    def dump_slots(self) -> dict[int, bytes]:
        """Return every slot in the stored format. An unmodified slot is the same object as before."""
        for slot in self._modified_slots:
            cells = self.live[slot]
            segments = np.flatnonzero(cells & MAX_WEIGHT)
            if len(segments) > MAX_SEGMENTS_PER_SLOT:  # the most driven segments remain
                order = np.lexsort((self.total_weights[segments], cells[segments] & MAX_WEIGHT))
                segments = np.sort(segments[order[-MAX_SEGMENTS_PER_SLOT:]])
            entries = np.empty(len(segments), _ENTRY)
            entries["id"], entries["cell"] = self._roads.ids[segments], cells[segments]
            self._packed[slot] = _HEADER.pack(FORMAT, self.day) + entries.tobytes()
        self._modified_slots.clear()
        return self._packed

    def load_slots(self, slots: dict[int, bytes]) -> None:
        """Restore the result of `dump_slots`, possibly from another map."""
        self._packed = {
            slot: packed
            for slot, packed in slots.items()
            if len(packed) % _ENTRY.itemsize == _HEADER.size and packed[0] == FORMAT
        }
        self._modified_slots.clear()
        self.period = -1

    def _list_live_slots(self, utc_s: int) -> list[int]:
        return [self.get_slot(utc_s + offset_s) for offset_s in (-SLOT_S, 0, SLOT_S)]

    def _unpack_slot(self, packed: bytes) -> tuple[Indices, Cells]:
        """Return the segments of `packed` that are on the map, and their cells as of today."""
        ids, order = self._roads.ids, _get_id_order(self._roads)
        entries = np.frombuffer(packed, _ENTRY, offset=_HEADER.size)
        segments = order.take(ids.searchsorted(entries["id"], sorter=order), mode="clip")
        is_on_map = ids[segments] == entries["id"]
        cells, decayed = entries["cell"][is_on_map], np.arange(MAX_WEIGHT + 1.0)
        for _ in range(min(self.day - _HEADER.unpack_from(packed)[1], MAX_DECAY_DAYS)):
            decayed = np.ceil(decayed * self._daily_decay)
        weights = cells & MAX_WEIGHT
        return segments[is_on_map], cells - weights + decayed.astype(np.uint16)[weights]
