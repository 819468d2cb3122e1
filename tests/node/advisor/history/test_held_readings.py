"""A coarse series is stored sparsely, and those that read it hold each reading."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.site_import import TextImporter

from roadword.node.advisor.forecast import Forecaster
from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.global_binning import compute_global_binning
from roadword.node.roadside.controller.site_index import SiteIndex

START_S, STEP_COUNT = 1_714_521_600, 288 * 9


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    noise = np.random.default_rng(0).normal(size=STEP_COUNT)
    rows = [
        f"{START_S + 300 * step},{60 + noise[step]:.2f},{'' if step % 12 else round(12 + noise[step], 2)}"
        for step in range(STEP_COUNT)
    ]
    return TextImporter(tmp_path_factory.mktemp("held"))("\n".join(["time,A:speed,temp", *rows]))


def test_rows_hold_only_the_coarse_series(site):
    assert np.isnan(site.values()[13:24, 1]).all()
    assert (site.get_held_rows(13, 24)[:, 1] == site.values()[12, 1]).all()
    assert (site.get_held_rows(13, 24)[:, 0] == site.values()[13:24, 0]).all()


def test_a_coarse_series_is_forecast_between_its_readings_and_not_imputed(site):
    forecaster, at_s = Forecaster(site), site.grid.end_s - 1800
    forecasts = forecaster.forecast(at_s, [900, 1800], ["temp"]).get_forecasts("temp")
    assert [forecast.value for forecast in forecasts] == pytest.approx([12, 12], abs=4)
    assert not forecaster.fill(at_s).forecasts


def test_a_slice_for_tuning_holds_as_its_site_does(site):
    history = SimpleNamespace(grid=site.grid, variables=site.variables, values=site.values)
    profiles = SeasonalProfiles(history)
    profiles.load(np.arange(2))
    assert np.isfinite(profiles.residual[1, site.grid.steps - 11 : site.grid.steps]).all()


@pytest.mark.parametrize("row", [17, STEP_COUNT - 3])
def test_a_match_uses_a_coarse_series_between_its_readings(site, row):
    index = SiteIndex(site.directory, None)
    spec, steps = compute_global_binning({"": index.catalogue}).specs[""], index.catalogue.steps
    request = m.SearchRequest(
        spec_digest=m.compute_digest(spec),
        spec=spec,
        bins=bytes([m.LOCAL] * 2),
        step=steps.start + row,
        k=1,
        spans=[m.Span(steps.start + row, steps.start + row + 1, True)],
    )
    assert index.handle_request(request).scores == [2 * m.MAX_VARIABLE_SCORE]
