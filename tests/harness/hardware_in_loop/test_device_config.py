import tomllib
from contextlib import closing

import msgspec
import pytest

from roadword.harness.experiments.execution import PolicySpec
from roadword.harness.hardware_in_loop.device_config import prepare_device_directory, write_device_directory
from roadword.harness.hardware_in_loop.gateway import Gateway
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Config, load_config
from roadword.node.security.encryption import generate_key
from roadword.node.settings import NodeSettings


def test_node_table_has_only_the_values_that_differ_from_the_defaults(router, tmp_path):
    table = {
        "range_m": 90.0,
        "peer": {"max_queued_floods": 7},
        "applications": {"/a b/app.py:App": {"zones": [{"name": 'é "x"', "size": 1e-07}]}, "empty": {}},
    }
    paths, policy = prepare_device_directory(tmp_path), PolicySpec("paper", "paper", "", None)
    with closing(Gateway("127.0.0.1")) as gateway:
        settings = msgspec.convert(table, NodeSettings)
        write_device_directory(paths, router.roads, policy, settings, generate_key(), gateway)
    assert tomllib.loads(paths.file.read_text())["node"] == table
    assert load_config(paths.file, Config)[0].node == settings


def test_real_device_directory_is_not_modified(tmp_path):
    (tmp_path / "roadword.toml").write_text('map = "city.map"')
    with pytest.raises(RoadwordError, match="contains other files"):
        prepare_device_directory(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["roadword.toml"]
