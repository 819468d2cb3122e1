from pathlib import Path

import numpy as np
import pytest

from roadword.harness.experiments.sweeps.grid import PRESETS, load_grid
from roadword.harness.scenario import BUILT_IN, load_scenario
from roadword.node.common.errors import RoadwordError


@pytest.fixture
def load_text(tmp_path):
    def load(text, **options):
        (tmp_path / "mine.toml").write_text(text)
        return load_grid(tmp_path / "mine.toml", **options)

    return load


@pytest.mark.parametrize("name", BUILT_IN)
def test_scenario_without_lists_matches_load_scenario(name):
    [point] = load_grid(name, vehicles=7).points
    assert point == ({}, load_scenario(name, vehicles=7))


def test_lists_form_a_product_except_list_typed_settings(load_text):
    grid = load_text("""
        Base = ["accident", "incidents"]
        policies = ["none", "age"]
        [Node]
        Range-M = [100, "200"]
        [faults]
        partitions = [[1, 2], [3, 4]]
        [[roadside.positions]]
        lat = 41.5
        lon = -87
    """)
    assert [list(point.values.values()) for point in grid.points] == [
        [base, range_m] for base in ("accident", "incidents") for range_m in (100, 200)
    ]
    last = grid.points[-1].scenario
    assert grid.axes == ["base", "node.range_m"]
    assert (last.node.range_m, last.incidents.count, last.accident.highway_share) == (200, 12, 0)
    assert (last.policies, last.faults.partitions) == (("none", "age"), ((1, 2), (3, 4)))
    assert last.roadside.positions[0].lat == 41.5


def test_an_option_replaces_a_list(load_text):
    assert load_text("vehicles = [1, 2]\nminutes = [3, 4]", vehicles=9).axes == ["minutes"]


def test_file_paths_are_relative_to_the_file_and_options_to_the_working_directory(load_text, tmp_path):
    (tmp_path / "local.py").touch()
    text = """
        map = ["a.map", "../b.map"]
        policies = ["paper:m.onnx", "paper:local:R", "paper:numpy:R", "paper:age"]
    """
    grid = load_text(text)
    assert [point.scenario.map for point in grid.points] == [f"{tmp_path}/a.map", f"{tmp_path}/../b.map"]
    rankers = [f"{tmp_path}/m.onnx", f"{tmp_path}/local.py:R", "numpy:R", "age"]
    assert list(grid.specs.values()) == [f"paper:{ranker}" for ranker in rankers]
    overridden = load_text(text, map="~c.map", policies=["paper:m.onnx"])
    assert (overridden.points[0].scenario.map, overridden.specs) == (str(Path.cwd() / "~c.map"), {})


def test_line_option_is_relative_to_the_working_directory():
    [point] = load_grid("calm", lines=[{"file": "7.gpx", "buses": 2}]).points
    assert (point.scenario.lines[0].file, point.scenario.lines[0].buses) == (str(Path.cwd() / "7.gpx"), 2)


def test_a_sumo_configuration_is_a_scenario(tmp_path):
    (tmp_path / "town.sumocfg").touch()
    [(_, scenario)] = load_grid(tmp_path / "town.sumocfg").points
    assert (scenario.mobility, scenario.sumo.config) == ("sumo", str(tmp_path / "town.sumocfg"))


@pytest.mark.parametrize(("mobility", "background"), [("builtin", [0, 0]), ("sumo", [180, 100])])
def test_equipped_share_splits_the_traffic(load_text, mobility, background):
    points = load_text("vehicles = 200\nequipped_share = [0.1, 0.5]", mobility=mobility).points
    assert [scenario.vehicles for _, scenario in points] == [20, 100]
    assert [scenario.sumo.background for _, scenario in points] == background


@pytest.mark.parametrize("name", PRESETS)
def test_presets_load(name):
    assert len(load_grid(name.upper()).points) > 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vehicles = [10, 0]", "vehicles: expected .* >= 1"),
        ("vehicles = []", "vehicles: expected at least one value"),
        ("vehicles = [[1, 2]]", "vehicles: expected .*, got a"),
        ("minutes = [1, 1.0]", "minutes: duplicate value"),
        ("minutes = [1, nan]", "minutes: expected a number"),
        ("[[incidents]]\ncount = 1", "incidents: expected one table"),
        ("seeds = [1, 2]", "seeds: cannot be swept"),
        ('node = 3\n"node.range_m" = 4', "node: expected a table"),
        ("[node]\nrange = [1, 2]", "node.range: unknown key"),
        ('[node."a.py:b"]\nc = []', 'node."a.py:b".c: expected at least one value'),
        ('[node."a.py:b"]\nc = [1, 2]', "node.a.py:b: unknown key"),
        ("equipped_share = [5, 10]", "equipped_share: expected a number <= 1"),
        (f"vehicles = {[*range(1, 99)]}\nminutes = {[*range(1, 99)]}", "9,604 grid points exceed"),
    ],
)
def test_invalid_grid_is_rejected(load_text, tmp_path, text, message):
    with pytest.raises(RoadwordError, match=f"^{tmp_path}/mine.toml: {message}"):
        load_text(text)


def test_options_accept_arrays_ranges_and_paths():
    grid = load_grid(
        "accident", vehicles=range(5, 7), map=Path("a.map"), channel={"loss": np.linspace(0, 1, 2)}
    )
    assert [tuple(point.values.values()) for point in grid.points] == [(5, 0), (5, 1), (6, 0), (6, 1)]
    assert grid.points[0].scenario.map == str(Path.cwd() / "a.map")
    assert load_grid("calm", vehicles=np.int64(3)).points[0].scenario.vehicles == 3
