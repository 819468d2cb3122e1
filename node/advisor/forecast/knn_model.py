"""The k-nearest-neighbour model of one variable: past feature vectors in an AURA memory, and outcomes."""

import math
import zlib
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast import congestion, features, linear_model, transforms
from roadword.node.advisor.forecast import neighbour_aggregation as aggregation
from roadword.node.advisor.forecast.covariate_selection import select_covariates
from roadword.node.advisor.forecast.neighbour_aggregation import BASELINE, HIGH, MATCHES
from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles
from roadword.node.advisor.forecast.settings import ForecastSettings
from roadword.node.advisor.forecast.weather import Weather
from roadword.node.advisor.history import Quantity
from roadword.node.advisor.history.time_grid import HOUR_S
from roadword.node.aura import Binning, Memory
from roadword.node.aura.linear_scan import LinearScan

type Steps = NDArray[np.int64]
type Leads = tuple[int, ...]  # horizons, in steps
MIN_RECORDS = 24
REFIT_GROWTH = 1.05  # of a variable's history between refits
REGRESSION_RECORDS, MAX_REGRESSION_RECORDS = 8192, 32768  # between them, one for each hour of history
BINNING_RECORDS = 1024
MAX_CACHED_FITS = 3
TAIL_FRACTION = 0.005  # excluded at each end from the range of equal-width bins


class FittedRegressions(NamedTuple):
    leads: Steps
    fits: NDArray[np.float32]  # leads x coefficients
    scales: tuple[Any, ...]  # `InputScales`, as a plain tuple for fast dispatch
    remainders: NDArray[np.float32]  # records x leads: the outcome minus the regression's prediction


def get_refit_window(profiles: SeasonalProfiles, column: int, step: int) -> range:
    """Return the steps that share a model with `step`. The model uses only data before the first of them.

    Windows do not depend on later data, so a daemon, a command and a backtest give the same forecast. A hash
    of the variable's name offsets them, which spreads refits evenly over time.
    """
    first = profiles.get_first_step(column)
    if step <= first:
        return range(0, first + 1)
    phase = zlib.crc32(profiles.variables[column].name.encode()) / 2**32

    def get_start(index: int) -> int:
        return first + math.ceil(math.pow(REFIT_GROWTH, index + phase))

    index = int(math.log(step - first, REFIT_GROWTH)) + 1
    while get_start(index) > step:
        index -= 1
    return range(get_start(index), get_start(index + 1))


def get_baseline_extent(profiles: SeasonalProfiles, lead: int) -> int:
    """Return the number of steps past an origin whose baseline a forecast `lead` steps ahead reads."""
    extent = lead + linear_model.get_smoothing_radius(profiles.grid.step_s)
    return min(max(extent, features.TREND_STEPS), profiles.max_lead)


