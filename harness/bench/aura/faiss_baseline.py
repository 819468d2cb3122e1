"""FAISS indexes configured for the same search as `Memory`."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from roadword.node.aura import Memory

BLOCK_SIZES = (32, 64, 96, 128)


def build_flat_index(records: NDArray[np.float32]) -> Any:
    """Return an exact Euclidean index of `records`."""
    index = faiss.IndexFlatL2(records.shape[1])
    index.add(records)
    return index


def build_fast_scan_indexes(memory: Memory, records: NDArray[np.float32]) -> list[Any]:
    """Return a FastScan index of `records` per block size, with one 4-bit subquantizer per variable whose
    centroids are the bins of `memory`.
    """
    edges, variable_count = memory.binning.edges, records.shape[1]
    midpoints = (edges[:, :-1] + edges[:, 1:]) / 2
    # The 16th centroid repeats the 15th: a distant one would coarsen FastScan's 8-bit tables.
    centroids = np.pad(midpoints, ((0, 0), (0, 16 - memory.bins)), mode="edge").astype(np.float32)
    pq_index = faiss.IndexPQ(variable_count, variable_count, 4)
    faiss.copy_array_to_vector(centroids.ravel(), pq_index.pq.centroids)
    pq_index.is_trained = True
    codes = np.pad(memory.encode(records), ((0, 0), (0, variable_count % 2)))
    pq_index.add_sa_codes(codes[:, ::2] | codes[:, 1::2] << 4)
    convert: Any = faiss.IndexPQFastScan
    indexes = [convert(pq_index, size) for size in BLOCK_SIZES]
    for index in indexes:
        index.referenced_objects = [pq_index]
    return indexes
