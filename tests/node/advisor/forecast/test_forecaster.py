import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from roadword.node.advisor.forecast import Forecaster, ForecastSettings, Reason
from roadword.node.advisor.forecast.knn_model import get_refit_window
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.settings import TunedSettings, load_settings, save_settings
from roadword.node.advisor.history import Reading, Site
from roadword.node.common.errors import RoadwordError

SPEED = "s0:speed"


def run_backtest(site, name, steps, leads=(1, 4), settings=None):
    models = ModelCache(site)
    models.load_columns([site.column(name)], leads)
    return models.backtest(site.column(name), settings or ForecastSettings(), np.array(steps), leads)


def to_array(outlook):
    return np.array([(f.value, f.low, f.high) for f in outlook], float)


def test_outperforms_naive_baselines_with_calibrated_intervals(factory):
    series = factory.generate_series(days=42)
    values, steps = series[SPEED], np.arange(30 * 96, 42 * 96 - 4)
    results = run_backtest(factory.create_site(series), SPEED, steps)
    average = values[: 30 * 96].reshape(-1, 96).mean(axis=0)
    for lead_index, lead in enumerate((1, 4)):
        truth, (value, low, high) = values[steps + lead], results[:, lead_index, :3].T
        error = abs(value - truth).mean()
        assert error < abs(values[steps] - truth).mean()
        assert error < 0.8 * abs(average[(steps + lead) % 96] - truth).mean()
        assert 0.85 < ((low <= truth) & (truth <= high)).mean() < 0.95


def test_forecast_reports_times_and_earlier_matches(factory):
    site = factory.create_site(factory.generate_series())
    outlook = Forecaster(site).forecast(factory.to_time_s(2000) + 7, [60, 3600], [SPEED, "s1:count"])
    assert outlook.at_s == outlook.as_of_s == factory.to_time_s(2000)
    assert [(f.horizon_s, f.time_s) for f in outlook.get_forecasts(SPEED)] == [
        (900, factory.to_time_s(2001)),
        (3600, factory.to_time_s(2004)),
    ]
    for forecast in outlook:
        assert forecast.low <= forecast.value <= forecast.high
        assert 0 <= ForecastSettings().k - forecast.match_count <= 4  # the last records have no outcome yet
        assert len(set(forecast.matches_s)) == 5
        assert max(forecast.matches_s) < factory.to_time_s(2000)
    assert all(forecast.value.is_integer() for forecast in outlook.get_forecasts("s1:count"))


@pytest.mark.parametrize("step", [330, 1000, 2015])
def test_no_look_ahead(factory, step):
    series = factory.generate_series()
    series["s1:speed"][step - 2 : step + 1] = np.nan
    other = {name: np.append(values[: step + 1], 3 * values[:step:-1]) for name, values in series.items()}
    sites = [factory.create_site(series), factory.create_site(other), factory.create_site(series, step + 1)]
    first, *rest = (Forecaster(site).forecast(factory.to_time_s(step), [900, 86400]) for site in sites)
    assert np.isfinite(to_array(first)).all()
    assert rest == [first, first]
    first, *rest = (Forecaster(site).fill(factory.to_time_s(step)) for site in sites)
    assert first.forecasts[0].value
    assert rest == [first, first]


def test_no_look_ahead_in_congestion_at_the_start_of_a_refit_window(factory):
    series, leads = factory.generate_series(days=6, sensors=2), (1, 4, 95, 96)
    models = ModelCache(factory.create_site(series))
    models.load_columns([models.site.column(SPEED)], leads)
    step = get_refit_window(models.profiles, models.site.column(SPEED), 450).start
    series[SPEED][step - 6 : step + 1] = 20
    altered = {name: np.append(values[: step + 1], values[step + 1 :] / 4) for name, values in series.items()}
    sites = (factory.create_site(series), factory.create_site(altered), factory.create_site(series, step + 1))
    expected, *others = (run_backtest(site, SPEED, [step], leads) for site in sites)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(others, [expected, expected])


def test_latest_day_is_searched(factory):
    site = factory.create_site(factory.generate_series(days=4, sensors=1))
    outlooks = map(Forecaster(site).forecast, map(factory.to_time_s, range(330, 384, 6)))
    assert min(outlook.at_s - max(f.matches_s) for outlook in outlooks for f in outlook) < 86400


@pytest.mark.parametrize("horizon", [1800, "30m", timedelta(minutes=30), np.timedelta64(30, "m")])
def test_single_horizon_needs_no_list(factory, horizon):
    forecaster = Forecaster(factory.create_site({SPEED: np.ones(5)}))
    assert [f.horizon_s for f in forecaster.forecast(horizons_s=horizon)] == [1800]


