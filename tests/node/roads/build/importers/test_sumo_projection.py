import numpy as np
import pyproj
import pytest

from roadword.node.roads.build.importers.sumo_projection import SumoProjection
from roadword.node.roads.network import DEGREE_M


@pytest.mark.parametrize("zone", ["16", "32", "56 +south"])
def test_inverse_utm_is_within_15_cm_of_pyproj(zone):
    definition = f"+proj=utm +zone={zone} +ellps=WGS84"
    points_m = np.random.default_rng(0).uniform((2e5, 1.2e6), (8e5, 8.8e6), (500, 2))
    expected = np.column_stack(pyproj.Proj(definition)(*points_m.T, inverse=True))
    actual = SumoProjection((0, 0), definition).to_lon_lat(points_m.tolist())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.15 / DEGREE_M)
