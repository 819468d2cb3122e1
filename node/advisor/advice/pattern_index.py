"""An AURA memory of all steps of a site, queried by region with row masks.

A record holds each sensor's congestion state and the deviations of its primary variable and count from the
baseline; each region's number of congested sensors; and the context: time of day, weather and labels. Bins
have fixed scales, so no record depends on later data.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice.incident_tracker import is_congested
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import Flag, rules
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.regions import hierarchy
from roadword.node.advisor.seasonal import is_weekend
from roadword.node.aura import Binning, Memory

BINS, MIDDLE = 15, 7
CONGESTED_BIN = 3  # of a congested sensor; an uncongested one has bin 0
OWN_WEIGHT, NEIGHBOUR_WEIGHT, EXTENT_WEIGHT = 16, 8, 8
CONTEXT_PENALTY = 0.2  # similarity lost at the opposite time of day


class Query(NamedTuple):
    record: Values
    weights: Ints  # 0 masks a variable
    contrast: float  # the distance to normal traffic, at which similarity is 0


class PatternIndex:
    def __init__(self, tracker: SensorStateTracker) -> None:
        self.tracker, site = tracker, tracker.site
        self.root = hierarchy(site)
        regions = [r for r in self.root.walk() if r.level != "junction" and len(r.sensors) > 1]
        members = ([tracker.indices[name] for name in r.sensors if name in tracker.indices] for r in regions)
        self._members = [np.array(indices, np.int64) for indices in members]
        self._regions = {region.name: index for index, region in enumerate(regions)}
        variables = enumerate(site.variables)
        self._labels = [column for column, v in variables if v.categorical and not (v.sensor or v.retired)]
        sensors = len(tracker.names)
        self._context_start = 3 * sensors + len(regions)
        self._width = width = self._context_start + 3 + len(tracker.weather) + len(self._labels)
        # Slowdowns are mostly positive, so most bins lie above the baseline.
        self._baseline_bins = np.where(tracker.detector.kinds[tracker.primary] == rules.OTHER, MIDDLE, 3)
        self._normal = np.concatenate(
            [np.zeros(sensors), self._baseline_bins, np.full(sensors, MIDDLE), np.zeros(len(regions))]
        )
        edges = np.tile(np.arange(BINS + 1) - 0.5, (width, 1))
        edges[width - len(self._labels) :] = [*range(BINS), np.nan]
        binning = Binning(edges, np.arange(width - len(self._labels), width))
        # Every step is scored, so use row stripes, which build no clusters.
        self.memory = Memory(binning=binning, row_stripes=2, threads=1)

    def encode_records(
        self, steps: Ints, values: Values, baselines: Values, states: NDArray[np.uint8], known_at: int
    ) -> Values:
        """Return the binned records of `steps`, with the scales as of `known_at`; NaN where missing."""
        tracker, detector = self.tracker, self.tracker.detector
        kinds, congested = detector.kinds, is_congested(states)
        with np.errstate(invalid="ignore", divide="ignore"):
            offset = detector.get_ratio_offset(known_at)
            ratios = np.log((values + offset) / (baselines + offset))
            z_scores = (values - baselines) / np.maximum(detector.get_std(known_at), 1e-9) / 2
        ratios[:, kinds == rules.SPEED] *= -1
        primary = np.where(kinds == rules.OTHER, z_scores, ratios / 0.25)[:, tracker.primary]
        flow = np.where(tracker.flow >= 0, ratios[:, tracker.flow] / 0.15, np.nan)
        local_s = detector.to_local_s(steps)
        angle = local_s % DAY_S * (2 * np.pi / DAY_S)
        feature_blocks = [
            congested * CONGESTED_BIN,
            primary + self._baseline_bins,
            flow + MIDDLE,
            *(2 * np.log2(1 + congested[:, members].sum(axis=1)) for members in self._members),
            MIDDLE * (1 + np.cos(angle)),
            MIDDLE * (1 + np.sin(angle)),
            MIDDLE * is_weekend(local_s // DAY_S),
            z_scores[:, tracker.weather] + MIDDLE,
            tracker.site.get_held_values(np.minimum(steps, known_at), self._labels) % BINS,
        ]
        return np.asarray(np.column_stack(feature_blocks).astype(np.float32).clip(0, BINS - 1).round())

    def encode_observed(self, start: int, stop: int) -> Values:
        """Return the records of the steps from `start` to `stop` within one day. Faulty readings are NaN."""
        detector, steps = self.tracker.detector, np.arange(start, stop)
        values = detector.get_values(slice(start, stop))
        values[detector.flags[start:stop] >= Flag.STUCK.value] = np.nan
        states = self.tracker.states[start:stop]
        return self.encode_records(steps, values, detector.get_baselines(steps), states, stop - 1)

    def build_query(self, record: Values, sensors: Ints) -> Query:
        """Return a query for `record` on `sensors`, their neighbours and their region's congestion extent."""
        count = len(self.tracker.names)
        weights = np.zeros(len(record), np.int64)
        by_sensor = weights[: 3 * count].reshape(3, count)
        by_sensor[:, self.tracker.get_neighbourhood(sensors)] = NEIGHBOUR_WEIGHT
        by_sensor[:, sensors] = OWN_WEIGHT
        region = self.root.find_enclosing(self.tracker.names[sensor] for sensor in sensors)
        if region.name in self._regions:
            weights[3 * count + self._regions[region.name]] = EXTENT_WEIGHT
        return self._add_context(record, weights)

    def build_site_query(self, record: Values) -> Query:
        """Return an unmasked query for `record`: the reference for evaluating regional queries."""
        return self._add_context(record, np.full(len(record), NEIGHBOUR_WEIGHT))

    def compute_similarities(self, query: Query, stop: int) -> NDArray[np.float64]:
        """Return the similarity to `query` of each step before `stop`. Those steps must be final."""
        if stop <= 0:
            return np.zeros(0)
        self._index_steps(stop)
        scores = self.memory.subtotals(query.record, query.weights > 0, weights=query.weights).scores[:stop]
        return np.asarray(1 - (query.weights.sum() * (BINS - 1) ** 2 - scores) / query.contrast)

    def _add_context(self, record: Values, weights: Ints) -> Query:
        weights[np.isnan(record)] = 0
        deviations = np.nan_to_num(record[: self._context_start] - self._normal)
        contrast = max(float(weights[: self._context_start] @ deviations**2), OWN_WEIGHT * CONGESTED_BIN**2)
        weight = CONTEXT_PENALTY * contrast / (BINS - 1) ** 2
        label_count = max(1, len(record) - self._context_start - 3)
        weights[self._context_start :] = min(255, round(weight / label_count))
        weights[self._context_start : self._context_start + 3] = min(255, max(1, round(weight)))
        weights[np.isnan(record)] = 0
        return Query(record, weights, contrast)

    def _index_steps(self, stop: int) -> None:
        if stop <= len(self.memory):
            return
        # Impute normal traffic, since a missing value would score as the maximum distance.
        defaults = np.pad(self._normal, (0, self._width - self._context_start), constant_values=MIDDLE)
        blocks = []
        detector = self.tracker.detector
        for first, end in detector.split_days(len(self.memory), detector.final_steps):
            block = self.encode_observed(first, end)
            blocks.append(np.where(np.isnan(block), defaults.astype(np.float32), block).astype(np.uint8))
        (self.memory.append if len(self.memory) else self.memory.fit)(np.concatenate(blocks))


def find_separated_peaks(similarities: NDArray[np.float64], count: int, gap: int) -> list[int]:
    """Return up to `count` steps with the highest `similarities`, by non-maximum suppression within `gap`."""
    remaining, peaks = similarities.copy(), list[int]()
    while len(peaks) < count and len(remaining) and remaining[best := int(remaining.argmax())] > -np.inf:
        peaks.append(best)
        remaining[max(0, best - gap) : best + gap + 1] = -np.inf
    return peaks
