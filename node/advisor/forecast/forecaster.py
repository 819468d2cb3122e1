"""`Forecaster`: forecasts for one site, which track its appended readings and tuned settings."""

import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from roadword.node.advisor.forecast.backtest import COLUMNS, Backtest, select_steps
from roadword.node.advisor.forecast.imputation import impute_readings
from roadword.node.advisor.forecast.knn_model import KnnModel, to_original_units
from roadword.node.advisor.forecast.model_cache import Horizons, ModelCache, map_on_threads
from roadword.node.advisor.forecast.neighbour_aggregation import RESULT_SIZE
from roadword.node.advisor.forecast.results import COVERAGE, MAX_REPORTED_MATCHES, Forecast, Outlook, Reason
from roadword.node.advisor.forecast.settings import UNTUNED, ForecastSettings, TunedSettings, load_settings
from roadword.node.advisor.frame_import import to_site
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.frames import Time, create_frame
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_SERIAL_BUILDS = 32  # up to this many models are built without a thread pool
type Predictions = tuple[NDArray[np.float64], list[tuple[int, ...]]]  # results and match times, by variable


class Forecaster:
    """Builds a variable's model on its first forecast, and caches it unless `keep` is False. Thread-safe.

    `settings` overrides the tuned and default settings of every variable. `coverage` is the nominal
    probability of a prediction interval. `threads` build the models, and default to the CPU count.
    """

    def __init__(
        self,
        site: Site | DataFrame,
        settings: ForecastSettings | None = None,
        coverage: float = COVERAGE,
        threads: int | None = None,
        keep: bool = True,
    ) -> None:
        if not 0.5 <= coverage <= 0.95:
            raise RoadwordError(f"coverage must be from 0.5 to 0.95, got {coverage}")
        self._source = to_site(site)  # owns the temporary directory of a DataFrame
        self.site, self.coverage = Site(self._source.directory), float(coverage)
        self._override, self._keep, self._lock = settings, keep, threading.Lock()
        self._threads = threads
        self._caches: dict[int, ModelCache] = {}  # by their longest horizon, in seconds
        self._tuned: dict[str, TunedSettings] = {}

    def forecast(
        self,
        at_s: Time | None = None,
        horizons_s: Horizons = None,
        variables: Iterable[str] | None = None,
        progress: Callable[[float], object] = lambda fraction: None,
    ) -> Outlook:
        """Forecast `variables` from the readings up to `at_s` (default: the last traffic reading).

        `horizons_s` are rounded up to whole steps, and default to 15, 30 and 60 minutes, or one to three
        steps on a coarser grid. `variables` defaults to the active traffic variables.
        """
        with self._lock:
            step = self._refresh(at_s)
            daily, outlooks = self._load_models(DAY_S, step), []
            columns = daily.select_targets(variables)
            for max_horizon_s, leads in daily.split_leads(horizons_s).items():
                models = daily if max_horizon_s == DAY_S else self._load_models(max_horizon_s, step)
                models.load_columns(columns, leads)
                last_seen, fresh = models.find_last_seen(columns, step)
                results = np.full((len(columns), len(leads), RESULT_SIZE), np.nan)
                matches: list[tuple[int, ...]] = [()] * len(columns)
                requested = {int(row): columns[row] for row in np.flatnonzero(fresh)}
                self._predict_rows(models, requested, step, leads, (results, matches), progress)
                outlooks.append(
                    self._build_outlook(step, columns, leads, last_seen, fresh, (results, matches))
                )
            if len(outlooks) == 1:
                return outlooks[0]
            ranks = {self.site.variables[column].name: rank for rank, column in enumerate(columns)}
            forecasts = sorted(chain(*outlooks), key=lambda forecast: ranks[forecast.variable])
            return replace(outlooks[0], forecasts=forecasts)

    def backtest(
        self,
        from_s: Time | None = None,
        until_s: Time | None = None,
        horizons_s: Horizons = None,
        variables: Iterable[str] | None = None,
    ) -> DataFrame:
        """Return the rows of `roadword backtest --intervals` for the origins from `from_s` to `until_s`.

        `attrs["errors"]` lists the errors beside those of persistence.
        """
        site = Site(self.site.directory)
        bounds_s = (None if time is None else site.resolve_time_s(time) for time in (from_s, until_s))
        steps, grid, tuned = select_steps(site.grid, *bounds_s), site.grid, load_settings(site)
        if self._override:
            tuned = {variable.name: TunedSettings(self._override) for variable in site.variables}
        backtest = Backtest(site, steps, horizons_s, variables, tuned, self._threads, self.coverage)
        results = np.array(list(map_on_threads(backtest.run_column, backtest.columns, self._threads)))
        results = results.reshape(-1, len(steps), len(backtest.leads), len(COLUMNS))
        rows, origins, lead_indices = indices = np.nonzero(np.isfinite(results[..., 0]))
        times_s, ahead_s = (
            grid.times_s()[steps[origins]],
            np.array(backtest.leads)[lead_indices] * grid.step_s,
        )
        names = np.array([site.variables[column].name for column in backtest.columns], object)[rows]
        keys = {
            "time": times_s,
            "variable": names,
            "horizon_min": ahead_s / 60,
            "target_time": times_s + ahead_s,
        }
        numbers = dict(zip(COLUMNS, results[indices].T, strict=True))
        frame = create_frame(grid.timezone, keys | numbers, ["time", "target_time"])
        frame.attrs["errors"] = [summary._asdict() for summary in backtest.summarize_errors()]
        return frame

    def fill(self, at_s: Time | None = None, variables: Iterable[str] | None = None) -> Outlook:
        """Impute those of `variables` that have no reading at `at_s`. The history is not modified."""
        with self._lock:
            step = self._refresh(at_s)
            models = self._load_models(DAY_S, step)
            columns = models.select_targets(variables)
            if 0 <= step < self.site.grid.steps:
                (values,) = self.site.get_held_rows(step, step + 1)
                columns = [column for column in columns if np.isnan(values[column])]
            models.load_columns(columns, (0,))
            results, fresh = np.full((len(columns), 1, RESULT_SIZE), np.nan), np.zeros(len(columns), np.bool_)
            matches: list[tuple[int, ...]] = [()] * len(columns)

            def impute_row(row: int) -> None:
                settings = self._get_settings(columns[row], step)
                imputed = impute_readings(models, columns[row], settings, np.array([step]), self.coverage)
                results[row], fresh[row] = imputed.results, imputed.fresh[0]
                matches[row] = tuple(map(self.site.grid.get_time_s, imputed.matches[0]))

            if 0 <= step < models.profiles.steps:
                list(map_on_threads(impute_row, range(len(columns)), models.threads))
            last_seen, _ = models.find_last_seen(columns, step)
            return self._build_outlook(step, columns, (0,), last_seen, fresh, (results, matches))

    def _refresh(self, at_s: Time | None) -> int:
        """Load changes to the site and its tuned settings, and return the step of `at_s`."""
        self.site.refresh()
        self._tuned = {} if self._override else load_settings(self.site)
        return self.site.grid.step_at(self.site.resolve_time_s("last" if at_s is None else at_s))

    def _load_models(self, max_horizon_s: int, step: int) -> ModelCache:
        """Return the cache for `max_horizon_s`, up to date for a forecast at `step`."""
        if max_horizon_s not in self._caches or self._caches[max_horizon_s].is_outdated:
            self._caches.pop(max_horizon_s, None)
            self._caches[max_horizon_s] = ModelCache(self.site, self._threads, max_horizon_s)
        self._caches[max_horizon_s].refresh(step)
        return self._caches[max_horizon_s]

    def _get_settings(self, column: int, step: int) -> ForecastSettings:
        tuned = self._tuned.get(self.site.variables[column].name, UNTUNED)
        return self._override or tuned.get_settings(self.site.grid.get_time_s(step))

    def _predict_rows(
        self,
        models: ModelCache,
        requested: dict[int, int],
        step: int,
        leads: tuple[int, ...],
        predictions: Predictions,
        progress: Callable[[float], object],
    ) -> None:
        """Fill the rows of `predictions` that `requested` maps to columns."""
        steps, grid, (results, matches) = np.array([step]), self.site.grid, predictions
        rows_by_scale: dict[tuple[int, bool, float], list[int]] = {}

        def predict_row(row: int, model: KnnModel) -> None:
            if model.ready:
                results[row : row + 1], ids = model.predict(steps, leads, self.coverage)
                closest = model.steps[ids[0, :MAX_REPORTED_MATCHES]].tolist()
                matches[row] = tuple([grid.start_s + match * grid.step_s for match in closest])
                rows_by_scale.setdefault(model.output_scale, []).append(row)

        def build_and_predict(row: int) -> None:
            settings = self._get_settings(requested[row], step)
            model = models.build_model(requested[row], settings, step, linear_scan=not self._keep)
            predict_row(row, model)
            if self._keep:
                models.built[requested[row]] = model

        pending = []
        for row, column in requested.items():
            model = models.built.get(column)
            if model and step in model.window and model.settings == self._get_settings(column, step):
                predict_row(row, model)
            else:
                pending.append(row)
        threads = models.threads if len(pending) > MAX_SERIAL_BUILDS else 1
        for done_count, _ in enumerate(map_on_threads(build_and_predict, pending, threads), 1):
            progress(done_count / len(pending))
        for scale, rows in rows_by_scale.items():
            results[rows] = to_original_units(results[rows], *scale)

    def _build_outlook(
        self,
        step: int,
        columns: Sequence[int],
        leads: tuple[int, ...],
        last_seen: NDArray[np.int64],
        fresh: NDArray[np.bool_],
        predictions: Predictions,
    ) -> Outlook:
        grid, variables, forecasts = self.site.grid, self.site.variables, []
        times = [(lead * grid.step_s, grid.get_time_s(step + lead)) for lead in leads]
        all_results, all_matches = predictions[0].tolist(), predictions[1]
        rows = zip(columns, last_seen.tolist(), fresh.tolist(), all_results, all_matches, strict=True)
        for column, last, is_fresh, results, matches in rows:
            name, as_of_s = variables[column].name, grid.get_time_s(last) if last >= 0 else None
            for (horizon_s, time_s), (value, low, high, baseline, count) in zip(times, results, strict=True):
                if value == value:
                    forecast = Forecast(
                        name, horizon_s, time_s, as_of_s, value, low, high, baseline, int(count), matches
                    )
                else:
                    reason = Reason.INSUFFICIENT if is_fresh or as_of_s is None else Reason.STALE
                    forecast = Forecast(name, horizon_s, time_s, as_of_s, reason=reason)
                forecasts.append(forecast)
        last = int(last_seen.max(initial=-1))
        return Outlook(
            grid.get_time_s(step),
            grid.get_time_s(last) if last >= 0 else None,
            self.coverage,
            forecasts,
            grid.timezone,
        )
