import numpy as np
import pytest

from roadword.harness.mobility.gps import GpsReceivers
from roadword.harness.scenario import GpsSettings


def test_fixes_have_the_configured_noise_and_speed(router):
    receivers, truth_m = (
        GpsReceivers(router.roads, GpsSettings(noise_m=5, speed=True), 1),
        np.full((4000, 2), 700.0),
    )
    receivers.generate_fixes(truth_m - [3, 4])
    fixes = receivers.generate_fixes(truth_m)
    errors_m = router.roads.project([(fix.lon, fix.lat) for fix in fixes]) - truth_m
    assert errors_m.mean(axis=0) == pytest.approx(0, abs=0.3)
    assert errors_m.std(axis=0) == pytest.approx(5, abs=0.2)
    assert np.mean([fix.speed_mps for fix in fixes]) == pytest.approx(5, abs=0.01)
