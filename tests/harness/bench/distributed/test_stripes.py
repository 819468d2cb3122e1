import pytest

from roadword.harness.bench.distributed.stripes import find_break_even


@pytest.mark.parametrize(
    ("ratios", "expected_label", "expected_millions"),
    [
        ([9, 0.9, 1.1, 0.6], "pays from", 4),
        ([9, 0.9, 0.7, 0.6], "pays from", 0.1),
        ([9, 5, 3, 2], "does not pay at", 4),
    ],
)
def test_break_even_is_the_size_after_the_last_ratio_above_one(ratios, expected_label, expected_millions):
    assert find_break_even(1, ratios)[:2] == (f"Dask, batch of 1, {expected_label}", expected_millions)
