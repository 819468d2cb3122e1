"""A site's history as AURA memories, binned as a controller's BinningSpec requires. Not thread-safe."""

import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.history.variables import Values
from roadword.node.aura import Binning, ClusterMemory, Memory, merge_top_k
from roadword.node.common.dask_client import connect_scheduler
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.global_binning import compute_global_binning, create_numeric_binning

MAX_CACHED_SPECS = 2
RECENT_DAYS = 1  # indexed separately, and rebuilt whenever a reading arrives
STALE_DAYS = 2  # of additional steps, after which all memories are rebuilt
BLOCK_VALUES = 1 << 20


class VariableBounds:
    """Each variable's minimum and maximum, and the bounds of the steps in which it has readings."""

    def __init__(self, variable_count: int) -> None:
        self.ranges = np.full((2, variable_count), np.nan, "<f4")
        self.step_bounds = np.array([[m.MAX_STEP], [0]], "<i8").repeat(variable_count, axis=1)

    def extend(self, site: Site, start: int, stop: int) -> VariableBounds:
        """Return a copy that also covers the rows of `site` from `start` to `stop`."""
        extended = VariableBounds(0)
        extended.ranges, extended.step_bounds = self.ranges.copy(), self.step_bounds.copy()
        (low, high), (first, end) = extended.ranges, extended.step_bounds
        block_rows = max(1, BLOCK_VALUES // max(len(site.variables), 1))
        first_step = site.grid.start_s // site.grid.step_s
        for offset in range(start, stop, block_rows):
            block = site.get_held_rows(offset, min(offset + block_rows, stop))
            finite = np.isfinite(block)
            np.fmin(low, np.fmin.reduce(block), out=low)
            np.fmax(high, np.fmax.reduce(block), out=high)
            has_reading, step = finite.any(axis=0), first_step + offset
            np.minimum(first, step + finite.argmax(axis=0), out=first, where=has_reading)
            np.maximum(end, step + len(block) - finite[::-1].argmax(axis=0), out=end, where=has_reading)
        return extended


class MaskedRows:
    """The `rows` of a site with coarse readings held, and NaN for those that the BinningSpec excludes."""

    def __init__(self, site: Site, rows: range, start_steps: NDArray[np.int64], binning: Binning):
        self._site, self._rows = site, rows
        self._start_steps, self._binning = start_steps, binning

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice) -> Values:
        selected, grid = self._rows[rows], self._site.grid
        values = self._site.get_held_rows(selected.start, selected.stop)[:, : len(self._start_steps)]
        first = grid.start_s // grid.step_s + selected.start
        masked_columns = np.flatnonzero(self._start_steps > first)
        if len(masked_columns) or self._binning.categorical.any():
            values = values.copy()
            for column in masked_columns:
                values[: self._start_steps[column] - first, column] = np.nan
            for column in np.flatnonzero(self._binning.categorical):  # a label added after the BinningSpec
                values[~np.isin(values[:, column], self._binning.edges[column]), column] = np.nan
        return values


class BinnedIndex:
    """The memories for one BinningSpec, built lazily."""

    def __init__(self, spec: m.BinningSpec, site: Site) -> None:
        self.start_steps = np.frombuffer(spec.start_steps, "<i8")
        variables = site.variables[: len(self.start_steps)]  # later variables need a new spec
        if m.compute_digest([variable.name for variable in variables]) != spec.names:
            raise RoadwordError("its variables have just changed")
        edges = create_numeric_binning(np.frombuffer(spec.ranges, "<f4").reshape(2, len(variables))).edges
        for column, labels in spec.labels.items():
            codes = {label: code for code, label in enumerate(variables[column].labels or ())}
            edges[column] = np.nan
            edges[column, : len(labels)] = [codes.get(label, -1 - i) for i, label in enumerate(labels)]
        self.binning = Binning(edges, list(spec.labels))
        # A value that falls in each bin, and NaN for MISSING.
        self.samples = np.where(self.binning.categorical[:, None], edges, np.roll(edges, -1, axis=1))
        self.samples[~self.binning.categorical, m.BIN_COUNT - 1] = np.inf
        self.samples[:, m.MISSING] = np.nan
        self.base_memory: Memory | ClusterMemory | None = None
        self.recent_memory: Memory | None = None


