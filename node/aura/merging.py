"""Merges the results of stripes searched on threads, on Dask workers or at other sites."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.aura.kernels.query import NO_MATCH
from roadword.node.aura.validation import InputError, validate_integer, validate_ranges


class Matches(NamedTuple):
    """Results by descending score, then ascending id: one row per query, or 1-D for a 1-D query."""

    scores: NDArray[Any]
    ids: NDArray[np.int64]


class Subtotals(NamedTuple):
    """Partial scores of the records `ids` over a subset of variables: one row per query, or 1-D."""

    scores: NDArray[np.int64]
    ids: NDArray[np.int64]


def merge_top_k(parts: Iterable[tuple[ArrayLike, ArrayLike]], k: int) -> Matches:
    """Return the top `k` of `parts`, the (scores, ids) of column stripes with disjoint records."""
    k, pairs = validate_integer("k", k, 1), _validate_parts(parts)
    if any(scores.shape != ids.shape for scores, ids in pairs):
        raise InputError(f"parts must have one id per score, not shapes {_get_shapes(pairs)}")
    scores, ids = (np.concatenate(arrays, axis=-1) for arrays in zip(*pairs, strict=True))
    padding = ids == NO_MATCH
    width = min(k, int((~padding).sum(axis=-1).max(initial=0)))
    order = np.lexsort((ids, -scores, padding), axis=-1)[..., :width]
    return Matches(np.take_along_axis(scores, order, -1), np.take_along_axis(ids, order, -1))


def merge_subtotals(
    parts: Iterable[tuple[ArrayLike, ArrayLike]],
    k: int,
    *,
    start: ArrayLike | None = None,
    stop: ArrayLike | None = None,
) -> Matches:
    """Sum `parts`, the (scores, ids) of row stripes with disjoint variables, by id, and return the top `k`
    among ids in [`start`, `stop`).

    A part that lacks a record contributes 0 to it, as if those variables were missing.
    """
    k, pairs = validate_integer("k", k, 1), _validate_parts(parts)
    if any(ids.shape != scores.shape[-1:] or (ids[1:] <= ids[:-1]).any() for scores, ids in pairs):
        raise InputError(
            f"parts must have one id per column, in ascending order; shapes {_get_shapes(pairs)}"
        )
    ids = pairs[0][1]
    if not all(np.array_equal(ids, part_ids) for _, part_ids in pairs[1:]):
        ids = np.unique(np.concatenate([part_ids for _, part_ids in pairs]))
    totals = np.zeros((*pairs[0][0].shape[:-1], len(ids)), np.int64)
    for scores, part_ids in pairs:
        totals[..., slice(None) if len(part_ids) == len(ids) else np.searchsorted(ids, part_ids)] += scores

    rows = np.atleast_2d(totals)
    live_ids = range(ids[0], ids[-1] + 1) if len(ids) else range(0)
    columns = np.searchsorted(ids, validate_ranges(start, stop, len(rows), live_ids))
    width = min(k, int(np.diff(columns).max(initial=0)))
    best = np.full((2, len(rows), width), NO_MATCH, np.int64)
    for query_index, row in enumerate(rows):
        first, end = columns[query_index % len(columns)]
        selected = first + _select_top_k(row[first:end], k)
        best[:, query_index, : len(selected)] = row[selected], ids[selected]
    return Matches(*(best if totals.ndim == 2 else best[:, 0]))


def _select_top_k(scores: NDArray[np.int64], k: int) -> NDArray[np.intp]:
    """Return the indices of the `k` highest `scores`, in descending order of score."""
    threshold = np.partition(scores, -k)[-k] if len(scores) > k else np.iinfo(np.int64).min
    candidates = np.flatnonzero(scores >= threshold)
    return candidates[np.argsort(-scores[candidates], kind="stable")[:k]]


def _validate_parts(
    parts: Iterable[tuple[ArrayLike, ArrayLike]],
) -> list[tuple[NDArray[Any], NDArray[np.int64]]]:
    pairs = []
    for part_scores, ids in parts:
        scores = np.asarray(part_scores)
        if scores.dtype.kind != "f" or not (scores.size or isinstance(part_scores, np.ndarray)):
            scores = scores.astype(np.int64, copy=False)  # an empty list defaults to float64
        pairs.append((scores, np.asarray(ids, np.int64)))
    if not pairs:
        raise InputError("parts must not be empty")
    if any(scores.ndim not in (1, 2) or scores.shape[:-1] != pairs[0][0].shape[:-1] for scores, _ in pairs):
        raise InputError(f"parts must have 1-D or 2-D scores for the same queries, not {_get_shapes(pairs)}")
    return pairs


def _get_shapes(pairs: list[tuple[NDArray[Any], NDArray[Any]]]) -> list[object]:
    return [(scores.shape, ids.shape) for scores, ids in pairs]
