"""Merges the sites' search responses, with the functions that merge a memory's stripes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from roadword.node.aura import Matches, merge_subtotals, merge_top_k
from roadword.node.roadside.controller import messages as m


def is_valid_response(request: m.SearchRequest, response: m.SearchResponse) -> bool:
    """Return whether the sizes, scores and steps in `response` are possible for `request`."""
    sizes = [(span.stop - span.start) * response.width for span in request.spans if not span.exclusive]
    return (
        sizes == [len(subtotal) for subtotal in response.subtotals]
        and len(response.scores) == len(response.steps)
        and all(0 <= score <= len(request.bins) * m.MAX_VARIABLE_SCORE for score in response.scores)
        and all(any(span.start <= step < span.stop for span in request.spans) for step in response.steps)
    )


def merge_responses(
    requests: Mapping[str, m.SearchRequest], responses: Mapping[str, m.SearchResponse], k: int
) -> Matches:
    """Sum the subtotals of each shared span, and return the top `k` positive scores of all spans."""
    candidates: list[Any] = [([], [])]
    subtotals_by_span = defaultdict(list)
    for site, response in responses.items():
        candidates.append((response.scores, response.steps))
        shared = [span for span in requests[site].spans if not span.exclusive]
        for span, subtotal in zip(shared, response.subtotals, strict=True):
            subtotals_by_span[span.start, span.stop].append(np.frombuffer(subtotal, f"<u{response.width}"))
    for bounds, span_subtotals in subtotals_by_span.items():
        steps = np.arange(*bounds)
        candidates.append(merge_subtotals([(subtotal, steps) for subtotal in span_subtotals], k))
    scores, steps = merge_top_k(candidates, k)
    return Matches(scores[scores > 0], steps[scores > 0])
