"""Search arguments, validated once for all stripes and threads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.aura import validation

SCALAR_ID_TYPES = (int, np.integer, type(None))


class SearchRequest(NamedTuple):
    queries: NDArray[np.float64]  # 2-D
    weights: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    ranges: NDArray[np.int64]  # (start, stop) rows: one in total, or one per query
    max_matches: int  # length of the longest id range
    is_single: bool  # whether the query was 1-D

    def select_queries(self, rows: slice) -> SearchRequest:
        """Return the request for the queries in `rows`."""
        ranges = self.ranges if len(self.ranges) == 1 else self.ranges[rows]
        return self._replace(queries=self.queries[rows], ranges=ranges)

    def select_variables(self, columns: slice) -> SearchRequest:
        """Return the request restricted to the variables in `columns`."""
        queries = np.ascontiguousarray(self.queries[:, columns])
        return self._replace(queries=queries, weights=self.weights[columns], mask=self.mask[columns])


class SearchDefaults:
    """Default search arguments, precomputed because a search may take only microseconds."""

    def __init__(self, weights: NDArray[np.uint8], live_ids: range) -> None:
        self.weights, self.live_ids = weights, live_ids
        self._mask = np.ones(len(weights), np.bool_)
        self._ranges = np.array([[live_ids.start, live_ids.stop]], np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_defaults, (self.weights.tobytes(), self.live_ids)

    def create_request(
        self,
        queries: ArrayLike,
        mask: ArrayLike | None,
        weights: ArrayLike | None,
        start: ArrayLike | None,
        stop: ArrayLike | None,
    ) -> SearchRequest:
        """Validate the arguments of `Memory.search` and substitute the defaults for None."""
        variable_count = len(self.weights)
        rows = validation.validate_table("queries", queries, variable_count)
        rows = validation.as_kernel_array(rows, np.float64)
        if is_single := rows.ndim == 1:
            rows = rows[None]
        if start is None and stop is None:
            ranges, max_matches = self._ranges, len(self.live_ids)
        elif isinstance(start, SCALAR_ID_TYPES) and isinstance(stop, SCALAR_ID_TYPES):
            lowest, highest = self.live_ids.start, self.live_ids.stop
            first = lowest if start is None else min(max(int(start), lowest), highest)
            end = highest if stop is None else max(min(int(stop), highest), first)
            ranges, max_matches = np.array([[first, end]], np.int64), end - first
        else:
            ranges = validation.validate_ranges(start, stop, len(rows), self.live_ids)
            max_matches = int((ranges[:, 1] - ranges[:, 0]).max(initial=0))
        weights = self.weights if weights is None else validation.validate_weights(weights, variable_count)
        mask = self._mask if mask is None else validation.validate_mask(mask, variable_count)
        return SearchRequest(rows, weights, mask, ranges, max_matches, is_single)


def _unpickle_defaults(weights: bytes, live_ids: range) -> SearchDefaults:
    return SearchDefaults(np.frombuffer(weights, np.uint8).copy(), live_ids)
