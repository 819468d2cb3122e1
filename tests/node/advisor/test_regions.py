import numpy as np
import pytest

from roadword.node.advisor.history import Reading, SensorLocation, Site
from roadword.node.advisor.regions import LEVELS, hierarchy, partition


def add_sensors(site, names, located):
    site.append([Reading(600, f"{name}:speed", 50.0) for name in names])
    rng = np.random.default_rng(len(names))
    if located == "places":
        site.locate({name: SensorLocation(*(rng.random(2) * 0.1 + 50).tolist()) for name in names})
    elif located == "adjacency":
        site.locate({}, zip(site.sensors, site.sensors[1:], strict=False))


@pytest.mark.parametrize("located", ["places", "adjacency", "neither"])
def test_partition_is_stable_when_sensors_are_added(tmp_path, located):
    site = Site.create(tmp_path)
    add_sensors(site, [f"A{n}" for n in range(60)], located)

    def get_assignments():
        return {(level, s): r.name for level in LEVELS for r in partition(site, level) for s in r.sensors}

    before = get_assignments()
    add_sensors(site, [f"B{n}" for n in range(30)], located)
    assert before.items() <= get_assignments().items()
    for level in LEVELS:
        assert sorted(s for r in partition(site, level) for s in r.sensors) == sorted(site.sensors)


def test_enclosing_region_grows_with_extent(tmp_path):
    site = Site.create(tmp_path)
    add_sensors(site, [f"A{n}" for n in range(40)], "adjacency")
    root = hierarchy(site)
    names = [root.find_enclosing(["A0", f"A{index}"]).name for index in (1, 2, 4, 9, 39)]
    assert names == ["junction A0", "neighbourhood A0", "district A0", "town A0", "site"]
    assert root.find_enclosing(["A2"]).sensors == ("A2", "A3")
