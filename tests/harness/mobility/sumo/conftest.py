import shutil

import pytest

from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map


@pytest.fixture(scope="package", autouse=True)
def cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory := tmp_path_factory.mktemp("cache")))
        yield directory


@pytest.fixture(scope="package")
def small_router():
    """A motorway from 2 to 3, with a detour through 5, where two main roads cross."""
    junctions = {
        1: (-300, 0),
        2: (0, 0),
        3: (800, 0),
        4: (1100, 0),
        5: (400, 200),
        6: (400, 500),
        7: (400, 80),
    }
    main = [Road(nodes, RoadType.SECONDARY, 50, 50) for nodes in ((2, 5, 3), (6, 5, 7))]
    motorway = Road((2, 3), RoadType.MOTORWAY, 90, 0)
    return Router(sketch_map(junctions, two_way=[(1, 2), (3, 4)], roads=[motorway, *main]))


@pytest.fixture
def write_config(small_router, tmp_path):
    """Writes a .sumocfg for the small map. In `routes`, {west} and {east} are the edges at its ends."""
    pytest.importorskip("libsumo")
    from roadword.harness.mobility.sumo.convert import convert_map

    def write_config(routes, options=""):
        shutil.copy(convert_map(small_router.roads, True), tmp_path / "town.net.xml")
        ends = {
            "west": find_segment_between(small_router.roads, 1, 2),
            "east": find_segment_between(small_router.roads, 3, 4),
        }
        (tmp_path / "cars.rou.xml").write_text(f"<routes>{routes.format(**ends)}</routes>")
        files = '<net-file value="town.net.xml"/><route-files value="cars.rou.xml"/>'
        (tmp_path / "run.sumocfg").write_text(f"<configuration>{files}{options}</configuration>")
        return str(tmp_path / "run.sumocfg")

    return write_config
