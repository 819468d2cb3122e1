"""Re-ranks candidates on raw values, which removes the quantization error of binning."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadword.node.aura.binning import Binning
from roadword.node.aura.kernels.query import NO_MATCH
from roadword.node.aura.kernels.raw_scoring import score_candidates
from roadword.node.aura.search_parameters import SearchRequest


@dataclass(frozen=True, eq=False)
class RawValues:
    """The output of `Binning.normalize_records` for the stored records, in id order."""

    first_id: int
    count: int
    buffer: NDArray[np.float32]  # capacity may exceed `count`

    def get_rows(self, ids: range) -> NDArray[np.float32]:
        """Return a view of the records `ids`."""
        return self.buffer[ids.start - self.first_id : ids.stop - self.first_id]

    def append_rows(self, rows: NDArray[np.float32], live_ids: range, spare_count: int) -> RawValues:
        """Return the values with `rows` appended. A reallocation retains only `live_ids`, and reserves
        `spare_count` further rows.
        """
        count = self.count + len(rows)
        if count <= len(self.buffer):
            self.buffer[self.count : count] = rows
            return RawValues(self.first_id, count, self.buffer)
        retained = self.get_rows(range(live_ids.start, self.first_id + self.count))
        buffer = np.empty((len(live_ids) + spare_count, rows.shape[1]), np.float32)
        appended = rows[len(rows) + len(retained) - len(live_ids) :]
        np.concatenate([retained, appended], out=buffer[: len(live_ids)])
        return RawValues(live_ids.start, len(live_ids), buffer)

    def rerank(
        self, binning: Binning, k: int, request: SearchRequest, candidate_ids: NDArray[np.int64]
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return the scores and ids of the top `k` of each row of `candidate_ids`, using the parabolic kernel
        on unquantized values.
        """
        candidate_ids = np.sort(candidate_ids.view(np.uint64)).view(np.int64)  # by id, NO_MATCH last
        penalties, max_scores = np.empty(candidate_ids.shape), np.empty((len(candidate_ids), 1))
        queries = binning.normalize_records(request.queries)
        weights = (request.weights * request.mask).astype(np.float32)
        storage = self.buffer, self.first_id, binning.categorical, binning.bins - 1
        score_candidates(storage, queries, weights, candidate_ids, penalties, max_scores)
        order = np.arange(len(candidate_ids))[:, None], penalties.argsort(kind="stable")[:, :k]
        ids = candidate_ids[order]
        return np.where(ids == NO_MATCH, NO_MATCH, max_scores - penalties[order]), ids
