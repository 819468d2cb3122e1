import numpy as np
import pytest

from roadword.node.aura import Binning, Memory
from roadword.node.aura.linear_scan import LinearScan
from roadword.node.common.errors import RoadwordError


@pytest.mark.parametrize(("bins", "k"), [(2, 10), (8, 1000), (15, 80), (48, 80), (255, 10)])
def test_scan_matches_memory_search(bins, k):
    random, weights = np.random.default_rng(bins), np.array([255, 1, 3, 2, 9])
    edges = np.sort(random.normal(size=(5, bins + 1)).round(1))  # some edges repeat
    edges[4] = [*range(bins), np.nan]
    # Many values tie, or are within a rounding error of an edge.
    table = random.normal(size=(5, 640)).round(1).astype(np.float32)
    table[4] = random.integers(bins, size=640)
    table[random.random(table.shape) < 0.05] = np.nan
    binning, records, queries = Binning(edges, [4]), table[:, :600], table[:, 600:]
    memory = Memory(binning=binning, weights=weights).fit(records.T)
    assert (
        LinearScan(binning, weights, records).find_best(queries, k).tolist()
        == memory.search(queries.T, k).ids.tolist()
    )


def test_maximum_penalty_fits_and_more_variables_are_rejected():
    def find_top_ids(variable_count):
        binning, records = Binning([range(256)] * variable_count), np.array([[255, 0, 200]] * variable_count)
        return (
            LinearScan(binning, np.full(variable_count, 255), records)
            .find_best(np.zeros((variable_count, 1)), 3)
            .tolist()
        )

    assert find_top_ids(256) == [[1, 2, 0]]
    with pytest.raises(RoadwordError, match="from 1 to 256"):
        find_top_ids(257)
