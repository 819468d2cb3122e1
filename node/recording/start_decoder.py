"""Decodes the StartRecord of any release. It holds every parameter of the release that wrote it."""

from contextlib import suppress
from typing import Any

import msgspec

from roadword.node.common.parameters import Parameters
from roadword.node.recording.records import StartRecord


def decode_start_record(data: bytes) -> StartRecord:
    """Decode `data`, omitting the parameters that this release lacks or whose values it rejects."""
    return msgspec.convert(
        _remove_obsolete_parameters(msgspec.msgpack.decode(data), StartRecord), StartRecord
    )


def _remove_obsolete_parameters(value: Any, value_type: Any) -> Any:
    if not (
        isinstance(value, dict) and isinstance(value_type, type) and issubclass(value_type, msgspec.Struct)
    ):
        return value
    field_types = {field.encode_name: field.type for field in msgspec.structs.fields(value_type)}
    table = {key: _remove_obsolete_parameters(item, field_types.get(key)) for key, item in value.items()}
    if not issubclass(value_type, Parameters):
        return table
    valid_entries = {}
    for key, item in table.items():
        with suppress(msgspec.ValidationError):
            msgspec.convert({key: item}, value_type)
            valid_entries[key] = item
    return valid_entries