def test_backtest_equals_live_forecasts(factory):
    series = factory.generate_series()
    series[SPEED][1503:1520] = np.nan
    site, steps = factory.create_site(series), range(1400, 1700, 7)
    forecaster = Forecaster(site)
    live = [to_array(forecaster.forecast(factory.to_time_s(step), [900, 3600], [SPEED])) for step in steps]
    np.testing.assert_allclose(run_backtest(site, SPEED, steps)[..., :3], live, rtol=1e-5)


@pytest.mark.parametrize("horizon_s", [900, 86400])
def test_incremental_forecaster_equals_new_instance(factory, horizon_s):
    series = factory.generate_series(days=12, sensors=2)
    site = factory.create_site(series, 1000)
    forecaster = Forecaster(site)
    for step in range(1000, 1060):
        forecaster.forecast(factory.to_time_s(step), [horizon_s])  # before the step exists
        rows = factory.to_readings(series, step, step + 1)
        site.append(rows[:2])
        forecaster.forecast(None, [horizon_s])  # while it is half filled
        site.append([*rows[2:], Reading(factory.to_time_s(step - step % 150), SPEED, 60.0 + step % 7)])
        if step == 1030:
            site.append([Reading(factory.to_time_s(step), "s9:speed", 50.0)])
        if step % 6 == 5:
            incremental, fresh = (
                instance.forecast(None, [horizon_s]) for instance in (forecaster, Forecaster(site))
            )
            assert incremental.at_s == factory.to_time_s(step)
            np.testing.assert_allclose(to_array(incremental), to_array(fresh), rtol=1e-5)


def test_append_beyond_preallocated_capacity(factory):
    series = factory.generate_series(sensors=1)
    site = factory.create_site(series, 400)
    forecaster = Forecaster(site)
    forecaster.forecast()
    site.append(factory.to_readings(series, 400))
    assert forecaster.forecast() == Forecaster(site).forecast()


def test_stale_or_insufficient_data_sets_reason(factory):
    series = factory.generate_series()
    series[SPEED][2000:] = series["s1:speed"][:2600] = np.nan
    site = factory.create_site(series)
    forecaster = Forecaster(site)
    outlook = forecaster.forecast(horizons_s=[900])
    (stale,), (short,) = outlook.get_forecasts(SPEED), outlook.get_forecasts("s1:speed")
    assert (stale.reason, stale.value, stale.as_of_s) == (Reason.STALE, None, factory.to_time_s(1999))
    assert (short.reason, short.value) == (Reason.INSUFFICIENT, None)
    assert forecaster.forecast(site.grid.end_s + 1800).get_forecasts("s2:speed")[0].as_of_s == site.grid.end_s
    assert forecaster.forecast(site.grid.end_s + 1800).get_forecasts("s2:speed")[0].value
    for later_s in (7200, 10**8):
        assert {f.reason for f in forecaster.forecast(site.grid.end_s + later_s)} == {Reason.STALE}
        assert len(forecaster.fill(site.grid.end_s + later_s).forecasts) == 6
    assert {f.reason for f in forecaster.forecast(site.grid.start_s - 1)} == {Reason.INSUFFICIENT}
    assert {f.reason for f in forecaster.fill(site.grid.start_s - 1)} == {Reason.INSUFFICIENT}


def test_empty_site_is_forecast_after_append(factory, tmp_path):
    site = Site.create(tmp_path / "empty", 900)
    forecaster = Forecaster(site)
    assert forecaster.forecast(factory.to_time_s(5)).forecasts == forecaster.fill().forecasts == []
    site.append(factory.to_readings(factory.generate_series(days=5, sensors=1)))
    assert np.isfinite(to_array(forecaster.forecast())).all()


def test_zero_count_keeps_sensor_fresh(factory):
    series = factory.generate_series()
    series["s0:count"][-20:] = 0
    site = factory.create_site(series)
    assert np.isnan(site.values()[-20:, site.column(SPEED)]).all()
    assert Forecaster(site).forecast().get_forecasts(SPEED)[0].as_of_s == site.grid.end_s


def test_features_do_not_span_gap(factory):
    forecasts = []
    for speed_drop in (0, 50):
        series = factory.generate_series(sensors=1)
        series[SPEED][1990:2000] -= speed_drop
        for values in series.values():
            values[2000:2200] = np.nan
        forecasts.append(
            Forecaster(factory.create_site(series)).forecast(factory.to_time_s(2200), [900], [SPEED])
        )
    assert to_array(forecasts[1])[0, 0] == pytest.approx(to_array(forecasts[0])[0, 0], abs=1)


