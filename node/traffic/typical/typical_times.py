"""Estimates each segment's typical travel time now, by shrinking the table's means towards a prior.

The prior is the delay model's mean, scaled to the level of the whole table and of each road class. The
shrinkage depends on how much of the variance is specific to a segment. A node learns that fraction from how
well the table predicts its own next measurements, so a table that does not help is also not used.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from roadword.node.roads.network import Floats, Indices, RoadMap, RoadType
from roadword.node.traffic.gain_selector import GainSelector
from roadword.node.traffic.parameters import TypicalParameters
from roadword.node.traffic.typical.delay_model import DelayModel
from roadword.node.traffic.typical.summaries import SummaryExchange
from roadword.node.traffic.typical.table import MAX_WEIGHT, RATIOS, SLOT_S, WEIGHT_BITS, Cells, TypicalTable

FRACTIONS = (0.005, 0.04, 0.12, 0.25, 0.45, 0.7)  # hypotheses for the segment-specific part of the variance
SLOT_OFFSETS = (-1, 0, 1)  # of the live slots
MAX_LOOKAHEAD = 0.5  # in slots; the live slots always cover it, so predictions stay continuous
KERNEL_HALF_WIDTH = 1.5  # in slots; a slot's influence ends when it stops being live


class TypicalTimes:
    """`times_s` changes only in `update_times`, and is replaced at a change."""

    def __init__(self, roads: RoadMap, parameters: TypicalParameters, delays: DelayModel) -> None:
        self.times_s: Floats = roads.free_flow_s
        self.table = TypicalTable(roads, parameters.daily_decay)
        self.exchange = SummaryExchange(roads, self.table, parameters, self)
        self.selector = GainSelector(FRACTIONS, parameters.fraction_prior_ratio, parameters.memory_count)
        self.clipped_fraction = 0.0  # of the node's recent measurements
        self._is_slow = False
        self._roads, self._parameters, self._delays = roads, parameters, delays
        self._levels = np.ones(len(RoadType))  # by road class
        self._kernel = [np.float32(0)] * 3  # by live slot
        self._slot_levels = [1.0] * 3  # each live slot's means over `times_s`
        self._offset = 0.0  # from the middle of the current slot, in slots
        self._fraction = self.selector.value

    def advance_clock(self, utc_s: int) -> bool:
        """Select and weight the slots for `utc_s`. Return True if the live slots changed."""
        if has_changed := self.table.advance_clock(utc_s):
            self.exchange.reset_slots()
        offset = self._offset = utc_s % SLOT_S / SLOT_S - 0.5
        exponent = self._parameters.kernel_exponent
        self._kernel = [
            np.float32(max(1 - abs(index - offset) / KERNEL_HALF_WIDTH, 0) ** exponent)
            for index in SLOT_OFFSETS
        ]
        return has_changed

    def add_measurement(self, segment: int, travel_s: float, time_s: int) -> None:
        """Learn from the node's own traversal, which ended at `time_s`."""
        free_flow_s, parameters = self._roads.free_flow_s.item(segment), self._parameters
        typical_s = self.times_s.item(segment)
        max_s = typical_s * parameters.max_sample_ratio + self._delays.get_max_wait_s(segment)
        measured_s, travel_s = travel_s, min(max(travel_s, free_flow_s / parameters.max_sample_ratio), max_s)
        is_faulty = self.clipped_fraction > parameters.max_clipped_fraction
        was_slow, self._is_slow = self._is_slow, measured_s > max_s
        # Consecutive slow traversals are usually one jam, so they count once.
        is_outlier = (self._is_slow and not was_slow) or measured_s < free_flow_s / 2
        self.clipped_fraction += (is_outlier - self.clipped_fraction) / parameters.clipped_memory_count
        if is_faulty:
            return
        if self.table.total_weights.item(segment):
            ratio, weight = map(float, self._pool_slots(segment, self._kernel))
            prior_s = self.get_prior_s(segment)
            offset_s = ratio * free_flow_s - prior_s
            self.selector.add_measurement(
                lambda fraction: travel_s - prior_s - _compute_gain(fraction, weight) * offset_s,
                self._delays.get_variance(segment, prior_s) * (1 - self._fraction),
            )
        if (slot := self.table.get_slot(time_s)) in self.table.live:
            self.exchange.add_measurement(slot, segment, travel_s / free_flow_s)

    def get_prior_s(self, segment: int) -> float:
        """Return the time of a segment like `segment` that has no measurement."""
        return self._delays.get_mean_s(segment) * self._levels.item(self._roads.road_type.item(segment))

    def get_explained_fractions(self, segments: list[int]) -> list[float]:
        """Return the fraction of the delay model's variance that each segment's typical time explains."""
        if not self.table.live:  # the clock is not set yet
            return [0.0] * len(segments)
        weights = self._pool_slots(np.array(segments, np.intp), self._kernel)[1].astype(np.float64)
        fractions: list[float] = (self._fraction * _compute_gain(self._fraction, weights)).tolist()
        return fractions

    def update_times(self) -> None:
        """Recompute `times_s` from the table and the delay model."""
        roads, parameters = self._roads, self._parameters
        self.exchange.received_gain_s = 0.0
        fraction = self._fraction = self.selector.value
        times_s = self._delays.compute_means_s()
        if len(segments := (self.table.total_weights != 0).nonzero()[0]):
            ratios, weights = self._pool_slots(segments, self._kernel)
            means_s, priors_s = ratios * roads.free_flow_s[segments], times_s[segments]
            self._fit_levels(roads.road_type[segments], means_s / priors_s, np.minimum(weights, 1))
            times_s *= self._levels.take(roads.road_type)
            priors_s = times_s[segments]
            offsets_s = means_s - priors_s
            # The prior has a heavy tail: a mean that a few outliers cannot explain is hardly shrunk.
            outliers_s = parameters.outlier_count * (
                (parameters.max_sample_ratio - 1) * priors_s + self._delays.max_wait_s
            )
            tail_s = offsets_s - (parameters.outlier_count * priors_s / 10 * weights + outliers_s) / weights
            times_s[segments] += np.maximum(
                _compute_gain(fraction, weights) * offsets_s, np.where(tail_s > 0, tail_s, -np.inf)
            )
        self.times_s = times_s
        free_flow_s, typical_s = roads.free_flow_s[segments], times_s[segments]
        self._slot_levels = [
            self._fit_slot_level(cells[segments], free_flow_s, typical_s)
            for cells in self.table.live.values()
        ]

    def predict_changes_s(self, segments: Indices, delays_s: Floats) -> Floats:
        """Return how much the typical time of each of `segments` changes until its element of `delays_s`.

        The whole table gives the city's trend, and a segment's own cells its difference from that trend.
        """
        if not self.table.live:  # the clock is not set yet
            return np.zeros(len(segments))
        offsets = self._offset + np.minimum(delays_s / SLOT_S, MAX_LOOKAHEAD)
        levels = np.interp(offsets, SLOT_OFFSETS, self._slot_levels)
        kernel = [np.maximum(1 - np.abs(index - offsets), 0).astype(np.float32) for index in SLOT_OFFSETS]
        ratios, weights = self._pool_slots(segments, kernel)
        differences = ratios - levels * self._pool_slots(segments, self._kernel)[0]
        own_changes_s = (
            _compute_gain(self._fraction, weights) * differences * self._roads.free_flow_s[segments]
        )
        changes_s: Floats = (levels - 1) * self.times_s[segments] + own_changes_s
        return changes_s

    def _fit_slot_level(self, cells: Cells, free_flow_s: Floats, typical_s: Floats) -> float:
        """Return the ratio of the means in one slot's `cells` to `typical_s`, the times of their segments."""
        weights, prior_count = cells & MAX_WEIGHT, self._parameters.level_shrinkage_count / self._fraction
        if not (count := int(weights.sum())):
            return 1.0
        means_s = RATIOS.take(cells >> WEIGHT_BITS) * free_flow_s
        level = float(weights @ means_s / (weights @ typical_s))
        return (count * level + prior_count) / (count + prior_count)

    def _pool_slots(self, segments: Any, kernels: Sequence[Any]) -> tuple[Any, Any]:
        """Return the mean ratio and its weight for `segments`, an index or an array of indexes.

        The live slots count by the float32 `kernels`. All others share at most `other_slots_weight`.
        """
        table, shared_weight = self.table, self._parameters.other_slots_weight
        total_weights = table.total_weights[segments]
        background = shared_weight / (shared_weight + total_weights)
        weights = sums = 0.0
        for kernel, all_cells in zip(kernels, table.live.values(), strict=True):
            # Arithmetic between NumPy scalars of different types is ten times slower than with an int.
            cells = all_cells.item(segments) if type(segments) is int else all_cells[segments]
            slot_weights = (cells & MAX_WEIGHT) * kernel
            weights, sums = weights + slot_weights, sums + slot_weights * RATIOS[cells >> WEIGHT_BITS]
        weights += background * (total_weights - weights)
        sums += background * (table.total_ratios[segments] - sums)
        return sums / (weights + 1e-9), weights

    def _fit_levels(self, road_types: Any, ratios: Any, weights: Any) -> None:
        """Fit the ratio of the table's means to the delay model's: overall, and then by road class."""
        counts = np.bincount(road_types, weights, len(RoadType))
        sums = np.bincount(road_types, weights * ratios, len(RoadType))
        prior_count = self._parameters.level_shrinkage_count / self._fraction
        level = (sums.sum() + prior_count) / (counts.sum() + prior_count)
        self._levels = (sums + prior_count * level) / (counts + prior_count)

    def is_plausible(self, segment: int, ratio: float) -> bool:
        """Return whether a received mean of `ratio` times free flow is close to the typical time."""
        mean_s, typical_s = ratio * self._roads.free_flow_s.item(segment), self.times_s.item(segment)
        return mean_s <= self._parameters.max_plausible_ratio * typical_s + self._delays.max_wait_s

    def compute_gain_s(self, segment: int, old_weight: int, new_weight: int) -> float:
        """Return the standard deviation of the change in an estimate when its weight rises."""
        if new_weight <= old_weight:
            return 0.0
        fraction, variance = self._fraction, self._delays.get_variance(segment, self.times_s.item(segment))
        gain = _compute_gain(fraction, new_weight) - _compute_gain(fraction, old_weight)
        return math.sqrt(variance * fraction * gain)


def _compute_gain[Weight: (float, Floats)](fraction: float, weight: Weight) -> Weight:
    """Return the factor by which a mean of `weight` measurements is trusted over the prior."""
    return weight / (weight + (1 - fraction) / fraction)
