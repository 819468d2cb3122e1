"""init, check, key and units. tests/node/daemon runs the node itself."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.vehicle_fixture import ROADS, SAMPLES

from roadword.node.advisor.history import Reading, Site
from roadword.node.cli.device.systemd_units import units
from roadword.node.cli.main import main
from roadword.node.daemon.config import Config, load_config
from roadword.node.roads.mapfile import save_map
from roadword.node.roadside.config import RoadsideConfig, RoadsideMqtt, SiteConfig
from roadword.node.security.keys import read_keys

FIXED = ("--interface", "lo", "--fixed", "41.873,-87.664")


def invoke_cli(*arguments, code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def config(tmp_path):
    invoke_cli("init", tmp_path / "a", *FIXED)
    save_map(ROADS, tmp_path / "a" / "city.map")
    return tmp_path / "a" / "roadword.toml"


def test_init_creates_valid_configuration_and_joinable_key(config, tmp_path, monkeypatch):
    key_file, initial_files = config.parent / "secrets" / "fleet.key", sorted(tmp_path.rglob("*"))
    monkeypatch.chdir(config.parent)
    assert json.loads(invoke_cli("check", "--json"))["ok"]
    assert "exists already" in invoke_cli("init", *FIXED, code=1)
    assert sorted(tmp_path.rglob("*")) == initial_files
    assert not any(path.stat().st_mode & 0o077 for path in (key_file.parent, *key_file.parent.iterdir()))

    unusual_path = tmp_path / 'a "map"\\ $state é.map'
    output = invoke_cli(
        "init", tmp_path / "b", *FIXED, "--map", unusual_path, "--join", "-", input=key_file.read_text()
    )
    [key] = read_keys(tmp_path / "b" / "secrets" / "fleet.key")
    assert [key] == read_keys(key_file) and key.hex() not in output
    assert load_config(tmp_path / "b" / "roadword.toml", Config)[0].map == str(unusual_path)
    invoke_cli("init", tmp_path / "c", *FIXED, "--join", config, code=1)
    invoke_cli("init", tmp_path / "c", code=2)
    assert not (tmp_path / "c").exists()


def test_init_sets_listen_address_and_clock_trust(tmp_path):
    invoke_cli("init", tmp_path, *FIXED, "--listen", "localhost:8475", "--trust-clock")
    settings, _ = load_config(tmp_path / "roadword.toml", Config)
    assert settings.http.get_address() == ("127.0.0.1", 8475) and settings.position.trust_system_clock
    assert "not an IP address" in invoke_cli("init", tmp_path / "b", *FIXED, "--listen", "8475", code=1)


def test_commented_keys_are_valid(config):
    config.write_text(re.sub(r"(?m)^# (?=\w+ = |\[)", "", config.read_text()))
    settings, _ = load_config(config, Config)
    assert (settings.mqtt.name, settings.vehicle.height_m, settings.record.enabled) == ("bus-12", 3.8, False)


def test_roadside_check_lists_unmatched_sensors(config, tmp_path):
    options = *FIXED, "--role", "roadside", "--map", config.with_name("city.map")
    assert "unknown time zone" in invoke_cli("init", tmp_path / "r", *options, "--timezone", "Mars", code=1)
    invoke_cli("init", tmp_path / "r", *options, "--timezone", "Europe/Oslo")
    assert "steps of 5m in Europe/Oslo" in invoke_cli("check", tmp_path / "r")
    Site.create(tmp_path / "r" / "state" / "site").append([Reading(1e9, "A1:speed", 50)])
    assert "'A1': it has no position" in invoke_cli("check", tmp_path / "r")
    file = tmp_path / "r" / "roadword.toml"
    file.write_text(re.sub(r"(?m)^# (?=\w+ = |\[)", "", file.read_text()))
    settings, _ = load_config(file, RoadsideConfig)
    assert settings.overrides == {"A1": ("0123456789abcdef",)}
    assert settings.mqtt == RoadsideMqtt("broker.example.org", "north", username="north")
    assert settings.site == SiteConfig("site", timezone="Europe/Oslo")


def test_check_warns_of_files_that_the_service_cannot_read(config, monkeypatch):
    monkeypatch.setattr("roadword.node.cli.device.check.SYSTEM_CONFIG_DIRECTORY", config.parent)
    config.chmod(0o600)
    assert f"the service cannot read {config}" in invoke_cli("check", config)


def test_check_warns_of_a_linked_secret(config, monkeypatch):
    monkeypatch.setattr("roadword.node.cli.device.check.SYSTEM_CONFIG_DIRECTORY", config.parent)
    (link := config.parent / "secrets" / "http.pem").symlink_to(config)
    assert f"put the file itself at {link}" in invoke_cli("check", config)


def test_retiring_the_only_key_fails(config):
    assert "only one key" in invoke_cli("key", "retire", config, code=1)


def test_no_node_starts_without_a_key(config):
    (config.parent / "secrets" / "fleet.key").unlink()
    assert "no fleet key" in invoke_cli("check", config, code=1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('interface = "lo"', "", "radio.interface: missing"),
        ('interface = "lo"', 'interface = ""', "radio.interface"),
        ("# port = 47474", "prot = 1", "radio.prot: unknown key"),
        ("# port = 47474", 'peers = ["bus"]', "not an IP address"),
        pytest.param("format = 1", "a." * 20_000 + "a = 1", "nested too deeply", id="deep key"),
        ("format = 1", "format = 2", "newer Roadword"),
        ('"vehicle"', '"boat"', "not one of vehicle"),
        ('"fixed"\nlat', '"gpsd"\nlat', "if and only if"),
        ("city.map", "none.map", "no such map"),
        ("# policy =", 'policy = "best" #', "best"),
        ("# height_m = 3.8", "height_m = 380", "vehicle.height_m"),
        ("# height_m = 3.8", "height_m = nan", "vehicle.height_m"),
        ("# range_m = 250", 'goal = "fame"', "unknown goal"),
        ("# [mqtt]", '[mqtt]\nhost = "h"\nname = "a/#"', "mqtt: name must be"),
        ("# [mqtt]", '[mqtt]\nhost = "h"\nname = "a"\nusername = "u"\ntls = false', "in cleartext"),
        ("# [mqtt]", '[mqtt]\nhost = "h"\nname = "a"\nusername = "u"', "mqtt.password"),
        ("# listen =", 'listen = "0.0.0.0:8474" #', "http.token"),
        ("# listen =", 'listen = "[::]:8474" #', "http.token"),
    ],
)
def test_check_names_the_error(config, old, new, cause):
    (config.parent / "secrets" / "http.token").unlink()
    config.write_text(config.read_text().replace(old, new))
    assert cause in invoke_cli("check", config, code=1)
    assert not json.loads(invoke_cli("check", config, "--json", code=1))["ok"]


def test_configuration_format_1_opens():
    assert load_config(SAMPLES / "roadword-1.toml", Config)[0].radio.interface == "wlan0"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
@pytest.mark.parametrize(
    "name", ["roadword.service", "roadword-roadside.service", "roadword-radio@wlan0.service"]
)
def test_the_units_verify_and_score_two_or_better(tmp_path, name):
    def analyze(*arguments):
        return subprocess.run(
            ["systemd-analyze", *arguments, tmp_path / name], capture_output=True, text=True
        )

    assert CliRunner().invoke(units, [str(tmp_path)]).exit_code == 0
    assert (verified := analyze("verify", "--recursive-errors=no")).returncode == 0, verified.stderr
    assert (scored := analyze("security", "--offline=true", "--threshold=20")).returncode == 0, scored.stdout
    unit = tmp_path / name.replace("wlan0", "")
    unit.write_text(invalid_text := unit.read_text().replace("ProtectHome", "ProtectHom"))
    assert analyze("verify", "--recursive-errors=no").returncode != 0
    CliRunner().invoke(units, [str(tmp_path)])
    assert Path(f"{unit}.old").read_text() == invalid_text


def test_a_conflicting_unit_has_stopped_before_the_other_starts(tmp_path):
    CliRunner().invoke(units, [str(tmp_path)])
    text = (tmp_path / "roadword-roadside.service").read_text()
    conflicts, after = (
        " ".join(re.findall(f"(?m)^{key}=(.*)", text)).split() for key in ("Conflicts", "After")
    )
    assert conflicts and set(conflicts) <= set(after)
