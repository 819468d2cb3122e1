"""Flattens nested dicts. The keys of a nested table may contain dots."""

import json
from collections.abc import Mapping
from typing import Any

type KeyPath = tuple[str, ...]


def flatten_to_paths(nested: Mapping[str, Any], prefix: KeyPath = ()) -> dict[KeyPath, Any]:
    """Convert `{"a": {"b": 1}}` to `{("a", "b"): 1}`. An empty dict is a leaf."""
    flat: dict[KeyPath, Any] = {}
    for key, value in nested.items():
        path = (*prefix, str(key))
        flat |= flatten_to_paths(value, path) if isinstance(value, dict) and value else {path: value}
    return flat


def format_key(path: KeyPath) -> str:
    """Join `path` with dots. As in TOML, a part that contains a dot is quoted."""
    return ".".join(json.dumps(part, ensure_ascii=False) if "." in part else part for part in path)


def flatten_dict(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `{"a": {"b": 1}}` to `{"a.b": 1}`. Empty dicts are omitted."""
    return {format_key(path): value for path, value in flatten_to_paths(nested).items() if value != {}}
