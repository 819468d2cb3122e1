import numpy as np
import pytest

from roadword.node.common.tabular.table import BLOCK_ROWS, factorize


@pytest.mark.parametrize(
    "choices",
    [
        np.array([-128, 0, 127], np.int8),
        np.array([5, 1 << 40]),
    ],
)
def test_factorize_equals_numpy_unique(choices):
    data = np.random.default_rng(0).choice(choices, 2 * BLOCK_ROWS + 1)
    distinct, codes = factorize(data)
    np.testing.assert_array_equal(distinct, np.unique(data))
    np.testing.assert_array_equal(distinct[codes], data)
