import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from roadword.node.aura import Binning, Memory
from roadword.node.common.errors import RoadwordError

VALUES = st.floats(-1e30, 1e30) | st.sampled_from([np.nan, np.inf, -np.inf, 0.0, 1.0])


@given(arrays(float, (40, 2), elements=VALUES), st.integers(2, 255), st.sampled_from(["width", "frequency"]))
def test_encode_matches_searchsorted(values, bins, method):
    binning = Binning.fit(values[:20], bins, method)
    for column, codes, edges in zip(values.T, binning.encode(values).T, binning.edges, strict=True):
        assert (
            codes.tolist() == np.where(np.isnan(column), bins, np.searchsorted(edges[1:-1], column)).tolist()
        )


def count_per_frequency_bin(values, bins):
    column = np.array(values, float)[:, None]
    return np.bincount(Binning.fit(column, bins, "frequency").encode(column)[:, 0], minlength=bins).tolist()


def test_frequency_binning_balances_counts():
    assert count_per_frequency_bin(np.arange(100) ** 3, 4) == [25] * 4
    assert count_per_frequency_bin([0] * 70 + list(range(1, 31)), 4) == [70, 10, 10, 10]
    assert count_per_frequency_bin([0] + [1] * 99, 4) == [1, 0, 0, 99]
    periodic_counts = count_per_frequency_bin(np.arange(288 * 288) % 288, 8)
    assert max(periodic_counts) < 1.2 * min(periodic_counts)


def test_constant_variable_distinguishes_appended_values():
    memory = Memory().fit([[5.0, np.nan]] * 3).append([[9, 0.1], [9, 0.9]])
    assert memory.search([9, 0.9], 3).ids.tolist() == [4, 3, 0]


def test_categories_match_exactly_and_use_free_bins():
    memory = Memory(bins=4, categorical=[0]).fit([[30], [10], [20]])
    np.testing.assert_array_equal(memory.search([20]), [[9, 0, 0], [2, 0, 1]])
    assert memory.search([15]).scores.tolist() == [0, 0, 0]
    np.testing.assert_array_equal(memory.append([15]).search([15], 2), [[9, 0], [3, 0]])
    with pytest.raises(RoadwordError, match="variable 0 has 5 categories for 4 bins"):
        memory.append([99])
    assert len(memory) == 4


def test_fixed_binning_is_immutable():
    binning = Binning.fit([[1, 0], [2, 9]], categorical=[True, False])
    assert Binning(binning.edges.tolist(), [0]) == binning != Binning.fit([[1, 0], [2, 8]], categorical=[0])
    with pytest.raises(RoadwordError, match="not in the fixed binning"):
        Memory(binning=binning).fit([[3, 0]])
    with pytest.raises(RoadwordError, match="non-decreasing"):
        Binning([[0, 2, 1]])
