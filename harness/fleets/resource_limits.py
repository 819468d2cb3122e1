"""Raises the system's soft limits for a process fleet, or reports an insufficient limit before startup."""

import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from roadword.node.common.errors import RoadwordError

MIN_NODE_MB = 4  # a lower bound, so that no fleet that fits is rejected
HARNESS_RESERVE = 64  # open files and processes
PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def reserve_resources(node_count: int, embedded_broker: bool = False) -> None:
    """Raise the limits for `node_count` processes and any `embedded_broker`, or raise RoadwordError."""
    required = node_count + HARNESS_RESERVE
    if embedded_broker:  # it has one connection per node; other processes open few files
        _raise_limit(resource.RLIMIT_NOFILE, required, f"a {node_count:,}-node broker", "open files", "-n")
    if os.geteuid():  # root is exempt from RLIMIT_NPROC
        _raise_limit(resource.RLIMIT_NPROC, required, f"a fleet of {node_count:,}", "processes", "-u")
    if (free := min(_read_cgroup_headroom("pids"), default=math.inf)) < node_count:
        raise RoadwordError(
            f"a fleet of {node_count:,} needs as many processes, but its cgroup allows only {free:,}; "
            "raise its pids.max (TasksMax, --pids-limit), or use --fleet inline"
        )
    if (free_mb := _get_available_bytes() / 1e6) < node_count * MIN_NODE_MB:
        raise RoadwordError(
            f"a fleet of {node_count:,} needs at least {node_count * MIN_NODE_MB:,} MB of memory, "
            f"and {free_mb:,.0f} MB is free; use fewer vehicles or --jobs, or --fleet inline"
        )


def _raise_limit(limit: int, required: int, subject: str, resource_name: str, flag: str) -> None:
    soft, hard = resource.getrlimit(limit)
    if hard != resource.RLIM_INFINITY and hard < required:
        raise RoadwordError(
            f"{subject} needs {required:,} {resource_name}, and the limit is {hard:,}; "
            f"raise it (ulimit -H {flag}), or use --fleet inline"
        )
    if soft != resource.RLIM_INFINITY:  # other processes may already use part of the limit
        resource.setrlimit(limit, (soft + required if hard == resource.RLIM_INFINITY else hard, hard))


def _get_available_bytes() -> float:
    free: list[float] = [math.inf, *_read_cgroup_headroom("memory")]
    with suppress(OSError):
        sizes_kb = re.findall(r"^(?:MemAvailable|SwapFree):\s+(\d+) kB", (PROC / "meminfo").read_text(), re.M)
        free.append(1024 * sum(map(int, sizes_kb)))
    return min(free)


def _read_cgroup_headroom(controller: str) -> Iterator[int]:
    """Yield the unused quota of `controller` in each cgroup that contains this process, on Linux."""
    with suppress(OSError):
        group = Path((PROC / "self/cgroup").read_text().rpartition("0::/")[2].strip())
        for directory in (CGROUPS / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # "max" means unlimited
                limit = int((directory / f"{controller}.max").read_text())
                if controller == "memory":  # memory.current includes the reclaimable page cache
                    statistics = (directory / "memory.stat").read_text()
                    yield limit - int(re.findall(r"^anon (\d+)", statistics, re.M)[0])
                else:
                    yield limit - int((directory / f"{controller}.current").read_text())
