import shutil
from pathlib import Path

import pytest
from support.vehicle_fixture import SAMPLES

from roadword.harness.bench.polling import wait_until
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.control_socket import send_command
from roadword.node.daemon.storage.recorder import Recorder
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS
from roadword.node.recording.file_format import FORMAT, HEADER, MAGIC, is_recording
from roadword.node.replay.recording_player import replay_recording
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import sketch_map

SAMPLE = SAMPLES / "recording-1.rec"


def reload_node(node):
    send_command(
        node.paths.control_socket, "reload", 90, keys=node.paths.get_secret_path("fleet.key").read_text()
    )


def test_replay_reproduces_outputs_across_map_and_model_reloads(create_vehicle, tmp_path):
    node = create_vehicle().start()
    node.deliver_frame(node.create_frame(7, 8, 70))
    node.stop()
    assert not (node.paths.state / "recordings").exists()
    node.configure(record={"enabled": True}, policy="roadword")
    node.start().request("PUT", "/api/destination", node.get_point(9))
    node.drive(node.create_fixes(1, 2, 3, 4, 5))
    node.deliver_frame(node.create_frame(6, 7, 150))
    node.drive(node.create_fixes(5, 6, 10, 7))
    node.get("/api/reports")
    shorter = sketch_map({n: (200 * n, 0) for n in range(1, 10)}, one_way=[range(1, 10)])
    save_map(shorter, tmp_path / "ring.map")
    shutil.copy(SHIPPED_MODELS / "paper.onnx", node.file.with_name("own.onnx"))
    node.configure(policy="paper:own.onnx", vehicle={"height_m": 3})
    reload_node(node)
    node.deliver_frame(node.create_frame(2, 3, 50))
    node.drive(fixes := node.create_fixes(*range(1, 10)))
    status = node.get_status()
    node.stop()
    node.file.with_name("own.onnx").unlink()

    path = Path(status["recording"])
    result = replay_recording(path, None)
    assert result["same_outputs"] and result == replay_recording(path, tmp_path / "ring.map")
    assert result["fixes"] == status["position"]["counts"]["fixes"]
    assert result["reports"] == status["counts"]["reports_made"] > 3
    assert (result["last_fix"]["lat"], result["last_fix"]["lon"]) == fixes[-1][:2]
    assert is_recording(path) and not is_recording(node.file) and not path.stat().st_mode & 0o077
    assert not any(
        key in path.read_bytes() for key in (node.keyring.keys[0], node.keyring.keys[0].hex().encode())
    )
    save_map(sketch_map({1: (0, 0), 2: (900, 0)}, two_way=[(1, 2)]), tmp_path / "other.map")
    assert not replay_recording(path, tmp_path / "other.map")["same_outputs"]


def test_replay_runs_user_code_only_when_trusted(create_vehicle, monkeypatch):
    node = create_vehicle(record={"enabled": True}, policy="paper:recorded_ranker.py:Ranker")
    node.file.with_name("recorded_ranker.py").write_text(
        "class Ranker:\n def score(self, c): return [0] * len(c)"
    )
    path = Path(node.start().get_status()["recording"])
    node.stop()
    monkeypatch.chdir(node.file.parent)
    with pytest.raises(RoadwordError, match="names Python code"):
        replay_recording(path)
    monkeypatch.setenv("ROADWORD_TRUST_RECORDING", "1")
    assert replay_recording(path)["same_outputs"]


def test_recording_stops_at_size_limit_and_replays(create_vehicle):
    node = create_vehicle(record={"enabled": True, "max_mb": 0.003}).start()
    node.drive(node.create_fixes(*range(1, 10)))
    wait_until(lambda: "max_mb" in node.get_status()["warnings"].get("record", ""))
    path = Path(node.get_status()["recording"])
    assert path.stat().st_size <= 3000 and replay_recording(path)["same_outputs"]


def test_only_oldest_recordings_are_deleted(tmp_path):
    (tmp_path / "mine.rec").write_text("keep")
    for _ in range(5):
        Recorder(tmp_path, 2 * HEADER.size)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["00000004", "00000005", "mine"]


def test_format_1_opens_even_when_truncated(tmp_path):
    assert replay_recording(SAMPLE)["fixes"] == 80
    content, path = SAMPLE.read_bytes(), tmp_path / "cut.rec"
    for truncated in content[:-3], content[:-3] + bytes(500), content + bytes(500):
        path.write_bytes(truncated)
        assert replay_recording(path)["fixes"] <= 80
    for damaged, cause in [
        (content[:40] + b"?" + content[41:], "damaged"),
        (HEADER.pack(MAGIC, FORMAT + 1) + content[HEADER.size :], "newer Roadword"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(RoadwordError, match=cause):
            replay_recording(path)
