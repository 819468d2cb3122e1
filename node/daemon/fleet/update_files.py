"""The files of remote updates, named by their hashes, and the configuration that results from them."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings, read_toml
from roadword.node.daemon.config import Config, ConfigSection, Text
from roadword.node.security.manifest import Update, UpdateFile
from roadword.node.settings import NodeSettings

_SUFFIXES = {"map": ".map", "model": ".onnx", "settings": ".toml"}


class FleetSettings(ConfigSection, frozen=True):
    """The keys of a device's configuration that an update may set."""

    policy: Text | None = None
    node: NodeSettings = msgspec.field(default_factory=NodeSettings)


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of the file `path`, or None if it is unreadable."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def get_file_paths(directory: Path, update: Update) -> dict[Path, UpdateFile]:
    """Return the files of `update`, by their paths in `directory`."""
    return {_get_path(directory, kind, file): file for kind, file in update.files.items()}


def apply_update[C: Config](config: C, update: Update, directory: Path) -> C:
    """Return `config` with the map, model and settings of `update`, whose files are in `directory`.

    Raises RoadwordError if the settings are invalid, or name Python code that `config` does not.
    """
    if update.map:
        config = msgspec.structs.replace(config, map=str(_get_path(directory, "map", update.map)))
    if not (update.settings or update.model):
        return config
    from roadword.node.plugins.policy_registry import POLICIES_WITHOUT_RADIO, list_user_code, split_policy

    if update.settings:
        values = read_toml(_get_path(directory, "settings", update.settings))
        local_values = {"policy": config.policy, "node": msgspec.to_builtins(config.node)}
        settings = convert_settings(
            _merge_tables(local_values, values), FleetSettings, "the fleet's settings"
        )
        policy = settings.policy or config.policy
        local_code = list_user_code(config.policy, config.node)
        if new_code := set(list_user_code(policy, settings.node)).difference(local_code):
            raise RoadwordError(
                f"the fleet's settings name the code {min(new_code)}, which an update cannot add"
            )
        config = msgspec.structs.replace(config, policy=policy, node=settings.node)
    if update.model and config.policy.strip().lower() not in POLICIES_WITHOUT_RADIO:
        policy = f"{split_policy(config.policy)[0]}:{_get_path(directory, 'model', update.model)}"
        config = msgspec.structs.replace(config, policy=policy)
    return config


def _get_path(directory: Path, kind: str, file: UpdateFile) -> Path:
    return directory / (file.sha256 + _SUFFIXES[kind])


def _merge_tables(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merge_tables(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }
