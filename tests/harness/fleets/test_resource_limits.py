import resource
import subprocess
import sys

import pytest

from roadword.harness.fleets import resource_limits
from roadword.node.common.errors import RoadwordError


@pytest.mark.parametrize(
    ("hard", "expected"), [(900, "900"), (200, "needs 564 open files, and the limit is 200")]
)
def test_open_file_limit_is_raised_or_reported(hard, expected):
    script = f"from {resource_limits.__name__} import *; reserve_resources(500, True)"
    script += "; print(os.sysconf('SC_OPEN_MAX'))"
    result = subprocess.run(
        [sys.executable, "-c", script],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard)),
        capture_output=True,
        text=True,
    )
    assert expected in (result.stdout or result.stderr)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"proc/meminfo": "MemAvailable:  1000000 kB\nSwapFree: 0 kB"},
            "4,000 MB of memory, and 1,024 MB is",
        ),
        ({"jobs/memory.max": "900000000", "jobs/memory.stat": "anon 100000000\nfile 7"}, "800 MB is free"),
        ({"jobs/one/pids.max": "max", "jobs/pids.max": "512", "jobs/pids.current": "12"}, "allows only 500"),
    ],
)
def test_oversized_fleet_is_rejected_before_startup(tmp_path, monkeypatch, files, message):
    for name, text in (files | {"proc/self/cgroup": "0::/jobs/one\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resource_limits, "PROC", tmp_path / "proc")
    monkeypatch.setattr(resource_limits, "CGROUPS", tmp_path)
    resource_limits.reserve_resources(100)
    with pytest.raises(RoadwordError, match=message):
        resource_limits.reserve_resources(1000)
