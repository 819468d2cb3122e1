import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from roadword.harness.bench.distributed.cluster_fixture import start_dask_cluster
from roadword.node.advisor.forecast import Forecaster, ForecastSettings
from roadword.node.advisor.forecast.settings import TunedSettings, load_settings, save_settings
from roadword.node.advisor.tuning import Plan, is_due, meta_learner, tune
from roadword.node.advisor.tuning.objective import Evaluator
from roadword.node.advisor.tuning.surrogate import TERMS
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError

SAMPLES = Path(__file__).parent / "samples"
SPEEDS = ("s0:speed", "s1:speed")
PLAN = Plan(evaluations=24, variables=SPEEDS)
MISTUNED = TunedSettings(
    ForecastSettings(k=12, bins=8, adjust=0, trust=1, latest=0, short=0, long=0, level=0, nearby=0)
)


@pytest.fixture
def create_mistuned_site(factory):
    def create_site(series=None, **options):
        site = factory.create_site(series or factory.generate_series(sensors=2), **options)
        save_settings(site, dict.fromkeys(SPEEDS, MISTUNED))
        return site

    return create_site


@pytest.mark.parametrize("objective", ["error", "accuracy"])
def test_better_settings_are_stored_applied_and_recorded(factory, create_mistuned_site, objective):
    site = create_mistuned_site(factory.generate_series(days=70, sensors=2))
    forecaster, fractions = Forecaster(site), []
    assert forecaster.forecast().get_forecasts(SPEEDS[0])[0].match_count == 12
    (outcome,) = tune(site, Plan(evaluations=18, variables=SPEEDS, objective=objective), fractions.append)
    assert outcome.adopted
    assert outcome.new_loss < 0.8 * outcome.old_loss
    assert fractions == pytest.approx(np.arange(1, 19) / 18)
    assert forecaster.forecast().get_forecasts(SPEEDS[0])[0].match_count == outcome.settings.k
    (run,) = meta_learner.load_site_runs(site)
    assert (run.settings, run.meta_features.is_classification) == (outcome.settings, objective == "accuracy")


def test_settings_that_lose_on_holdout_are_not_stored(factory, monkeypatch):
    site, original = factory.create_site(factory.generate_series(sensors=2)), Evaluator.compute_losses

    def invert_search_losses(evaluator, settings, variable_index):
        return original(evaluator, settings, variable_index) * (
            1 if evaluator.data_slice.grid.steps == site.grid.steps else -1
        )

    monkeypatch.setattr(Evaluator, "compute_losses", invert_search_losses)
    (outcome,) = tune(site, PLAN)
    assert outcome.new_loss > outcome.old_loss
    assert (outcome.adopted, load_settings(site)) == (False, {})
    assert meta_learner.load_site_runs(site)[0].settings == ForecastSettings()


def test_result_is_independent_of_later_data_and_threads(factory, create_mistuned_site):
    series = factory.generate_series(sensors=2)
    other = {name: np.append(values[:2401], 2 * values[2401:]) for name, values in series.items()}
    plan = Plan(factory.to_time_s(2400), evaluations=18, variables=SPEEDS)
    sites = [create_mistuned_site(series), create_mistuned_site(other)]
    assert tune(sites[0], plan, threads=1) == tune(sites[1], plan, threads=3)
    assert load_settings(sites[0])[SPEEDS[0]].since_s == factory.to_time_s(2400)


def test_one_search_per_region_and_quantity(factory):
    series = factory.generate_series(sensors=2)
    series["s1:count"][200:] = np.nan
    outcomes = tune(factory.create_site(series, spacing_deg=0.5), Plan(evaluations=2))
    assert [(o.region, o.quantity, o.settings is not None) for o in outcomes] == [
        ("district s0", "speed", True),
        ("district s0", "count", True),
        ("district s1", "speed", True),
        ("district s1", "count", False),
    ]


def test_interrupted_run_resumes_from_checkpoint(factory, create_mistuned_site, monkeypatch):
    expected, site = tune(create_mistuned_site(spacing_deg=0.5), PLAN), create_mistuned_site(spacing_deg=0.5)

    def interrupt(progress):
        if progress > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(site, PLAN, interrupt)
    assert is_due(site, 10**9)
    site.append(factory.to_readings(factory.generate_series(days=29, sensors=2), 28 * 96))
    calls, original = [], Evaluator.compute_losses
    monkeypatch.setattr(Evaluator, "compute_losses", lambda *job: calls.append(job) or original(*job))
    assert tune(site, PLAN) == expected
    assert len(calls) == 9 + 2  # the remainder of the second search, and its holdout evaluation
    assert (is_due(site, 86400), is_due(site, 86401)) == (True, False)


def test_cluster_result_survives_worker_failure(create_mistuned_site):
    pytest.importorskip("distributed")
    with start_dask_cluster(2) as client:
        killed = []

        def kill_data_worker(progress):
            if not killed:
                holder = next(address for address, keys in client.has_what().items() if keys)
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], signal.SIGKILL)

        outcomes = tune(create_mistuned_site(), PLAN, kill_data_worker, scheduler=client.scheduler.address)
    assert killed
    assert outcomes == tune(create_mistuned_site(), PLAN)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_documents_load_and_retain_runs(create_mistuned_site, version):
    site = create_mistuned_site()
    shutil.copytree(SAMPLES / f"version-{version}", site.directory / "documents", dirs_exist_ok=True)
    (old,) = meta_learner.load_site_runs(site)
    assert (is_due(site, 10**9), old.effects is None) == (False, version == 1)
    tune(site, Plan(evaluations=3, variables=SPEEDS))
    retained, new = meta_learner.load_site_runs(site)
    assert (retained, len(new.effects)) == (old, TERMS)


@pytest.mark.parametrize("name", ["tuning-run", "tuning-memory"])
def test_newer_documents_are_rejected_unmodified(factory, name):
    site = factory.create_site({"speed": np.ones(5)})
    site.save_document(name, {"version": 3})
    with pytest.raises(RoadwordError, match="newer"):
        tune(site)
    assert site.document(name) == {"version": 3}


def test_tune_command(create_mistuned_site):
    def run_command(*arguments):
        return CliRunner().invoke(main, ["tune", str(directory), "--evaluations", "12", *arguments])

    directory = create_mistuned_site().directory
    result = run_command("--variable", "*:speed", "--json")
    assert [(o["quantity"], o["adopted"]) for o in json.loads(result.stdout)["regions"]] == [("speed", True)]
    assert run_command("--until", "2023-01-01").stdout.count("too little data") == 2
    assert "level must be one of" in run_command("--level", "street").stderr
    assert "seed must be at least 0" in run_command("--seed", "-1").stderr
