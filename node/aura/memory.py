"""The correlation matrix memory (Hodge, Jackson and Austin, 2011, sections 2 and 2.1)."""

import os
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.aura.binning import MAX_BINS, Binning
from roadword.node.aura.index import memory_file
from roadword.node.aura.index.index_snapshot import IndexSnapshot
from roadword.node.aura.index.stripe import Stripe
from roadword.node.aura.index.stripe_partitioning import Layout, decode_grid, map_threaded, search_grid
from roadword.node.aura.merging import Matches, Subtotals
from roadword.node.aura.search_parameters import SearchDefaults
from roadword.node.aura.validation import InputError, validate_integer, validate_table, validate_weights


class Memory:
    """A k-NN index whose search returns exactly the top k of `query_vector @ matrix`.

    bins:         bins per variable, 2 to 255. Up to 15 are fastest and use half the memory.
    stripes:      column stripes, which partition the records; `row_stripes` partition the variables.
    binning:      "width", "frequency", or a fixed Binning, which overrides `bins` and `categorical`.
    categorical:  the variables that match only when equal.
    weights:      an integer from 0 to 255 per variable; default 1.
    keep_raw:     also store the values, at 4 bytes each, so that `search` can re-rank.
    max_records:  evict the oldest records beyond this count. Ids do not change.
    threads:      search threads; default one per stripe, up to the CPU count.

    Any number of threads may search while one appends.
    """

    def __init__(
        self,
        bins: int = 15,
        stripes: int = 1,
        *,
        row_stripes: int = 1,
        binning: str | Binning = "width",
        categorical: ArrayLike = (),
        weights: ArrayLike | None = None,
        keep_raw: bool = False,
        max_records: int | None = None,
        threads: int | None = None,
    ) -> None:
        bins = binning.bins if isinstance(binning, Binning) else bins
        self.bins = validate_integer("bins", bins, 2, MAX_BINS)
        self.max_records = None if max_records is None else validate_integer("max_records", max_records, 1)
        stripes = validate_integer("stripes", stripes, 1)
        self._layout = Layout(stripes, validate_integer("row_stripes", row_stripes, 1))
        default_threads = min(stripes * row_stripes, os.cpu_count() or 1)
        self.threads = validate_integer("threads", default_threads if threads is None else threads, 1)
        self._binning, self._categorical, self._weights = binning, categorical, weights
        self._keep_raw = keep_raw
        self._snapshot: IndexSnapshot | None = None

    def fit(self, records: ArrayLike, first_id: int = 0) -> Self:
        """Replace the index with `records` (records x variables, oldest first; NaN is missing), with ids from
        `first_id`.
        """
        rows = validate_table("records", records)
        stop_id = validate_integer("first_id", first_id, 0, 1 << 62) + len(rows)
        rows = rows[-self.max_records :] if self.max_records else rows
        if isinstance(self._binning, Binning):
            validate_table("records", rows, self._binning.variable_count)
            binning = self._extend_binning(rows, self._binning)
        else:
            binning = Binning.fit(rows, self.bins, self._binning, self._categorical)
        weights = np.ones(binning.variable_count) if self._weights is None else self._weights
        live_ids = range(stop_id - len(rows), stop_id)
        defaults = SearchDefaults(validate_weights(weights, binning.variable_count), live_ids)
        self._snapshot = IndexSnapshot.build(rows, binning, defaults, self._layout, self._keep_raw)
        return self

    def append(self, records: ArrayLike) -> Self:
        """Append `records`, one (1-D) or many (2-D), with the next ids. Bin edges do not change."""
        if self._snapshot is None and isinstance(self._binning, Binning):
            self.fit(np.empty((0, self._binning.variable_count)))
        snapshot = self._fitted_snapshot
        rows = np.atleast_2d(validate_table("records", records, snapshot.binning.variable_count))
        live_ids = range(self.ids.start, self.ids.stop + len(rows))
        live_ids = live_ids[-self.max_records :] if self.max_records else live_ids
        self._snapshot = snapshot.apply_changes(rows, self._extend_binning(rows, snapshot.binning), live_ids)
        return self

    def drop_before(self, record_id: int) -> Self:
        """Evict the records with ids below `record_id`."""
        snapshot = self._fitted_snapshot
        drop_count = max(validate_integer("record_id", record_id, 0) - self.ids.start, 0)
        no_rows = np.empty((0, snapshot.binning.variable_count))
        self._snapshot = snapshot.apply_changes(no_rows, snapshot.binning, self.ids[drop_count:])
        return self

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        mask: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        start: ArrayLike | None = None,
        stop: ArrayLike | None = None,
        rerank: int = 0,
    ) -> Matches:
        """Return the scores and ids of the top `k` records for `queries`, one (1-D) or many (2-D).

        Only variables that are True in `mask` and not NaN in the query contribute. `weights` overrides the
        memory's weights. Only ids in [`start`, `stop`) match; each bound is one id, or one per query. The top
        `rerank` candidates are rescored on raw values, as floats.

        With fewer than `k` matching records the result is shorter; uneven rows are padded with NO_MATCH.
        """
        snapshot = self._fitted_snapshot
        request = snapshot.defaults.create_request(queries, mask, weights, start, stop)
        k = validate_integer("k", k, 1)
        width = min(max(k, validate_integer("rerank", rerank, 0)) if rerank else k, request.max_matches)
        reranker = None
        if rerank:
            if not snapshot.raw_values:
                raise InputError(f"rerank={rerank} requires a memory built with keep_raw=True")
            reranker = partial(snapshot.raw_values.rerank, snapshot.binning, k)
        stripes = snapshot.grid
        if len(stripes) == len(stripes[0]) == 1 and (self.threads == 1 or request.is_single):
            matches = stripes[0][0].find_top_k(request, width)
            scores, ids = reranker(request, matches[1]) if reranker else matches
        else:
            scores, ids = search_grid(stripes, request, width, self.threads, reranker)
        return Matches(scores[0], ids[0]) if request.is_single else Matches(scores, ids)

    def subtotals(
        self, queries: ArrayLike, mask: ArrayLike | None = None, *, weights: ArrayLike | None = None
    ) -> Subtotals:
        """Return every record's score for `queries`, for `merge_subtotals`. `mask` and `weights` are as in
        `search`.
        """
        snapshot = self._fitted_snapshot
        request = snapshot.defaults.create_request(queries, mask, weights, None, None)

        def sum_column(column: list[Stripe]) -> Any:
            return sum(stripe.compute_subtotals(request).scores for stripe in column)

        columns = map_threaded(sum_column, snapshot.grid, self.threads)
        scores, live_ids = np.concatenate(columns, axis=1), snapshot.defaults.live_ids
        return Subtotals(scores[0] if request.is_single else scores, np.arange(live_ids.start, live_ids.stop))

    def encode(self, records: ArrayLike) -> NDArray[np.uint8]:
        """Return the bin indices of `records`, in its shape. A missing value gives `bins`."""
        return self.binning.encode(records)

    def matrix(self) -> NDArray[np.uint8]:
        """Return the binary matrix: row `variable * bins + bin`, and one column per id in `ids`."""
        snapshot = self._fitted_snapshot
        codes = decode_grid(snapshot.grid, snapshot.defaults.live_ids)
        bits: NDArray[np.bool_] = codes.T[:, None, :] == np.arange(self.bins)[:, None]
        return bits.reshape(codes.shape[1] * self.bins, len(codes)).astype(np.uint8)

    def query_vector(
        self, query: ArrayLike, mask: ArrayLike | None = None, *, weights: ArrayLike | None = None
    ) -> NDArray[np.int64]:
        """Return the paper's Q for `query`: weight x ((bins - 1)^2 - (bin - query bin)^2) in each row. `mask`
        and `weights` are as in `search`.
        """
        request = self._fitted_snapshot.defaults.create_request(query, mask, weights, None, None)
        centres = self.encode(request.queries).astype(np.int64)[..., None]
        gaps, max_gap = np.arange(self.bins) - centres, self.bins - 1
        gaps = np.where(self.binning.categorical[:, None] & (gaps != 0), max_gap, gaps)
        kernels = (max_gap**2 - gaps**2) * (centres < self.bins) * (request.weights * request.mask)[:, None]
        rows: NDArray[np.int64] = kernels.reshape(len(kernels), self.binning.variable_count * self.bins)
        return rows[0] if request.is_single else rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the memory to `path` atomically."""
        metadata, arrays = self._fitted_snapshot.pack()
        method = None if isinstance(self._binning, Binning) else self._binning
        metadata |= {"binning": method, "max_records": self.max_records}
        memory_file.write_arrays(Path(path), metadata, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str], threads: int | None = None) -> Self:
        """Memory-map the file at `path`, to search with `threads` threads. Appends do not modify it."""
        threads = None if threads is None else validate_integer("threads", threads, 1)
        metadata, arrays = memory_file.read_arrays(Path(path))
        try:
            snapshot = IndexSnapshot.unpack(metadata, arrays)
            memory = cls(
                snapshot.binning.bins,
                snapshot.layout.stripes,
                row_stripes=snapshot.layout.row_stripes,
                binning=metadata["binning"] or snapshot.binning,
                categorical=snapshot.binning.categorical,
                weights=snapshot.defaults.weights,
                keep_raw=snapshot.raw_values is not None,
                max_records=metadata["max_records"],
                threads=threads,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise memory_file.create_corruption_error(Path(path)) from error
        memory._snapshot = snapshot
        return memory

    @property
    def binning(self) -> Binning:
        """The fitted mapping from values to bins."""
        return self._fitted_snapshot.binning

    @property
    def ids(self) -> range:
        """The ids of the stored records."""
        return self._snapshot.defaults.live_ids if self._snapshot else range(0)

    @property
    def parts(self) -> list[list[Stripe]]:
        """The column stripes, oldest first, each a list of its row stripes. Appends do not modify them."""
        return [list(column) for column in self._fitted_snapshot.grid]

    @property
    def nbytes(self) -> int:
        """The size of the stored arrays in bytes, including raw values."""
        return sum(array.nbytes for array in self._fitted_snapshot.pack()[1])

    def __len__(self) -> int:
        return len(self.ids)

    def __sizeof__(self) -> int:
        return self.nbytes if self._snapshot else 0  # Dask uses this for worker memory accounting

    def __copy__(self) -> Self:
        return deepcopy(self)  # a shallow copy would append into the same buffer

    @property
    def _fitted_snapshot(self) -> IndexSnapshot:
        if self._snapshot is None:
            raise InputError("the memory is not fitted; call fit first")
        return self._snapshot

    def _extend_binning(self, rows: NDArray[Any], binning: Binning) -> Binning:
        extended = binning.extend_categories(rows)
        if extended is not binning and isinstance(self._binning, Binning):
            raise InputError("records has a category that is not in the fixed binning")
        return extended
