"""Validates and stores the files of an update, and changes which devices run them."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings, read_toml
from roadword.node.daemon.config import Paths
from roadword.node.daemon.fleet.update_files import FleetSettings, hash_file
from roadword.node.office.registry import Registry
from roadword.node.security.manifest import MAX_UPDATE_BYTES, Rollout, Update, UpdateFile


def get_files_directory(paths: Paths) -> Path:
    """Return the directory in which the office keeps each update file under its SHA-256."""
    return paths.file.parent / "files"


def prepare_file(kind: str, source: Path, build_directory: Path) -> Path:
    """Validate `source` as a `kind` file, and return it, or the map built from it in `build_directory`.

    A build can take minutes, so do not hold the registry's lock, which would delay a revocation.
    """
    if not source.is_file():
        raise RoadwordError(f"--{kind}: {source}: no such file")
    if kind == "map":
        return _build_map(source, build_directory / "built.map")
    if kind == "model":
        from roadword.node.plugins.onnx_ranker import OnnxRanker

        OnnxRanker(source)
    else:
        _check_settings(source)
    return source


def store_file(paths: Paths, registry: Registry, source: Path) -> UpdateFile:
    """Copy `source`, a result of `prepare_file`, into the office. Hold the registry's lock."""
    size, sha256 = source.stat().st_size, hash_file(source)
    if not (sha256 and 0 < size <= MAX_UPDATE_BYTES):
        raise RoadwordError(f"{source} has {size:,} bytes; expected 1 to {MAX_UPDATE_BYTES:,}")
    get_files_directory(paths).mkdir(mode=0o700, exist_ok=True)
    with source.open("rb") as file, open_atomic(get_files_directory(paths) / sha256) as copy:
        shutil.copyfileobj(file, copy)
    return registry.authority.describe_file(sha256, size)


def change_rollout(
    registry: Registry, files: Mapping[str, UpdateFile | None], names: Sequence[str]
) -> Rollout:
    """Return the rollout with `files`, by kind: for every device, or with `names` for the canary devices."""
    rollout = registry.rollout
    canary = replace(rollout.canary if rollout.canary_indexes else rollout.stable, **files)
    if not names:
        stable = replace(rollout.stable, **files)
        return Rollout(stable, canary if rollout.canary_indexes else Update(), rollout.canary_indexes)
    indexes = [registry.find_device(name) for name in names]
    for device in (registry.devices[index] for index in indexes):
        if device.revoked_s is not None:
            raise RoadwordError(f"--device: {device.name} is revoked")
    if canary == rollout.stable:
        raise RoadwordError("--device needs a --map, --model or --settings that differs from the fleet's")
    return Rollout(rollout.stable, canary, tuple(sorted({*rollout.canary_indexes, *indexes})))


def _build_map(source: Path, output: Path) -> Path:
    """Return `source` if it is a valid built map. Otherwise build it as `output`, and return that."""
    from roadword.node.roads.mapfile import MAGIC, save_map
    from roadword.node.roads.sources import open_map

    roads = open_map(source)
    with source.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            return source
    save_map(roads, output)
    return output


def _check_settings(source: Path) -> None:
    from roadword.node.plugins.policy_registry import split_policy

    if policy := convert_settings(read_toml(source), FleetSettings, source).policy:
        split_policy(policy)
