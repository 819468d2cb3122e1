"""Principal direction divisive partitioning: groups similar records so that search can prune tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.aura.kernels.tiles import LANES, count_tiles
from roadword.node.common.jit import jit_inline, jit_kernel

SAMPLE_SIZE = 64  # records from which a partition's principal direction is estimated
POWER_ITERATIONS = 3


def cluster_records(codes: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return a permutation of the rows of `codes`, by recursive splits along the principal direction.

    A sort key has the projection in its high 32 bits and the record index in its low 32 bits.
    """
    keys = np.arange(len(codes), dtype=np.int64)
    sample = np.empty((SAMPLE_SIZE, codes.shape[1]), np.float32)
    mean, direction = np.empty((2, codes.shape[1]), np.float32)
    quantized = np.empty(codes.shape[1], np.int16)
    stack = [keys]
    while stack:
        subset = stack.pop()
        if len(subset) <= LANES:
            continue
        below_mean_count = _project_records(codes, subset, sample, mean, direction, quantized)
        # The mean separates clusters better than the median. Split on a tile boundary, at bounded depth.
        tile_count = count_tiles(len(subset))
        min_tiles = max(1, tile_count // 8)
        split = LANES * min(max(round(below_mean_count / LANES), min_tiles), tile_count - min_tiles)
        subset.partition(split)
        stack += subset[split:], subset[:split]
    return keys & 0xFFFFFFFF


@jit_inline
def _sample_records(codes: Any, keys: Any, sample: Any, mean: Any) -> None:
    """Fill `sample` with evenly spaced records, centred on their `mean`."""
    for variable in range(len(mean)):
        mean[variable] = 0
    for row in range(SAMPLE_SIZE):
        record = keys[row * len(keys) // SAMPLE_SIZE] & 0xFFFFFFFF
        for variable in range(len(mean)):
            sample[row, variable] = codes[record, variable]
            mean[variable] += sample[row, variable]
    for row in range(SAMPLE_SIZE):
        for variable in range(len(mean)):
            sample[row, variable] -= mean[variable] * np.float32(1 / SAMPLE_SIZE)


@jit_inline
def _find_direction(sample: Any, direction: Any, quantized: Any) -> None:
    """Write the principal direction of `sample` to `quantized`, as int16 for fast multiplication."""
    for variable in range(len(quantized)):
        quantized[variable] = sample[0, variable] - sample[SAMPLE_SIZE // 2, variable] + 1
    for _ in range(POWER_ITERATIONS):
        for variable in range(len(quantized)):
            direction[variable] = 0
        for row in range(SAMPLE_SIZE):
            projection = np.float32(0)
            for variable in range(len(quantized)):
                projection += sample[row, variable] * np.float32(quantized[variable])
            for variable in range(len(quantized)):
                direction[variable] += projection * sample[row, variable]
        max_component = 1e-9
        for variable in range(len(quantized)):
            max_component = max(max_component, abs(direction[variable]))
        for variable in range(len(quantized)):
            quantized[variable] = direction[variable] * (127 / max_component)


@jit_kernel
def _project_records(codes: Any, keys: Any, sample: Any, mean: Any, direction: Any, quantized: Any) -> int:
    """Store each record's projection in its key, and return the count below the mean projection."""
    _sample_records(codes, keys, sample, mean)
    _find_direction(sample, direction, quantized)
    total = 0
    for index in range(len(keys)):
        record = keys[index] & 0xFFFFFFFF
        projection = np.int32(0)
        for variable in range(len(quantized)):
            projection = np.int32(projection + codes[record, variable] * quantized[variable])
        keys[index] = np.int64(projection) << 32 | record
        total += int(projection)
    mean_key, below_count = total // len(keys) << 32, 0
    for index in range(len(keys)):
        below_count += keys[index] < mean_key
    return below_count
