"""Exhaustive search with `Memory`'s results, for too few queries to amortize building an index."""

import numpy as np
from numpy.typing import NDArray

from roadword.node.aura.binning import Binning
from roadword.node.aura.kernels.encoding import encode_columns
from roadword.node.aura.kernels.scoring import ID_BITS, MAX_UINT32_TERMS, compute_sort_keys
from roadword.node.aura.validation import as_kernel_array, validate_integer

MAX_SCAN_QUERIES = 128


class LinearScan:
    """Scores every record. Tables are variables x records, so each variable is contiguous."""

    def __init__(self, binning: Binning, weights: NDArray[np.int64], records: NDArray[np.float32]) -> None:
        validate_integer("binning.variable_count", binning.variable_count, 1, MAX_UINT32_TERMS)
        self._binning, self._weights = binning, weights
        self._codes = self._encode_table(records)

    def find_best(self, queries: NDArray[np.float32], k: int) -> NDArray[np.int64]:
        """Return the ids of the top `k` records for each column of `queries`, by descending score, then
        ascending id.
        """
        categorical, bins, record_count = self._binning.categorical, self._binning.bins, self._codes.shape[1]
        query_codes = self._encode_table(queries).T.copy()
        keys, penalties = np.empty(record_count, np.uint64), np.empty(record_count, np.uint32)
        best = np.empty((len(query_codes), min(k, record_count)), np.uint64)
        for query, row in zip(query_codes, best, strict=True):
            compute_sort_keys(self._codes, query, self._weights, categorical, bins, penalties, keys)
            keys.partition(len(row) - 1)
            row[:] = keys[: len(row)]
        best.sort()
        return best.view(np.int64) & ((1 << ID_BITS) - 1)

    def _encode_table(self, table: NDArray[np.float32]) -> NDArray[np.uint8]:
        binning, codes = self._binning, np.empty(table.shape, np.uint8)
        table = as_kernel_array(table, np.float32)
        encode_columns(table, binning.cuts, binning.categorical, binning.bins, codes)
        return codes