class KnnModel:
    """Indexes the records before `window`, and uses only the outcomes that also precede it.

    With `linear_scan` it builds no AURA memory, which is faster for a few queries. `masked` is the number of
    trailing steps that the features treat as missing.
    """

    def __init__(
        self,
        profiles: SeasonalProfiles,
        candidates: NDArray[np.int64],
        settings: ForecastSettings,
        window: range,
        masked: int = 0,
        linear_scan: bool = False,
        weather: Weather | None = None,
    ) -> None:
        column = int(candidates[0])
        self._profiles, self._column, self.settings, self._masked = profiles, column, settings, masked
        self.window, stop = window, window.start
        # The first day has no baseline.
        start = profiles.get_first_step(column) + profiles.max_lead
        end = max(stop - (profiles.max_lead - profiles.day_steps), 0)  # later records lack most outcomes
        self.steps: Steps = np.flatnonzero(np.isfinite(profiles.residual[column, start:end])) + start
        self.ready = bool(self.steps.searchsorted(stop - profiles.max_lead) >= MIN_RECORDS)
        if not self.ready:
            return
        self.sources = select_covariates(profiles, candidates, settings.neighbours, stop)
        sample = self.steps[_subsample(len(self.steps), 512)]
        self._limits = features.compute_clip_limits(profiles, self.sources, sample)
        self._weather = None
        if weather and weather.columns and profiles.variables[column].congested_when:
            sample = self.steps[_subsample(len(self.steps), REGRESSION_RECORDS)]
            residuals = profiles.residual[column, sample].clip(-self._limits[0], self._limits[0])
            if inputs := weather.select_inputs(sample, residuals):
                self._weather = partial(weather.compute_inputs, inputs)
        self._regressions: dict[tuple[int, ...], FittedRegressions] = {}
        self._records: NDArray[np.float32] | None = self.compute_features(self.steps)
        weights = np.array([getattr(settings, name) for name in features.SEARCH_FEATURES])
        weights[features.NEARBY] *= len(self.sources) > 2
        weights[features.COMPANION] *= self.sources[1] >= 0
        weights[features.LEVEL] += not weights.any()
        self._searched = np.flatnonzero(weights)
        records = self._records[self._searched]
        binning = _fit_binning(records[:, _subsample(len(self.steps), BINNING_RECORDS)], settings)
        search_type = LinearScan if linear_scan else _MemorySearch
        self._search = search_type(binning, weights[self._searched], records)
        quantity, self._congested = profiles.variables[column].quantity, None
        self._is_speed = quantity is Quantity.SPEED
        if not masked and quantity in (Quantity.SPEED, Quantity.JOURNEY_TIME):
            self._congested = congestion.find_congested_records(
                profiles.series, column, self.steps, self._is_speed
            )
            sampled = profiles.series[:2, column, self.steps[_subsample(len(self.steps), 512)]]
            self._noise = congestion.estimate_noise(sampled, self._is_speed)
        readings = np.asarray(profiles.site.values())[self.steps[_subsample(len(self.steps), 256)], column]
        signed = readings.min() < 0 or not (profiles.variables[column].congested_when or readings.min() == 0)
        is_integer = bool((readings == np.rint(readings)).all())
        self.output_scale = (int(profiles.scale[column]), is_integer, -np.inf if signed else 0.0)

    def compute_features(self, steps: Steps) -> NDArray[np.float32]:
        """Return this model's feature vectors for the forecast origins `steps`."""
        lags = self.settings.lags
        vectors = features.compute_features(
            self._profiles, self.sources, self._limits, lags, steps, self._masked
        )
        return np.vstack([vectors, *self._weather(steps)]) if self._weather else vectors

    def predict(
        self, steps: Steps, leads: tuple[int, ...], coverage: float
    ) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """Return the `aggregate_outcomes` results at `steps`, still transformed, and the neighbours' ids.

        The baseline must extend by `get_baseline_extent`. The ids index `self.steps`, nearest first.
        """
        lead_array, fits, scales, remainders = self.fit_regressions(leads)
        settings, profiles, vectors = self.settings, self._profiles, self.compute_features(steps)
        ids = self._search.find_best(vectors[self._searched], settings.k)
        outcomes = aggregation.gather_outcomes(remainders, ids)
        outcomes.sort()
        linear = linear_model.predict_linear(
            profiles.series, self._column, vectors, steps, lead_array, scales, fits
        )
        parameters = (float(settings.adjust), float(settings.band), float(settings.trust), coverage)
        baseline = profiles.baseline[self._column]
        results = aggregation.aggregate_outcomes(outcomes, linear, baseline, steps, lead_array, parameters)
        if self._congested:
            options = (
                self._is_speed,
                profiles.grid.step_s,
                coverage,
                int(self.sources[1]),
                self.window.start,
                self._noise,
            )
            congestion.correct_forecasts(
                results, profiles.series, self._column, self._congested, steps, lead_array, options
            )
        return results, ids

    def fit_regressions(self, leads: tuple[int, ...]) -> FittedRegressions:
        """Fit a regression for each of `leads`. The last MAX_CACHED_FITS results are cached."""
        if leads in self._regressions:
            return self._regressions[leads]
        records = self.compute_features(self.steps) if self._records is None else self._records
        series, lead_array, self._records = self._profiles.series, np.array(leads), None
        column, stop = self._column, self.window.start
        hour_count = len(self.steps) * self._profiles.grid.step_s // HOUR_S
        sample = _subsample(len(self.steps), min(max(hour_count, REGRESSION_RECORDS), MAX_REGRESSION_RECORDS))
        sampled, steps = np.ascontiguousarray(records[:, sample]), np.ascontiguousarray(self.steps[sample])
        scales = linear_model.compute_input_scales(self._profiles, sampled)
        fits = np.empty((len(leads), len(records) + linear_model.DERIVED_COUNT + 1), np.float32)
        for fit, lead in zip(fits, leads, strict=True):
            targets = series[0, column, steps + lead].clip(-self._limits[0], self._limits[0])
            targets[steps.searchsorted(stop - lead) :] = np.nan
            fit[:] = linear_model.fit_coefficients(series, column, sampled, steps, lead, scales, targets)
        linear = linear_model.predict_linear(
            series, column, records, self.steps, lead_array, tuple(scales), fits
        )
        adjust = float(self.settings.adjust)
        remainders = aggregation.compute_remainders(
            series, column, linear, self.steps, lead_array, adjust, stop
        )
        self._regressions = dict(list(self._regressions.items())[1 - MAX_CACHED_FITS :])
        self._regressions[leads] = FittedRegressions(lead_array, fits, tuple(scales), remainders)
        return self._regressions[leads]


class _MemorySearch:
    """An AURA memory with the interface of `LinearScan`."""

    def __init__(self, binning: Binning, weights: NDArray[np.int64], records: NDArray[np.float32]) -> None:
        self._memory = Memory(binning=binning, weights=weights, threads=1).fit(_transpose(records))

    def find_best(self, queries: NDArray[np.float32], k: int) -> NDArray[np.int64]:
        return self._memory.search(_transpose(queries), k).ids


def _transpose(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    return vectors.T.astype(np.float64, "C")


def to_original_units(
    results: NDArray[np.float64], scale: int, is_integer: bool, floor: float
) -> NDArray[np.float64]:
    """Invert the transform `scale` of `results` in place, clip at `floor`, and round if `is_integer`."""
    values = np.maximum(transforms.inverse_transform(scale, results[..., :MATCHES]), floor)
    results[..., :MATCHES] = values
    if is_integer:
        results[..., : HIGH + 1] = np.rint(values[..., :BASELINE]) + 0.0
    return results


def _subsample(count: int, max_count: int) -> slice:
    """Return a slice of at most `max_count` of `count` records.

    A long stride is coprime to a day and a week.
    """
    stride = -(-count // max_count)
    while stride > 3 and math.gcd(stride, 2 * 3 * 7) > 1:
        stride += 1
    return slice(None, None, stride)


def _fit_binning(sample: NDArray[np.float32], settings: ForecastSettings) -> Binning:
    ordered = np.sort(sample).astype(np.float64)
    fractions, last = np.linspace(0, 1, settings.bins + 1), sample.shape[1] - 1
    if settings.binning == "frequency":
        return Binning(ordered[:, np.rint(fractions * last).astype(int)])
    low, high = ordered[:, int(TAIL_FRACTION * last)], ordered[:, last - int(TAIL_FRACTION * last)]
    return Binning(low[:, None] + np.outer(high - low, fractions))
