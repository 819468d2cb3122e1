"""The latest status and destination of each device, from the fleet's MQTT messages."""

import logging
import re
import zlib
from collections import Counter
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.config import Name
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.destination_commands import MAX_COMMAND_AGE_MS
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.office.config import OfficeConfig
from roadword.node.office.registry import Registry
from roadword.node.security.encryption import Keyring

log = logging.getLogger(__name__)

FORMAT = 1
MAX_UNENROLLED = 10_000
MAX_TIME_MS = 10**14  # the year 5138
STATES = ("silent", "never_seen", "online", "revoked")  # in the order of the list

type Count = Annotated[int, Meta(ge=0, lt=2**53)]


class _UpdateStatus(Struct):
    state: str
    files: dict[str, str]
    missing_bytes: Count = 0


class _FleetStatus(Struct):
    name: Name
    manifest_version: Count
    update: _UpdateStatus


class _MapStatus(Struct):
    digest: str


class _ClockStatus(Struct):
    time: Annotated[datetime, Meta(tz=True)] | None = None


class _PositionStatus(Struct, omit_defaults=True):
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=180)] | None = None


class DeviceStatus(Struct):
    """The part of a node's status document that the office uses."""

    release: str
    role: str
    warnings: dict[str, str]
    map: _MapStatus
    clock: _ClockStatus
    position: _PositionStatus | None = None  # never stored
    fleet: _FleetStatus | None = None


class DestinationRecord(Struct):
    """It omits the destination itself, which would show where the vehicle will be."""

    sent_ms: int
    state: Literal["sent", "accepted", "refused"] = "sent"


class DeviceRecord(Struct, omit_defaults=True):
    contact_s: int | None = None  # Unix time
    status: DeviceStatus | None = None
    status_crc32: int = 0  # detects the broker's redelivery of a retained status
    destination: DestinationRecord | None = None


class _TableFile(Struct):
    format: int
    records: msgspec.Raw
    names: dict[str, str] = {}


