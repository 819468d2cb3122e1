import json

from click.testing import CliRunner

from roadword.harness.bench import maps
from roadword.harness.bench.timing import Timing
from roadword.node.cli.main import main


def test_timing_is_printed_with_its_peer_and_stdout_has_only_json(monkeypatch, tmp_path):
    monkeypatch.setattr(maps, "run", lambda data: [Timing(data.name, 2.0, "s", "other", 5.0)])
    result = CliRunner().invoke(main, ["bench", "maps", "--data", str(tmp_path), "--json"])
    [timing] = json.loads(result.stdout)["timings"]
    assert (timing["case"], timing["what"], timing["value"]) == ("maps", tmp_path.name, 2)
    assert "other: 5, 2.50x ours" in result.stderr
