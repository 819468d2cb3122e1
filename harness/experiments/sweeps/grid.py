"""Expands a scenario whose values may be lists into one validated scenario per combination."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from roadword.harness.experiments.policy_resolution import resolve_plugin_path, resolve_policy_paths
from roadword.harness.output.key_paths import KeyPath, flatten_to_paths, format_key
from roadword.harness.scenario import BUILT_IN, Scenario, find_scenario, resolve_scenario
from roadword.harness.user_paths import parse_user_path
from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings, read_toml

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
MAX_POINTS = 2000
MAX_RUNS = 200_000
_PENETRATION_KEY = ("equipped_share",)
_PLUGIN_KEYS = {("node", "goal"), ("channel", "model")}
_FILE_KEYS = {("map",), ("sumo", "config"), ("measured", "file"), ("lines",), ("channel", "buildings")}
_FILE_KEYS |= {(table, key) for table in ("matrix", "traces") for key in ("file", "zones", "schema")}
_DEFAULTS = flatten_to_paths(msgspec.to_builtins(Scenario()))


class GridPoint(NamedTuple):
    values: dict[str, Any]  # by axis
    scenario: Scenario


@dataclass(frozen=True)
class ParameterGrid:
    name: str
    axes: list[str]  # the swept keys, in dotted form; without any, the grid has one point
    points: list[GridPoint]
    specs: dict[str, str]  # by policy name, with ranker paths resolved against the file's directory


class _PenetrationRate(msgspec.Struct):
    equipped_share: Annotated[float, msgspec.Meta(gt=0, le=1)]


def load_grid(source: str | Path, **options: Any) -> ParameterGrid:
    """Load `source`: a built-in name, a TOML file or a .sumocfg. `options` other than None override keys."""
    path = find_scenario(source, BUILT_IN | PRESETS)
    document, name = _read_document(path), path.stem
    overrides = {
        key: _resolve_file_paths(value) if key in _FILE_KEYS else value
        for key, value in _flatten_settings(_to_builtins(options)).items()
        if value is not None
    }
    overrides = {
        tuple(map(_resolve_plugin_paths, key)): _resolve_plugin_paths(value) if key in _PLUGIN_KEYS else value
        for key, value in overrides.items()
    }
    if path == BUILT_IN["accident"] and ("traces", "file") in overrides:  # the default has no effect on them
        document, name = {}, "traces"
    values = _flatten_settings(document) | overrides
    axes = {key: value for key, value in values.items() if _is_axis(key, value)}
    try:
        _validate_axes(axes, path)
        points = [
            _build_point(values | dict(zip(axes, combination, strict=True)), list(axes), path)
            for combination in itertools.product(*axes.values())
        ]
        for key, choices in axes.items():
            if len({repr(point.values[format_key(key)]) for point in points}) < len(choices):
                raise RoadwordError(f"{path}: {format_key(key)}: duplicate value in {choices}")
    except RoadwordError as error:
        message = str(error).removeprefix(f"{path}: ")
        if re.split(r": |\[", message)[0] in map(format_key, overrides):
            raise RoadwordError(f"options: {message}") from error
        raise
    policies = points[0].scenario.policies
    if (run_count := len(points) * points[0].scenario.seeds * len(policies)) > MAX_RUNS:
        raise RoadwordError(f"{path}: {run_count:,} runs exceed the limit of {MAX_RUNS:,}")
    file_policies = () if ("policies",) in overrides else policies
    specs = {name: resolve_policy_paths(name, path.parent) for name in file_policies}
    return ParameterGrid(name, list(map(format_key, axes)), points, specs)


def _read_document(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".sumocfg":
        return {"mobility": "sumo", "sumo": {"config": path.name}}
    try:
        return read_toml(path)
    except RoadwordError:
        from roadword.harness.demand.file_kinds import check_is_scenario  # slow to import

        check_is_scenario(path)
        raise


def _flatten_settings(settings: Mapping[str, Any]) -> dict[KeyPath, Any]:
    """Flatten `settings`. A dot separates tables in a top-level key, and is literal in any other."""
    return {(*key[0].split("."), *key[1:]): value for key, value in flatten_to_paths(settings).items()}


def _unflatten_settings(values: Mapping[KeyPath, Any], path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in values.items():
        table = settings
        for name in key if value == {} else key[:-1]:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise RoadwordError(f"{path}: {name}: expected a table, got {table!r}")
        if value != {}:
            table[key[-1]] = value
    return settings


def _resolve_file_paths(value: Any) -> Any:
    """Resolve a path, a `lines` entry or a list of either against the working directory."""
    if isinstance(value, list):
        return list(map(_resolve_file_paths, value))
    if isinstance(value, dict) and "file" in value:
        return value | {"file": _resolve_file_paths(value["file"])}
    return str(parse_user_path(value)) if isinstance(value, str) else value


def _resolve_plugin_paths(value: Any) -> Any:
    """Resolve a `file.py:Name`, or a list of them, against the working directory."""
    if isinstance(value, list):
        return list(map(_resolve_plugin_paths, value))
    return resolve_plugin_path(value, Path()) if isinstance(value, str) else value


def _is_axis(key: KeyPath, value: Any) -> bool:
    return isinstance(value, list | tuple) and not isinstance(_DEFAULTS.get(key), list | tuple)


def _validate_axes(axes: Mapping[KeyPath, list[Any]], path: Path) -> None:
    for key, choices in axes.items():
        name = format_key(key)
        if name in ("seeds", "first_seed"):
            raise RoadwordError(f"{path}: {name}: cannot be swept; set `first_seed` and the count `seeds`")
        if any(isinstance(choice, dict) for choice in choices):
            raise RoadwordError(f"{path}: {name}: expected one table, [{name}]; to sweep, put lists in it")
        if not choices:
            raise RoadwordError(f"{path}: {name}: expected at least one value, got an empty list")
    if (point_count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise RoadwordError(f"{path}: {point_count:,} grid points exceed the limit of {MAX_POINTS:,}")


def _build_point(values: dict[KeyPath, Any], axes: list[KeyPath], path: Path) -> GridPoint:
    """Validate one combination. A numeric axis reports its converted value, and any other its input."""
    settings = {key: value for key, value in values.items() if key != _PENETRATION_KEY}
    scenario = resolve_scenario(_unflatten_settings(settings, path), path)
    resolved = flatten_to_paths(msgspec.to_builtins(scenario))
    if _PENETRATION_KEY in values:
        table = {"equipped_share": values[_PENETRATION_KEY]}
        rate = resolved[_PENETRATION_KEY] = convert_settings(table, _PenetrationRate, path).equipped_share
        scenario = convert_settings(msgspec.to_builtins(_apply_penetration(scenario, rate)), Scenario, path)
    numbers = {key: resolved[key] for key in axes if isinstance(resolved.get(key), int | float)}
    return GridPoint({format_key(key): numbers.get(key, _to_builtins(values[key])) for key in axes}, scenario)


def _apply_penetration(scenario: Scenario, rate: float) -> Scenario:
    """Equip the fraction `rate` of `scenario.vehicles`. Only SUMO simulates the unequipped remainder."""
    if scenario.sumo.config:
        return replace(scenario, sumo=replace(scenario.sumo, equipped_share=rate))
    if scenario.matrix:
        return replace(scenario, matrix=replace(scenario.matrix, equipped_share=rate))
    if scenario.traces:
        return replace(scenario, traces=replace(scenario.traces, equipped_share=rate))
    equipped_count = max(round(rate * scenario.vehicles), 1)
    unequipped_count = scenario.vehicles - equipped_count if scenario.mobility == "sumo" else 0
    sumo = replace(scenario.sumo, background=scenario.sumo.background + unequipped_count)
    return replace(scenario, vehicles=equipped_count, sumo=sumo)


def _to_builtins(value: Any) -> Any:
    """Convert NumPy values, ranges, paths and datetimes in `value` to the types of JSON."""
    if isinstance(value, dict):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_to_builtins, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, Path) else value
