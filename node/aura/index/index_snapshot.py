"""Immutable state of a memory. An update creates a new snapshot, so concurrent searches are safe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.aura.binning import Binning
from roadword.node.aura.index.stripe import Stripe
from roadword.node.aura.index.stripe_partitioning import Layout, StripeGrid, build_grid, decode_grid
from roadword.node.aura.kernels import tiles
from roadword.node.aura.reranking import RawValues
from roadword.node.aura.search_parameters import SearchDefaults

REBUILD_FRACTION = 0.05  # fraction of records appended or evicted that triggers re-clustering


@dataclass(frozen=True, eq=False)
class IndexSnapshot:
    binning: Binning
    defaults: SearchDefaults
    layout: Layout
    grid: StripeGrid
    raw_values: RawValues | None
    clustered_ids: range  # the live ids when the stripes were built

    @classmethod
    def build(
        cls, rows: NDArray[Any], binning: Binning, defaults: SearchDefaults, layout: Layout, keep_raw: bool
    ) -> IndexSnapshot:
        """Encode and cluster `rows`, whose ids are `defaults.live_ids`, into the stripes of `layout`."""
        first_id = defaults.live_ids.start

        def get_codes(ids: range) -> NDArray[np.uint8]:
            return binning.encode(rows[ids.start - first_id : ids.stop - first_id])

        stripes = build_grid(get_codes, binning, defaults, layout)
        raw_values = RawValues(first_id, len(rows), binning.normalize_records(rows)) if keep_raw else None
        return cls(binning, defaults, layout, stripes, raw_values, defaults.live_ids)

    def apply_changes(self, rows: NDArray[Any], binning: Binning, live_ids: range) -> IndexSnapshot:
        """Return a snapshot with `rows` appended under `binning`, restricted to `live_ids`."""
        defaults, old_stop = SearchDefaults(self.defaults.weights, live_ids), self.defaults.live_ids.stop
        spare_count = max(tiles.LANES, int(REBUILD_FRACTION * len(live_ids)))
        if raw_values := self.raw_values:
            raw_values = raw_values.append_rows(binning.normalize_records(rows), live_ids, spare_count)

        def get_codes(ids: range) -> NDArray[np.uint8]:
            existing = decode_grid(self.grid, range(ids.start, min(ids.stop, old_stop)))
            appended = binning.encode(rows[max(ids.start - old_stop, 0) : max(ids.stop - old_stop, 0)])
            return np.concatenate([existing, appended])

        stale_count = max(live_ids.stop - self.clustered_ids.stop, live_ids.start - self.clustered_ids.start)
        if stale_count > spare_count:
            stripes = build_grid(get_codes, binning, defaults, self.layout)
            return IndexSnapshot(binning, defaults, self.layout, stripes, raw_values, live_ids)

        def update_stripe(stripe: Stripe) -> Stripe:
            selected = stripe.binning if binning is self.binning else binning.select(stripe.variable_slice)
            return replace(stripe, binning=selected, defaults=defaults)

        stripes = [[update_stripe(stripe) for stripe in column] for column in self.grid]
        if len(rows):
            codes = binning.encode(rows)
            stripes[-1] = [stripe.append_codes(codes, spare_count) for stripe in stripes[-1]]
        return IndexSnapshot(binning, defaults, self.layout, stripes, raw_values, self.clustered_ids)

    def pack(self) -> tuple[dict[str, Any], list[NDArray[Any]]]:
        """Return JSON-serializable metadata and a list of arrays."""
        live_ids = self.defaults.live_ids
        metadata = {
            "held": (live_ids.start, live_ids.stop),
            "clustered": (self.clustered_ids.start, self.clustered_ids.stop),
            "layout": tuple(self.layout),
            "columns": [(column[0].first_id, column[0].record_count) for column in self.grid],
            "rows": [(stripe.variable_slice.start, stripe.variable_slice.stop) for stripe in self.grid[0]],
        }
        arrays: list[NDArray[Any]] = [self.binning.edges, self.binning.categorical, self.defaults.weights]
        arrays += [array for column in self.grid for stripe in column for array in stripe.used_tiles]
        return metadata, arrays + ([self.raw_values.get_rows(live_ids)] if self.raw_values else [])

    @classmethod
    def unpack(cls, metadata: dict[str, Any], arrays: list[NDArray[Any]]) -> IndexSnapshot:
        """Invert `pack`. Raise ValueError if one of `arrays` has the wrong shape or dtype, since kernels have
        no bounds checks.
        """
        edges, categorical, *remaining = arrays

        def pop_array(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
            if not remaining or remaining[0].shape != shape or remaining[0].dtype != dtype:
                raise ValueError(f"expected an array of shape {shape} and dtype {dtype.__name__}")
            return remaining.pop(0)

        binning, live_ids = Binning(edges, categorical), range(*metadata["held"])
        defaults = SearchDefaults(pop_array((binning.variable_count,), np.uint8), live_ids)
        stripes: StripeGrid = []
        for first_id, record_count in metadata["columns"]:
            stripes.append([])
            for band in (slice(*bounds) for bounds in metadata["rows"]):
                band_binning = binning.select(band)
                shapes = tiles.get_shapes(record_count, band_binning.variable_count, binning.bins)
                buffer = tiles.Tiles(*(pop_array(*shape) for shape in shapes))
                stripes[-1].append(Stripe(band_binning, band, first_id, record_count, buffer, defaults))
        raw_rows = pop_array((len(live_ids), binning.variable_count), np.float32) if remaining else None
        raw_values = None if raw_rows is None else RawValues(live_ids.start, len(live_ids), raw_rows)
        layout, clustered_ids = Layout(*metadata["layout"]), range(*metadata["clustered"])
        return cls(binning, defaults, layout, stripes, raw_values, clustered_ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_snapshot, self.pack()


def _unpickle_snapshot(metadata: dict[str, Any], arrays: list[NDArray[Any]]) -> IndexSnapshot:
    """Copy `arrays`, since appends write to them."""
    copies = [tiles.allocate_aligned(array.shape, array.dtype, array) for array in arrays]
    return IndexSnapshot.unpack(metadata, copies)
