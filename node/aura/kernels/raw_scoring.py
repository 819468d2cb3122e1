"""Kernels that score records on raw values, for re-ranking."""

from typing import Any

import numpy as np

from roadword.node.aura.kernels import simd
from roadword.node.aura.kernels.query import NO_MATCH
from roadword.node.common.jit import jit_inline, jit_kernel


@jit_inline
def _compute_raw_penalty(record: Any, query: Any, weights: Any, categorical: Any, max_gap: int) -> float:
    total = 0.0
    for variable in range(len(query)):
        gap = np.float64(record[variable]) - query[variable]
        is_mismatch = np.isnan(gap) | (categorical[variable] & (gap != 0))
        square = max_gap * max_gap if is_mismatch else gap * gap
        total += 0.0 if np.isnan(query[variable]) else weights[variable] * square
    return total


@jit_kernel
def score_candidates(
    storage: Any, queries: Any, weights: Any, candidate_ids: Any, penalties: Any, max_scores: Any
) -> None:
    """Write the penalty of each of `candidate_ids` to `penalties`, and each query's highest possible score to
    `max_scores`.
    """
    records, first_id, categorical, max_gap = storage
    variable_count = len(weights)
    for row in range(len(queries)):
        query, max_scores[row, 0] = queries[row], 0
        for variable in range(variable_count):
            max_scores[row, 0] += 0.0 if np.isnan(query[variable]) else weights[variable] * max_gap * max_gap
        for record_id in candidate_ids[row]:
            simd.prefetch(records, max(record_id - first_id, 0) * variable_count)
        for rank, record_id in enumerate(candidate_ids[row]):
            if record_id == NO_MATCH:
                penalties[row, rank] = np.inf
            else:
                values = records[record_id - first_id]
                penalties[row, rank] = _compute_raw_penalty(values, query, weights, categorical, max_gap)
