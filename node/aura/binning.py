"""Maps each value to a bin, and so to a row of the matrix."""

import hashlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.aura.kernels.encoding import encode_rows, normalize_rows, update_min_max
from roadword.node.aura.validation import InputError, as_kernel_array, validate_integer, validate_table

METHODS = ("width", "frequency")
MAX_BINS = 255
CHUNK_VALUES = 1 << 18  # values converted per chunk, so that a large table is never copied in full
QUANTILE_SAMPLE_SIZE = 1 << 14  # maximum records from which quantiles are estimated


class Binning:
    """The bins of each variable. Memories with equal binnings and weights give comparable scores.

    `edges` has one row per variable. A numeric row has bins + 1 non-decreasing edges: bin i covers (edge i,
    edge i + 1], and the outer bins extend to infinity. A categorical row has each bin's category, then NaN. A
    missing value has bin index `bins`.

    `cuts` has the inner edges or categories, padded to the SIMD width, for kernels. `origin` and `width` are
    the lowest edge and the mean bin width, which normalize values for re-ranking.
    """

    def __init__(self, edges: ArrayLike, categorical: ArrayLike = ()) -> None:
        self.edges = validate_table("edges", edges).astype(np.float64)
        self.variable_count = len(self.edges)
        self.bins = validate_integer("bins", self.edges.shape[1] - 1, 2, MAX_BINS)
        self.categorical = _to_categorical_mask(categorical, self.variable_count)
        numeric = self.edges[~self.categorical]
        if not (np.isfinite(numeric).all() and (numeric[:, 1:] >= numeric[:, :-1]).all()):
            raise InputError(f"numeric edges must be finite and non-decreasing, not {numeric!r}")
        self.cuts = np.full((self.variable_count, -(-self.bins // 16) * 16), np.nan)
        self.cuts[~self.categorical, : self.bins - 1] = numeric[:, 1:-1]
        self.cuts[self.categorical, : self.bins] = self.edges[self.categorical, :-1]
        span = self.edges[:, -1] / self.bins - self.edges[:, 0] / self.bins
        self.origin = np.where(self.categorical, 0.0, self.edges[:, 0])
        self.width = np.where(self.categorical | ~(span > 0), 1.0, span)

    @classmethod
    def fit(
        cls, records: ArrayLike, bins: int = 15, method: str = "width", categorical: ArrayLike = ()
    ) -> Self:
        """Fit `bins` bins per variable to `records`, by `method` "width" or "frequency". `categorical` is a
        list of variable indices or a boolean mask.
        """
        rows = validate_table("records", records)
        bins = validate_integer("bins", bins, 2, MAX_BINS)
        if method not in METHODS:
            raise InputError(f"binning must be 'width', 'frequency' or a Binning, not {method!r}")
        if not len(rows):
            raise InputError(f"records of shape {rows.shape} is empty; pass at least one, or a Binning")
        low, high = np.full(rows.shape[1], np.inf), np.full(rows.shape[1], -np.inf)
        for _, values in _iter_chunks(rows):
            update_min_max(values, low, high)
        low[low > high] = 0  # all values missing
        high = np.where(high > low, high, low + np.maximum(np.abs(low), 1))  # constant variable
        fractions = np.linspace(0, 1, bins + 1)
        edges = np.maximum.accumulate(np.outer(low, 1 - fractions) + np.outer(high, fractions), axis=1)
        if method == "frequency":
            _set_quantile_edges(edges, rows)
        is_categorical = _to_categorical_mask(categorical, len(edges))
        edges[is_categorical] = np.nan
        return cls(edges, is_categorical).extend_categories(rows)

    def extend_categories(self, records: NDArray[Any]) -> Self:
        """Return this binning, or a copy that assigns free bins to the new categories in `records`."""
        edges = self.edges
        for variable in np.flatnonzero(self.categorical):
            known = edges[variable][~np.isnan(edges[variable])]
            observed = np.unique(records[:, variable]).astype(np.float64)
            merged = np.concatenate([known, np.setdiff1d(observed[~np.isnan(observed)], known)])
            if len(merged) > self.bins:
                raise InputError(f"variable {variable} has {len(merged)} categories for {self.bins} bins")
            if len(merged) > len(known):
                edges = edges.copy()
                edges[variable, : len(merged)] = merged
        return self if edges is self.edges else type(self)(edges, self.categorical)

    def encode(self, records: ArrayLike) -> NDArray[np.uint8]:
        """Return the bin indices of `records`, in its shape. NaN or an unknown category gives `bins`."""
        array = validate_table("records", records, self.variable_count)
        rows = np.atleast_2d(array)
        codes = np.empty(rows.shape, np.uint8)
        for chunk, values in _iter_chunks(rows):
            encode_rows(values, self.cuts, self.categorical, self.bins, codes[chunk])
        return codes.reshape(array.shape)

    def normalize_records(self, records: NDArray[Any]) -> NDArray[np.float32]:
        """Return `records` in bin widths from `origin`, which keeps float32 precise at any offset. A category
        becomes its bin index.
        """
        normalized = np.empty(records.shape, np.float32)
        for chunk, values in _iter_chunks(records):
            output = normalized[chunk]
            normalize_rows(values, self.cuts, self.categorical, self.bins, self.origin, self.width, output)
        return normalized

    def select(self, variables: ArrayLike | slice) -> Self:
        """Return the binning of `variables`: indices, a boolean mask or a slice."""
        selection: Any = variables
        return type(self)(self.edges[selection], self.categorical[selection])

    @property
    def digest(self) -> str:
        """SHA-256 of the edges and categorical mask, with NaN and zero in canonical form."""
        edges = np.where(np.isnan(self.edges), np.nan, self.edges + 0.0).astype("<f8")
        return hashlib.sha256(edges.tobytes() + self.categorical.tobytes()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binning) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.edges, self.categorical)


def _to_categorical_mask(categorical: ArrayLike, variable_count: int) -> NDArray[np.bool_]:
    array = np.asarray(categorical)
    if array.dtype.kind == "b" and array.shape == (variable_count,):
        return array.copy()
    is_categorical = np.zeros(variable_count, np.bool_)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= variable_count):
        raise InputError(f"categorical must be a mask or indices from 0 to {variable_count - 1}, not {array}")
    is_categorical[array.astype(np.intp)] = True
    return is_categorical


def _iter_chunks(rows: NDArray[Any]) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    chunk_rows = max(1, CHUNK_VALUES // rows.shape[1])
    for start in range(0, len(rows), chunk_rows):
        yield slice(start, start + chunk_rows), as_kernel_array(rows[start : start + chunk_rows], np.float64)


def _set_quantile_edges(edges: NDArray[np.float64], rows: NDArray[Any]) -> None:
    """Set the inner `edges` to the quantiles of `rows`, in place."""
    bins = edges.shape[1] - 1
    sample = rows
    if len(rows) > QUANTILE_SAMPLE_SIZE:  # random, since a stride could alias with the daily cycle
        indices = np.random.default_rng(0).choice(len(rows), QUANTILE_SAMPLE_SIZE, replace=False)
        sample = rows[np.sort(indices)]
    for variable, column in enumerate(sample.T):
        values = column[np.isfinite(column)]
        if len(values) < len(column) // 4:  # too sparse to sample
            values = rows[np.isfinite(rows[:, variable]), variable]
        distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
        if len(distinct) > 1:
            inner = distinct[_find_bin_ends(counts.cumsum(), bins)]
            low, high = min(edges[variable, 0], distinct[0]), max(edges[variable, -1], distinct[-1])
            edges[variable] = low, *inner, high


def _find_bin_ends(cumulative_counts: NDArray[np.int64], bins: int) -> list[int]:
    """Return the index of the last distinct value in each bin but the final one. A frequent value occupies
    exactly one bin.
    """
    if len(cumulative_counts) <= bins:  # one bin per value, spaced to span the full range of gaps
        return [bin_index * (len(cumulative_counts) - 1) // (bins - 1) for bin_index in range(bins - 1)]
    bin_ends, bin_end, binned_count = [], -1, 0
    for remaining_bins in range(bins, 1, -1):
        target_count = binned_count - (binned_count - cumulative_counts[-1]) // remaining_bins
        quantile_index = int(cumulative_counts.searchsorted(target_count))
        bin_end = min(max(quantile_index, bin_end + 1), len(cumulative_counts) - remaining_bins)
        bin_ends.append(bin_end)
        binned_count = cumulative_counts[bin_end]
    return bin_ends
