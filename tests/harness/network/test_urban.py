import numpy as np
import pytest
import shapely
from support.osm import format_node, format_osm, format_way

from roadword.harness.network.buildings import BuildingRaster
from roadword.harness.network.channel import Channel
from roadword.harness.scenario import load_scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.sources import open_map


def create_box(west, south, east, north):
    return np.array([(west, south), (east, south), (east, north), (west, north), (west, south)], float)


def create_corner_channel(path, building):
    """Two streets of 100 m meet at a right angle, with a 60 m square tagged `building` between them."""
    points = [(0, 100), (0, 0), (100, 0), *create_box(10, 10, 70, 70)[:4]]
    nodes = [format_node(node, *point) for node, point in enumerate(points, 1)]
    outline = format_way(2, [4, 5, 6, 7, 4], highway="", building=building)
    path.write_text(format_osm(*nodes, format_way(1, [1, 2, 3]), outline))
    return Channel(load_scenario("accident", map=str(path), channel={"model": "urban"}), open_map(path), 1)


def test_walls_and_indoor_distance_with_a_courtyard_and_a_shared_wall():
    raster = BuildingRaster(
        [[create_box(0, 0, 60, 60), create_box(20, 20, 40, 40)], [create_box(60, 0, 80, 60)]]
    )
    sources_m = np.array([(-20, 30), (-20, 10), (-5000, -10), (10, 10)], float)
    wall_counts, indoor_m = raster.trace_lines(
        sources_m, np.array([(100, 30), (100, 10), (5000, -10), (10, 10.0)])
    )
    assert wall_counts.tolist() == [6, 4, 0, 0]
    assert indoor_m == pytest.approx([60, 80, 0, 0], abs=3)


def test_raster_agrees_with_exact_geometry():
    rng = np.random.default_rng(0)
    triangles_m = [corner + rng.uniform(0, 45, (3, 2)) for corner in 50 * np.argwhere(np.ones((6, 6)))]
    raster = BuildingRaster([[triangle[[0, 1, 2, 0]]] for triangle in triangles_m])
    lines_m = rng.uniform(-20, 320, (200, 2, 2))
    indoors = shapely.intersection(shapely.multipolygons(triangles_m), shapely.linestrings(lines_m))
    errors_m = raster.trace_lines(lines_m[:, 0], lines_m[:, 1])[1] - shapely.length(indoors)
    assert abs(errors_m.mean()) < 0.3 and np.abs(errors_m).mean() < 1.5


def test_a_building_blocks_the_link_around_its_corner(tmp_path):
    channel = create_corner_channel(tmp_path / "town.osm", "yes")
    positions_m = create_box(-50, -50, 30, 30)[[3, 0, 1]]  # the map's origin is its centre
    receivers = [channel.deliver_frames(1000 * step, [0], [100], positions_m)[0] for step in range(100)]
    assert 85 < receivers.count([1]) == 100 - receivers.count([])


@pytest.mark.parametrize("building", ["", "roof"])
def test_a_map_without_walls_is_refused(tmp_path, building):
    with pytest.raises(RoadwordError, match=r"town\.osm has no buildings on the map; set `map` or"):
        create_corner_channel(tmp_path / "town.osm", building)