class DeviceTable:
    """Stores its records in `path`. Call `set_registry` after each change of the registry."""

    def __init__(self, path: Path, config: OfficeConfig, registry: Registry) -> None:
        self.counts: Counter[str] = Counter()
        self._path, self._config = path, config
        self._records: dict[str, DeviceRecord] = {}  # by device name
        self._names: dict[str, str] = {}  # the enrolled name, by `mqtt.name`, where the two differ
        self._positions: dict[str, _PositionStatus | None] = {}
        self._needs_save = False
        self.set_registry(registry)
        self._load_records()

    def set_registry(self, registry: Registry) -> None:
        """Use the devices and the keys of `registry`."""
        self._registry = registry
        self._indexes = {device.name: index for index, device in enumerate(registry.devices)}
        self._revocations_s = {  # by name, also if the name has been enrolled again
            device.name: device.revoked_s for device in registry.devices if device.revoked_s is not None
        }
        self._keyring = Keyring([registry.fleet_key])
        self._retired = [(Keyring([retired.key]), retired.retired_s) for retired in registry.retired_keys]

    def receive_status(self, topic: str, payload: bytes, now_s: float) -> None:
        """Process `payload`, a status or a reply to a destination, from the status `topic`."""
        if not payload:
            return
        if reply := messages.open_reply(self._keyring, topic, payload):
            self._set_destination(
                topic, DestinationRecord(reply.sent_ms, "refused" if reply.error else "accepted")
            )
            return
        status = self._open_status(topic, payload)
        topic_name = topic.rpartition("/")[2]
        if not status or not (
            record := self._get_record(name := status.fleet.name if status.fleet else topic_name)
        ):
            self.counts["status_refused"] += 1
            return
        self._names.pop(topic_name, None)
        if name != topic_name and len(self._names) < len(self._indexes):
            self._names[topic_name] = name
            if topic_name not in self._indexes:  # the record from before its enrollment
                self._records.pop(topic_name, None)
        contact_s = int(min(status.clock.time.timestamp(), now_s) if status.clock.time else now_s)
        if contact_s < max(record.contact_s or 0, 0) or record.status_crc32 == zlib.crc32(payload):
            return
        self.counts["status_accepted"] += 1
        if self._config.show_positions:
            self._positions[name] = status.position
        status.position = None
        record.contact_s, record.status, record.status_crc32 = contact_s, status, zlib.crc32(payload)
        self._needs_save = True

    def receive_destination(self, topic: str, payload: bytes) -> None:
        """Record that the command `payload` was sent on the destination `topic`."""
        try:
            command = messages.open_json(self._keyring, topic, payload, messages.DestinationCommand)
        except InvalidFrameError:
            return
        self._set_destination(topic, DestinationRecord(command.sent_ms))

    def list_devices(self, now_s: float) -> list[dict[str, Any]]:
        """Return a JSON object for each device: the silent ones first, and within a state by urgency."""
        rows = [self._describe_device(name, now_s) for name in self._indexes.keys() | self._records.keys()]
        return sorted(rows, key=_get_sort_key)

    def save_records(self) -> None:
        """Write the records if they have changed. Raises RoadwordError."""
        if self._needs_save:
            records = msgspec.Raw(msgspec.json.encode(self._records))
            with open_atomic(self._path) as file:
                file.write(msgspec.json.encode(_TableFile(FORMAT, records, self._names)))
            self._needs_save = False

    def _load_records(self) -> None:
        try:
            file = msgspec.json.decode(self._path.read_bytes(), type=_TableFile)
            if file.format > FORMAT:
                raise RoadwordError(f"{self._path}: format {file.format} needs a newer Roadword")
            self._records = msgspec.json.decode(file.records, type=dict[str, DeviceRecord])
            self._names = file.names
        except FileNotFoundError:
            pass
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            log.warning("%s is damaged (%s); continuing with the broker's statuses", self._path, error)
            self._path.replace(self._path.with_suffix(".damaged"))

    def _open_status(self, topic: str, payload: bytes) -> DeviceStatus | None:
        """A retired key, which a revoked device has, can only attest a time before its retirement."""
        for keyring, retired_s in (self._keyring, None), *self._retired:
            try:
                status: DeviceStatus = messages.open_json(keyring, topic, payload, DeviceStatus)
            except InvalidFrameError:
                continue
            if retired_s is None or (status.clock.time and status.clock.time.timestamp() <= retired_s):
                return status
        return None

    def _get_record(self, name: str) -> DeviceRecord | None:
        if (
            name in self._records
            or name in self._indexes
            or len(self._records) < len(self._indexes) + MAX_UNENROLLED
        ):
            return self._records.setdefault(name, DeviceRecord())
        return None

    def _set_destination(self, topic: str, destination: DestinationRecord) -> None:
        name = topic.rpartition("/")[2]
        if 0 < destination.sent_ms < MAX_TIME_MS and (
            record := self._get_record(self._names.get(name, name))
        ):
            previous = record.destination or DestinationRecord(0)
            if (destination.sent_ms, destination.state != "sent") > (
                previous.sent_ms,
                previous.state != "sent",
            ):
                record.destination, self._needs_save = destination, True

    def _describe_device(self, name: str, now_s: float) -> dict[str, Any]:
        record, index = self._records.get(name) or DeviceRecord(), self._indexes.get(name)
        is_revoked = index is not None and self._registry.devices[index].revoked_s is not None
        if not is_revoked and record.contact_s and record.contact_s < self._revocations_s.get(name, 0):
            record = DeviceRecord()  # it describes the revoked device that had this name
        status, destination = record.status, record.destination
        if is_revoked:
            state = "revoked"
        elif record.contact_s is None:
            state = "never_seen"
        else:
            state = "silent" if now_s - record.contact_s > self._config.silent_after_s else "online"
        fleet, warnings = status.fleet if status else None, status.warnings if status else {}
        if fleet and fleet.manifest_version > self._registry.version:
            warnings = warnings | {
                "office": "its manifest is newer than the office's; was a backup restored?"
            }
        update = fleet.update if fleet else None
        is_current = index is None or (
            update and update.files == self._registry.rollout.get_update(index).hashes
        )
        row: dict[str, Any] = {
            "name": name,
            "state": state,
            "enrolled": index is not None,
            "last_contact": format_iso_time(record.contact_s and 1000 * record.contact_s),
            "last_contact_s": record.contact_s,
            "release": status.release if status else None,
            "role": status.role if status else None,
            "map": status.map.digest if status else None,
            "manifest_version": fleet.manifest_version if fleet else None,
            "canary": index in self._registry.rollout.canary_indexes,
            "update": update
            and ("failed" if update.state == "failed" else "current" if is_current else "pending"),
            "missing_bytes": update.missing_bytes if update else 0,
            "warnings": warnings,
            "destination": None,
        }
        if destination:
            is_expired = (
                destination.state == "sent" and 1000 * now_s - destination.sent_ms > MAX_COMMAND_AGE_MS
            )
            row["destination"] = {
                "sent": format_iso_time(destination.sent_ms),
                "state": "no_reply" if is_expired else destination.state,
            }
        if status and (position := self._positions.get(name)) and None not in (position.lat, position.lon):
            row["position"] = {"lat": position.lat, "lon": position.lon}
        return row


@lru_cache(1 << 17)
def _pad_numbers(name: str) -> str:
    """Return a sort key under which van-2 precedes van-10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name.lower())


def _get_sort_key(row: dict[str, Any]) -> tuple[Any, ...]:
    silent_since_s = row["last_contact_s"] if row["state"] == "silent" else 0
    return (
        STATES.index(row["state"]),
        silent_since_s,
        not row["warnings"],
        _pad_numbers(row["name"]),
        row["name"],
    )
