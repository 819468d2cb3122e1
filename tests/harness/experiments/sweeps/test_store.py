import json
import shutil
from pathlib import Path

import pytest

from roadword.harness.experiments.sweeps.store import RunStore
from roadword.node.common.errors import RoadwordError


def test_format_1_run_file_loads_and_a_newer_format_is_rejected(tmp_path):
    stored = Path(shutil.copy(Path(__file__).with_name("samples") / "run-1.json", tmp_path))
    assert RunStore(tmp_path).load("run-1").vehicles == 3
    stored.write_text(newer := stored.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(RoadwordError, match="needs a newer Roadword"):
        RunStore(tmp_path).load("run-1")
    assert stored.read_text() == newer


@pytest.mark.parametrize("corruption", [{"metrics": {}}, {"vehicles": "3"}, {"counts": None}])
def test_corrupt_run_file_is_not_reused(tmp_path, corruption):
    stored = json.loads((Path(__file__).with_name("samples") / "run-1.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(stored | {"run": stored["run"] | corruption}))
    assert RunStore(tmp_path).load("run") is None