@pytest.mark.parametrize("outlier", [65535, 1e30])
def test_outlier_does_not_degrade_later_forecasts(factory, outlier):
    series, steps = factory.generate_series(), np.arange(2300, 2680)
    truth = series[SPEED][steps + 1]
    clean = abs(run_backtest(factory.create_site(series), SPEED, steps)[:, 0, 0] - truth).mean()
    series[SPEED][[500, 1900]] = series["s1:speed"][1200] = outlier
    assert abs(run_backtest(factory.create_site(series), SPEED, steps)[:, 0, 0] - truth).mean() < 1.1 * clean


@pytest.mark.parametrize("step_s", [60, 420, 3600, 86400])
def test_constant_series_is_forecast_on_any_grid(factory, step_s):
    steps = max(3 * 86400 // step_s, 90)
    site = factory.create_site({"level": np.full(steps, -2.5), "queue": np.zeros(steps)}, step_s=step_s)
    outlook = Forecaster(site).forecast(variables=["level", "queue"])
    np.testing.assert_allclose(to_array(outlook)[:, 0], [-2.5] * 3 + [0] * 3, atol=1e-4)


def test_imputation_uses_neighbours_and_preserves_history(factory):
    series = factory.generate_series()
    truth = series[SPEED].copy()
    series[SPEED][2300:] = np.nan
    site = factory.create_site(series)
    forecaster, steps = Forecaster(site), np.arange(2300, 2688, 8)
    filled = [forecaster.fill(factory.to_time_s(step)).forecasts for step in steps]
    assert {(len(forecasts), forecasts[0].variable, forecasts[0].as_of_s) for forecasts in filled} == {
        (1, SPEED, factory.to_time_s(2299))
    }
    assert abs(np.array([forecasts[0].value for forecasts in filled]) - truth[steps]).mean() < 3
    assert np.isnan(site.values()[2300:, site.column(SPEED)]).all()


def test_long_gap_without_neighbour_is_not_imputed(factory):
    series = factory.generate_series(sensors=1)
    series[SPEED][2300:] = np.nan
    forecaster = Forecaster(factory.create_site(series))
    assert forecaster.fill(factory.to_time_s(2340)).forecasts[0].value
    assert forecaster.fill().forecasts[0].reason is Reason.STALE


def test_tuned_settings_apply_from_since_s(factory):
    site = factory.create_site(factory.generate_series(sensors=1))
    forecaster = Forecaster(site)
    forecaster.forecast()
    save_settings(site, {SPEED: TunedSettings(ForecastSettings(k=20), factory.to_time_s(2000))})
    counts = [
        forecaster.forecast(factory.to_time_s(step)).get_forecasts(SPEED)[0].match_count
        for step in (1999, 2000, 2687)
    ]
    assert counts == [ForecastSettings().k, 20, 20]


def test_stored_settings_load_and_newer_version_is_rejected(factory):
    site = factory.create_site({SPEED: np.ones(5)})
    shutil.copytree(Path(__file__).parent / "samples" / "version-1", site.directory / "documents")
    assert load_settings(site)[SPEED].settings.k == 20
    site.save_document("forecast-settings", {"version": 2})
    with pytest.raises(RoadwordError, match="newer"):
        save_settings(site, {SPEED: TunedSettings()})
    assert site.document("forecast-settings") == {"version": 2}
    site.save_document("forecast-settings", {"version": 1, "groups": [[{"settings": {"k": 0}}, [SPEED]]]})
    with pytest.raises(RoadwordError, match="damaged"):
        Forecaster(site).forecast()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizons_s": [0]}, "above zero"),
        ({"horizons_s": [7 * 86400 + 1]}, "at most 7d"),
        ({"horizons_s": [np.nan]}, "got nan"),
        ({"variables": ["nothing"]}, "no variable"),
        ({"variables": ["weather"]}, "labels"),
    ],
)
def test_invalid_arguments_are_rejected(factory, arguments, message):
    site = factory.create_site({SPEED: np.ones(5)})
    site.append([Reading(factory.to_time_s(4), "weather", "rain")])
    with pytest.raises(RoadwordError, match=message):
        Forecaster(site).forecast(**arguments)


def test_random_walk_error_is_close_to_persistence(factory):
    rng, steps = np.random.default_rng(0), np.arange(2300, 2680)
    values = 200 + np.cumsum(rng.normal(0, 5, 2688) * (rng.random(2688) < 0.6))
    error = abs(
        run_backtest(factory.create_site({"level": values}), "level", steps)[:, 0, 0] - values[steps + 1]
    ).mean()
    assert error < 1.1 * abs(values[steps] - values[steps + 1]).mean()
