import pytest

from roadword.harness.scenario import BUILT_IN, load_scenario
from roadword.node.common.errors import RoadwordError


def load_text(tmp_path, content, **options):
    path = tmp_path / "mine.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_scenario(path, **options)


def test_file_extends_its_base_and_options_override_it(tmp_path):
    text = 'base = "accident"\nmap = "a.map"\nvehicles = 7\nminutes = 3\n[accident]\nslowdown = 2'
    scenario = load_text(tmp_path, text, minutes=9, vehicles=None)
    assert (scenario.vehicles, scenario.minutes, scenario.map) == (7, 9, str(tmp_path / "a.map"))
    assert (scenario.accident.highway_share, scenario.accident.slowdown) == (0.7, 2)


def test_plugin_files_are_relative_to_the_scenario(tmp_path):
    text = '[node]\ngoal = "labels.py:label"\n[node.applications]\n"sub/app.py:App" = {}\n"module:App" = {}'
    settings = load_text(tmp_path, text).node
    assert settings.goal == f"{tmp_path}/labels.py:label"
    assert list(settings.applications) == [f"{tmp_path}/sub/app.py:App", "module:App"]


def test_base_merges_nested_tables(tmp_path, monkeypatch):
    base = tmp_path / "base.toml"
    base.write_text("[node.applications.example]\nfirst = 1\nsecond = 2")
    monkeypatch.setitem(BUILT_IN, "example", base)
    scenario = load_text(tmp_path, 'base = "example"\n[node.applications.example]\nsecond = 3')
    assert scenario.node.applications == {"example": {"first": 1, "second": 3}}


def test_case_bom_and_line_endings_are_normalized(tmp_path):
    clean = load_text(tmp_path, 'vehicles = 7\npolicies = ["age"]\n[node]\nrange_m = 100')
    untidy = '\ufeffVehicles = "7"|mobility = "Builtin"|policies = "age"||[Node]|Range-M = 100.0|'
    assert load_text(tmp_path, untidy.replace("|", "\r\n")) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("vehicels = 3", "vehicels: unknown key"),
        ("[channel]\nlos = 3", "channel.los: unknown key"),
        ("vehicles = 0", "vehicles: expected a whole number >= 1"),
        ('vehicles = "many"', "vehicles: expected a whole number, got text"),
        ("minutes = nan", "minutes: expected a number"),
        ("[channel]\nloss = 20", "channel.loss: expected a number <= 1"),
        ("[channel]\nloss = 0,2", "'loss = 0,2'"),
        ("[incidents]\nmin_minutes = 30", "incidents: min_minutes (30) exceeds max_minutes (20)"),
        ("[faults]\npartitions = [[5, 2]]", "faults: partitions: each interval must end after it starts"),
        ("[[lines]]\nbuses = 2", "lines[0]: expected either a file or two or more points"),
        ("vehicles = 2\n[[lines]]\nfile = 'a'\nbuses = 2", "the sum of lines[].buses (2) must be less"),
        ("mobility = 'sumo'\n[[lines]]\nfile = 'a'", "lines need the built-in mobility"),
        ("sumo.config = 'a'\n[[lines]]\nfile = 'a'", "lines need the built-in mobility"),
        ("mobility = 'builtin'\nsumo.config = 'a'", "mobility: expected 'sumo' with sumo.config"),
        ("[roadside]\npositions = [{lat = 41}]", "roadside.positions[0].lon: missing"),
        ("[recurring]\njam_minutes = 40", "recurring: jam_minutes (40) exceeds period_minutes (30)"),
        ("base = 3", "base: '3' is not one of"),
        ("vehicles = 1\nVehicles = 2", "Vehicles: given twice"),
        ("vehicles = 3".encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 100_000, "a value is too long or nested too deeply", id="deep"),
        pytest.param("a" + ".a" * 100_000 + " = 1", "a key is nested too deeply", id="dotted"),
        pytest.param("a" + """.",\\"" . '..'""" * 99 + " = 1", "a key is nested too deeply", id="quoted"),
        pytest.param(f"# {'. ' * 70}\nseeds = 0", "seeds: expected a whole number >= 1", id="dotted line"),
        pytest.param("#" * 2**21, "larger than the limit", id="large"),
    ],
)
def test_error_names_the_file_the_key_and_the_cause(tmp_path, content, message):
    with pytest.raises(RoadwordError) as error:
        load_text(tmp_path, content)
    assert str(error.value).startswith(f"{tmp_path / 'mine.toml'}: {message}")
