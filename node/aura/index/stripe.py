"""One block of the matrix: a range of variables for a range of records."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.aura.binning import Binning
from roadword.node.aura.kernels import tiles
from roadword.node.aura.kernels.tiles import LANES, Tiles, count_tiles
from roadword.node.aura.kernels.top_k_search import compute_all_scores, search_top_k
from roadword.node.aura.merging import Matches, Subtotals
from roadword.node.aura.search_parameters import SearchDefaults, SearchRequest
from roadword.node.aura.validation import validate_integer

DECODE_BYTES = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Stripe:
    """Immutable and picklable. Queries, masks and weights cover all variables of the memory."""

    binning: Binning  # of this stripe's variables only
    variable_slice: slice
    first_id: int  # offset of the ids stored in the tiles
    record_count: int  # including evicted records
    buffer: Tiles  # may have spare capacity; shared with the stripe that an append returns
    defaults: SearchDefaults  # the memory's weights and live ids

    @property
    def ids(self) -> range:
        """The ids of this stripe's records, excluding those below the live range."""
        stop = self.first_id + self.record_count
        return range(min(max(self.first_id, self.defaults.live_ids.start), stop), stop)

    @cached_property
    def used_tiles(self) -> Tiles:
        """A view of the buffer's tiles that contain records."""
        tile_count = count_tiles(self.record_count)
        group_count = count_tiles(tile_count)
        codes, ids, summaries, id_ranges = self.buffer
        return Tiles(codes[:tile_count], ids[:tile_count], summaries[:group_count], id_ranges[:group_count])

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        mask: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        start: ArrayLike | None = None,
        stop: ArrayLike | None = None,
    ) -> Matches:
        """Return this stripe's top `k` for `merge_top_k`; the parameters are those of `Memory.search`."""
        request = self.defaults.create_request(queries, mask, weights, start, stop)
        width = min(validate_integer("k", k, 1), request.max_matches, len(self.ids))
        scores, ids = self.find_top_k(request.select_variables(self.variable_slice), width)
        return Matches(scores[0], ids[0]) if request.is_single else Matches(scores, ids)

    def subtotals(
        self, queries: ArrayLike, mask: ArrayLike | None = None, *, weights: ArrayLike | None = None
    ) -> Subtotals:
        """Return each record's partial score for `queries`, for `merge_subtotals`."""
        request = self.defaults.create_request(queries, mask, weights, None, None)
        scores, ids = self.compute_subtotals(request)
        return Subtotals(scores[0] if request.is_single else scores, ids)

    def find_top_k(self, request: SearchRequest, width: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the top `width` scores and ids for `request`, which has only this stripe's variables."""
        shape = len(request.queries), width
        scores, ids = np.empty(shape, np.int64), np.empty(shape, np.int64)
        if width:
            arguments: tuple[Any, ...] = *self._kernel_arguments, *request[:4], scores, ids
            search_top_k(*arguments)
        return scores, ids

    def compute_subtotals(self, request: SearchRequest) -> Subtotals:
        """Return each live record's partial score for `request`, which has all variables."""
        ids, band = self.ids, request.select_variables(self.variable_slice)
        scores, start = np.empty((len(band.queries), len(ids)), np.int64), ids.start - self.first_id
        compute_all_scores(*self.used_tiles[:2], self._variable_info, start, *band[:3], scores)
        return Subtotals(scores, np.arange(ids.start, ids.stop))

    def decode_into(self, codes: NDArray[np.uint8], first_id: int) -> None:
        """Write this stripe's bin indices into `codes`, whose first row is the record `first_id`."""
        start = max(first_id, self.ids.start) - self.first_id
        stop = min(first_id + len(codes), self.ids.stop) - self.first_id
        chunk_tiles = max(1, DECODE_BYTES // (LANES * self.binning.variable_count))
        for tile in range(0, len(self.used_tiles.ids), chunk_tiles):
            lane_ids = self.used_tiles.ids[tile : tile + chunk_tiles]
            if ((lane_ids >= start) & (lane_ids < stop)).any():
                ids, rows = tiles.read_tiles(self.used_tiles, tile, tile + chunk_tiles)
                in_range = (ids >= start) & (ids < stop)
                row_indices = ids[in_range].astype(np.int64) + (self.first_id - first_id)
                codes[row_indices, self.variable_slice] = rows[in_range]

    def append_codes(self, codes: NDArray[np.uint8], spare_count: int) -> Stripe:
        """Return a stripe with `codes` appended, unclustered; a reallocation reserves `spare_count` records.
        Only unused lanes are written, so concurrent searches are safe.
        """
        buffer, record_count, bins = self.buffer, self.record_count + len(codes), self.binning.bins
        if count_tiles(record_count) > len(buffer.ids):
            capacity = record_count + spare_count
            buffer = tiles.allocate_tiles(capacity, self.binning.variable_count, bins, self.used_tiles)
        last_tile = self.record_count // LANES
        old_ids, old_codes = tiles.read_tiles(self.used_tiles, last_tile, last_tile + 1)
        is_existing = old_ids < self.record_count
        ids = np.concatenate([old_ids[is_existing], np.arange(self.record_count, record_count)])
        rows = np.concatenate([old_codes[is_existing], codes[:, self.variable_slice]])
        tiles.write_tiles(buffer, last_tile, rows, np.arange(len(rows)), ids, bins)
        return replace(self, record_count=record_count, buffer=buffer)

    @cached_property
    def _variable_info(self) -> tuple[Any, ...]:
        binning = self.binning
        return binning.cuts, binning.categorical, binning.bins, tiles.estimate_moments(self.used_tiles)

    @cached_property
    def _kernel_arguments(self) -> tuple[Any, ...]:
        return *self.used_tiles, *self._variable_info, self.first_id, self.record_count

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.binning, self.variable_slice, self.first_id, self.record_count
        return _unpickle_stripe, (fields, self.used_tiles, self.defaults)

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.used_tiles)


def _unpickle_stripe(
    fields: tuple[Binning, slice, int, int], used_tiles: Tiles, defaults: SearchDefaults
) -> Stripe:
    """Copy `used_tiles` into aligned, writable arrays."""
    buffer = Tiles(*(tiles.allocate_aligned(array.shape, array.dtype, array) for array in used_tiles))
    return Stripe(*fields, buffer, defaults)