class SiteIndex:
    def __init__(self, directory: Path, scheduler: str | None) -> None:
        self.site = Site(directory)
        self._client = connect_scheduler(scheduler) if scheduler else None
        self._indices: dict[bytes, BinnedIndex] = {}
        self._cache_key: object = None  # the inputs of the base memories
        self._checksum: object = None
        self._base_steps = 0
        self.refresh()
        if self.site.grid.steps and self.site.variables:  # load the JIT kernels before the first query
            spec, steps = compute_global_binning({"": self.catalogue}).specs[""], self.catalogue.steps
            spans = [m.Span(steps.start, steps.stop, True), m.Span(steps.stop - 1, steps.stop, False)]
            bins = bytes(len(self.site.variables))
            digest = m.compute_digest(spec)
            self.handle_request(m.SearchRequest(spec_digest=digest, spec=spec, bins=bins, k=1, spans=spans))

    def close(self) -> None:
        self._indices.clear()
        if self._client:
            self._client.close()

    def refresh(self) -> None:
        """Update the catalogue and invalidate memories after appends and imports."""
        site = self.site
        changed = site.refresh()
        grid, values, variables = site.grid, site.values(), site.variables
        self._first_step, day_steps = grid.start_s // grid.step_s, max(DAY_S // grid.step_s, 1)
        cache_key = site.generation, grid.start_s, len(variables)
        is_stale = not 0 <= grid.steps - self._base_steps <= (RECENT_DAYS + STALE_DAYS) * day_steps
        if is_stale or cache_key != self._cache_key:
            self._cache_key, self._checksum = cache_key, None
            self._base_steps = max(grid.steps - RECENT_DAYS * day_steps, 0)
            self._bounds = VariableBounds(len(variables)).extend(site, 0, self._base_steps)
            self._indices.clear()
        recent_values = np.ascontiguousarray(values[self._base_steps :])
        if (checksum := zlib.crc32(recent_values.data)) == self._checksum and not changed:
            return
        self._checksum = checksum
        bounds = self._bounds.extend(site, self._base_steps, grid.steps)
        for binned in self._indices.values():
            binned.recent_memory = None
        self.catalogue = m.Catalogue(
            grid,
            [variable.name for variable in variables],
            [variable.sensor for variable in variables],
            {column: v.labels for column, v in enumerate(variables) if v.labels is not None},
            bounds.ranges.tobytes(),
            bounds.step_bounds.tobytes(),
        )
        compressed = zlib.compress(msgspec.msgpack.encode(self.catalogue))
        self.catalogue_response = m.GetCatalogueResponse(compressed)

    def handle_request(self, request: m.GetBinsRequest | m.SearchRequest) -> m.Response:
        """Return the local bins or the search result for `request`."""
        binned = self._indices.pop(request.spec_digest, None)
        if not binned:
            if not request.spec:
                return m.ErrorResponse("it lacks the shared binning", needs_spec=True)
            binned = BinnedIndex(request.spec, self.site)
        self._indices[request.spec_digest] = binned
        if len(self._indices) > MAX_CACHED_SPECS:
            del self._indices[next(iter(self._indices))]

        bins = np.frombuffer(request.bins, np.uint8).copy()
        is_local, row = bins == m.LOCAL, request.step - self._first_step
        bins[is_local] = m.MISSING
        if is_local.any() and 0 <= row < self.site.grid.steps:
            values = self.site.get_held_rows(row, row + 1)[0, : len(bins)]
            bins[is_local] = binned.binning.encode(values)[is_local]
        if isinstance(request, m.GetBinsRequest):
            return m.GetBinsResponse(bins.tobytes())
        query = binned.samples[np.arange(len(bins)), bins]
        return self._search_index(binned, query, request, int((bins[is_local] < m.BIN_COUNT).sum()))

    def _search_index(
        self, binned: BinnedIndex, query: NDArray[Any], request: m.SearchRequest, local_count: int
    ) -> m.SearchResponse:
        memories: list[Any] = self._get_memories(binned)
        dtype = np.min_scalar_type(int((~np.isnan(query)).sum()) * m.MAX_VARIABLE_SCORE).newbyteorder("<")
        shared = [span for span in request.spans if not span.exclusive]
        size = sum(abs(span.stop - span.start) for span in shared) * dtype.itemsize
        if size > m.MAX_RESPONSE_BYTES - 65_536:
            raise RoadwordError(
                f"its subtotals exceed {m.MAX_RESPONSE_BYTES >> 20} MB; query a shorter period"
            )
        buffers = [np.zeros(span.stop - span.start, dtype) for span in shared]
        for memory in memories if shared else ():
            sums, ids = memory.subtotals(query).scores, memory.ids
            for span, dest in zip(shared, buffers, strict=True):
                start, stop = max(span.start, ids.start), min(span.stop, ids.stop)
                if start < stop:
                    dest[start - span.start : stop - span.start] = sums[start - ids.start : stop - ids.start]
        matches = [
            memory.search(query, request.k, start=span.start, stop=span.stop)
            for span in request.spans
            for memory in memories
            if span.exclusive and span.start < memory.ids.stop and memory.ids.start < span.stop
        ]
        scores, steps = merge_top_k(matches or [([], [])], request.k)
        width: Any = dtype.itemsize
        subtotals = [buffer.tobytes() for buffer in buffers]
        return m.SearchResponse(local_count, scores.tolist(), steps.tolist(), subtotals, width)

    def _get_memories(self, binned: BinnedIndex) -> list[Memory | ClusterMemory]:
        site, first, binning = self.site, self._first_step, binned.binning
        if binned.base_memory is None and self._base_steps:
            rows = MaskedRows(site, range(self._base_steps), binned.start_steps, binning)
            if self._client:
                binned.base_memory = ClusterMemory(self._client, binning=binning).fit(rows, first)
            else:
                binned.base_memory = Memory(binning=binning).fit(rows[:], first)
        if binned.recent_memory is None and site.grid.steps > self._base_steps:
            first += self._base_steps
            rows = MaskedRows(site, range(self._base_steps, site.grid.steps), binned.start_steps, binning)
            binned.recent_memory = Memory(binning=binning).fit(rows[:], first)
        return [memory for memory in (binned.base_memory, binned.recent_memory) if memory is not None]
