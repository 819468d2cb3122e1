import pytest
from scipy.stats import ttest_rel

from roadword.harness.output.statistics import compute_paired_difference


def test_interval_matches_a_manual_calculation():
    # Differences 1, 2, 3: mean 2, standard deviation 1, and t is 4.303 at two degrees of freedom.
    difference = compute_paired_difference([101, 12, 53], [100, 10, 50])
    assert difference.mean == 2
    assert difference.margin == pytest.approx(4.303 / 3**0.5, abs=1e-3)
    assert not difference.is_significant


def test_interval_matches_the_paired_t_test():
    values, baseline = [9.1, 30.2, 14.0, 7.7, 21.5], [11.0, 33.1, 15.2, 10.1, 22.9]
    difference = compute_paired_difference(values, baseline)
    assert difference.interval == pytest.approx(tuple(ttest_rel(values, baseline).confidence_interval()))
    assert difference.is_significant


def test_one_pair_has_no_interval():
    difference = compute_paired_difference([1], [100])
    assert (difference.mean, difference.interval, difference.is_significant) == (-99, None, False)


def test_equal_values_are_not_significant():
    assert not compute_paired_difference([1, 2], [1, 2]).is_significant


def test_unequal_lengths_are_rejected():
    with pytest.raises(ValueError, match="shorter"):
        compute_paired_difference([1, 2], [1])
