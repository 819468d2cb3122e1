"""A cache of completed runs, one file each, keyed by a digest of the run's inputs.

A change to the scenario, map, model or source code changes the key, so a stale result is never reused.
"""

import hashlib
import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from roadword.harness.demand.input_files import list_demand_files
from roadword.harness.experiments.cache_keys import compute_file_sha256, compute_source_sha256
from roadword.harness.experiments.execution import Execution, RunSpec
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.measured.loading import list_measured_files
from roadword.harness.mobility.sumo.route_file_parser import list_input_files
from roadword.harness.output.json_export import serialize_run
from roadword.harness.results import METRICS, RunResult
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.policy_registry import list_user_code
from roadword.node.roads.network import RoadMap

FORMAT = 1
# The key holds the map's digest and the run's own seed and policy, so adding either invalidates no run.
_EXCLUDED_SETTINGS = ("map", "seeds", "first_seed", "policies")


class RunStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._compute_sha256 = cache(compute_file_sha256)
        self._list_plugin_files = cache(_list_plugin_files)
        self._list_sumo_files = cache(list_input_files)
        directory.mkdir(parents=True, exist_ok=True)

    def compute_key(self, spec: RunSpec, roads: RoadMap, execution: Execution) -> str:
        """Return a digest of `spec`, `roads`, the fleet and bus, the input files and the source code."""
        scenario, policy = spec.scenario, spec.policy
        settings = msgspec.to_builtins(scenario) | dict.fromkeys(_EXCLUDED_SETTINGS)
        files = [Path(line.file) for line in scenario.lines if line.file]
        if scenario.measured:
            files += list_measured_files(scenario.measured)
        if demand := scenario.matrix or scenario.traces:
            files += list_demand_files(demand)
        if scenario.sumo.config:
            files += self._list_sumo_files(scenario.sumo.config)
        if scenario.map and scenario.mobility == "sumo":  # `roads.digest` omits its lanes and signals
            files.append(Path(scenario.map))
        for plugin in (
            list_user_code(policy.spec, scenario.node) if policy.spec not in REFERENCE_POLICIES else ()
        ):
            files += self._list_plugin_files(plugin)
        if ":" in scenario.channel.model:
            files += self._list_plugin_files(scenario.channel.model)
        if scenario.channel.model.strip().lower() != "disc" and (
            buildings := scenario.channel.buildings or scenario.map
        ):
            files.append(Path(buildings))
        digests = [self._compute_sha256(file) for file in files if file.is_file()]
        transport = execution.fleet, execution.bus == "udp"
        inputs = compute_source_sha256(), settings, digests, roads.digest, policy, spec.seed, transport
        return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]

    def load(self, key: str) -> RunResult | None:
        """Return the run stored under `key`, or None if its file is missing or corrupt."""
        path = self._directory / f"{key}.json"
        try:
            document: Any = json.loads(path.read_bytes())
            if document["format"] > FORMAT:
                raise RoadwordError(f"{path}: run format {document['format']} needs a newer Roadword")
            run = msgspec.convert(document["run"] | {"playback": []}, RunResult)
        except FileNotFoundError, ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError:
            return None
        return run if run.metrics.keys() >= set(METRICS) or "estimate_error_s" in run.metrics else None

    def save(self, key: str, run: RunResult) -> None:
        """Atomically write `run` under the cache key `key`."""
        with open_atomic(self._directory / f"{key}.json") as file:
            file.write(
                json.dumps({"format": FORMAT, "run": serialize_run(run) | {"tables": run.tables}}).encode()
                + b"\n"
            )


def _list_plugin_files(spec: str) -> list[Path]:
    """For a `spec` of `file.py:Name` or `module:Name`, list that file and the loaded modules beside it."""
    source = spec.rpartition(":")[0]
    file = source if source.endswith(".py") else getattr(sys.modules.get(source), "__file__", None)
    if not file:
        return []
    path = Path(file).resolve()
    return sorted({path, *(module for module in _iter_user_modules() if module.is_relative_to(path.parent))})


def _iter_user_modules() -> Iterator[Path]:
    """Yield the files of loaded modules, except libraries, Roadword, other plugins and the main script."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        is_excluded = name.startswith(("roadword", "__"))
        if isinstance(file, str) and not is_excluded and not file.startswith((sys.prefix, sys.base_prefix)):
            yield Path(file).resolve()
