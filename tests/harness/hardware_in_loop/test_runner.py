import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from roadword.harness.bench.polling import wait_until
from roadword.harness.hardware_in_loop.device_config import prepare_device_directory
from roadword.node.common.errors import RoadwordError

ROADWORD = str(Path(sys.executable).with_name("roadword"))


@contextmanager
def start_roadword(*arguments, cwd):
    with subprocess.Popen([ROADWORD, *arguments], cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="the daemon runs on Linux")
def test_device_exchanges_frames_with_the_fleet(tmp_path):
    (tmp_path / "near.toml").write_text('vehicles = 8\npolicies = ["paper"]\n[node]\nrange_m = 50000')
    directory = tmp_path / "bench"

    def get_status():
        result = subprocess.run([ROADWORD, "status", directory, "--json"], capture_output=True, text=True)
        return json.loads(result.stdout or "{}")

    def get_counts_after_exchange():
        counts = get_status().get("counts", {})
        return counts.get("frames_heard") and counts.get("frames_sent", 0) > 0 and counts

    with start_roadword(
        "simulate", "near.toml", "--real-time", "bench", "--bus", "mqtt", "--json", cwd=tmp_path
    ) as fleet:
        wait_until((directory / "roadword.toml").exists)
        with start_roadword("run", "bench", cwd=tmp_path):
            counts = wait_until(get_counts_after_exchange, 240, 3)
            wait_until(lambda: get_counts_after_exchange()["frames_sent"] > counts["frames_sent"], 240, 3)
            with pytest.raises(RoadwordError, match="another `roadword run` is using"):
                prepare_device_directory(directory)
        fleet.send_signal(signal.SIGTERM)
        counters = json.loads(fleet.communicate(timeout=60)[0])
    assert counters["frames_to_device"] >= counts["frames_heard"]
    assert counters["frames_heard_by_fleet"] > 0 == counters["frames_refused"]
    assert (directory / "secrets/fleet.key").stat().st_mode & 0o077 == 0
    assert (directory / "simulated-state/node.sqlite").exists()
    prepare_device_directory(directory)
    assert not (directory / "simulated-state").exists()
