"""Reading and validation of user-written TOML settings."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.common.errors import RoadwordError

MAX_BYTES = 1 << 20
# tomllib's memory use is quadratic in a dotted key's depth. Each part is bare or quoted.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){64}""")
_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`. Keys other than `file.py:Class` are lowercased, and `-` becomes `_`."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise RoadwordError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB")
    try:
        text = data.decode("utf-8-sig")
        if _DEEP_KEY.search(text):
            raise RoadwordError(f"{path}: a key is nested too deeply")
        return _normalize_keys(tomllib.loads(text), path)
    except UnicodeDecodeError as error:
        raise RoadwordError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        # tomllib reports only a line number; quote the line to show the key.
        location = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(location[1]) - 1] if location else text.rstrip().rpartition("\n")[2]
        raise RoadwordError(f"{path}: {line.strip()[:80]!r}: {error}") from error
    except (RecursionError, ValueError) as error:
        raise RoadwordError(f"{path}: a value is too long or nested too deeply") from error


def convert_settings[T](values: dict[str, Any], settings_type: type[T], source: object) -> T:
    """Convert `values` to the msgspec type `settings_type`. Errors name `source`, the key and the cause."""
    try:
        return msgspec.convert(values, settings_type, strict=False)
    except msgspec.ValidationError as error:
        cause, _, location = str(error).partition(" - at `$")
        key = location.strip(".`")
        if field := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", cause, re.S):
            key = f"{key}.{field[2]}".lstrip(".")
            cause = "unknown key" if field[1] == "contains unknown" else "missing"
        cause = re.sub(r"`(\w+)(?: \| null)?`", lambda name: _TYPE_NAMES.get(name[1], name[0]), cause)
        components = (str(source), key, cause[0].lower() + cause[1:])
        raise RoadwordError(": ".join(filter(None, components))) from error


def _normalize_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    normalized: dict[str, Any] = {}
    for key, value in table.items():
        name = key if ":" in key else key.strip().lower().replace("-", "_")
        if name in normalized:
            raise RoadwordError(f"{path}: {key}: given twice")
        if isinstance(value, list):
            value = [_normalize_keys(item, path) if isinstance(item, dict) else item for item in value]
        normalized[name] = _normalize_keys(value, path) if isinstance(value, dict) else value
    return normalized
