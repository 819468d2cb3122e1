import numpy as np
import pytest

from roadword.harness.scoring.forecasts import baselines, pretrained, searches, simulated, warm_starts
from roadword.harness.scoring.forecasts.accuracy import score_forecasts
from roadword.harness.scoring.forecasts.cached_objective import cache_losses, slice_task
from roadword.harness.scoring.forecasts.datasets import SiteWindow, Task, iterate_short_tasks, open_site
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.settings import DEFAULTS


def create_task(site, name):
    task = Task(name, name, ModelCache(site), [site.column(name)])
    task.models.load_columns(task.columns, task.leads)
    return task


def outperforms_naive_baselines(task):
    (column,) = task.columns
    others = baselines.forecast_naive(task, column)
    scores = score_forecasts(
        baselines.get_targets(task, column),
        task.models.backtest(column, DEFAULTS, task.test_steps, task.leads),
        others,
    )
    return (scores["ours"] < np.minimum(scores["last"], scores["average"])).all()


def test_only_measured_values_with_forecast_are_scored():
    truth, results = np.array([1, 5, np.nan, 9]), np.array([[2, 0, 3], [2, 0, 3], [2, 0, 3], [np.nan] * 3])
    scores = score_forecasts(truth, results, {"other": np.zeros(4)})
    assert scores == pytest.approx({"ours": 2, "other": 3, "covered": 0.5, "answered": 2 / 3})


def test_scoring_and_searches_on_simulated_site(tmp_path):
    task = create_task(simulated.generate_site(tmp_path / "site", seed=7), "s0:speed")
    assert outperforms_naive_baselines(task)
    data_slice = slice_task(task, task.columns, holdout=True)
    assert data_slice.grid.steps == task.test_start
    with cache_losses(data_slice, tmp_path) as compute_losses:
        for search in searches.SEARCHES.values():
            evaluated = list(search(compute_losses, 2, 0))
            assert [warm_starts.count_evaluations(target, evaluated) for target in (evaluated[0][1], 0)] == [
                1,
                np.inf,
            ]


def test_short_histories_have_lower_error_than_lightgbm(tmp_path):
    task = create_task(simulated.generate_site(tmp_path / "site", seed=7), "s0:speed")
    errors = []
    for short in iterate_short_tasks(task, 4):
        (column,), grid = short.columns, short.models.site.grid
        assert grid.steps * grid.step_s == 6 * 86400
        assert grid.get_time_s(short.test_start) >= task.models.site.grid.get_time_s(task.test_start)
        peer = baselines.load_lightgbm_forecasts(short, column, tmp_path)
        results = short.models.backtest(column, DEFAULTS, short.test_steps, short.leads)
        scores = score_forecasts(baselines.get_targets(short, column), results, {"peer": peer.values})
        errors.append([scores["ours"], scores["peer"]])
    assert baselines.load_lightgbm_forecasts(short, column, tmp_path).cpu_s == peer.cpu_s
    knn_error, lightgbm_error = np.mean(errors, axis=(0, 2))
    assert knn_error < lightgbm_error


def test_peers_get_no_later_data(tmp_path):
    site = simulated.generate_site(tmp_path / "site", seed=7)
    inputs = []
    for stop in (1000, 990):
        task = create_task(SiteWindow(site, 0, stop), "s0:speed")
        task = task._replace(train_fraction=800.5 / stop)
        inputs.append(baselines.compute_lightgbm_inputs(task, task.columns[0], 4))
    np.testing.assert_array_equal(inputs[0][:986], inputs[1])
    contexts = pretrained.select_contexts(np.arange(9.0), np.array([0, 2]))
    np.testing.assert_array_equal(contexts, [[np.nan, np.nan, 0], [0, 1, 2]])


@pytest.mark.parametrize(("source", "name"), [("I-94", "traffic_volume"), ("A40", "Speed Value")])
def test_forecasts_outperform_naive_baselines_on_public_data(data, tmp_path, source, name):
    assert outperforms_naive_baselines(create_task(open_site(source, data, tmp_path), name))
