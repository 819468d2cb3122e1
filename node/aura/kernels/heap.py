"""A fixed-size binary max-heap that retains the k smallest keys."""

from typing import Any

from roadword.node.common.jit import jit_inline, jit_subroutine

EMPTY_KEY = (1 << 63) - 1


@jit_inline
def clear_keys(heap: Any) -> None:
    """Fill `heap` with EMPTY_KEY."""
    for index in range(len(heap)):
        heap[index] = EMPTY_KEY


@jit_inline
def replace_largest(heap: Any, size: int, key: int) -> None:
    """Replace the root of the first `size` entries of `heap` with `key`, and sift it down."""
    parent, child = 0, 1
    while child < size:
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] <= key:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = key


@jit_subroutine
def sort_keys(heap: Any) -> None:
    """Heapsort `heap` in place, in ascending order."""
    for size in range(len(heap) - 1, 0, -1):
        last, heap[size] = heap[size], heap[0]
        replace_largest(heap, size, last)
