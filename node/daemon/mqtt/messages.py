"""MQTT topics and payloads. Every payload is sealed, and bound to its topic."""

import secrets
from typing import Any

import msgspec

from roadword.node.daemon.destination import Point
from roadword.node.gossip.frames import MAX_PAYLOAD_BYTES, Frame, InvalidFrameError
from roadword.node.gossip.reports import REPORT_STRUCT, Report
from roadword.node.security.encryption import Keyring

MAX_REPORTS = MAX_PAYLOAD_BYTES // REPORT_STRUCT.size
MAX_MESSAGE_BYTES = 16_384
REPLY_SUFFIX = "#reply"  # appended to the associated data; no topic name contains "#"


class DestinationCommand(msgspec.Struct):
    """Sets a vehicle's destination, or clears it."""

    sent_ms: int
    destination: Point | None
    format: int = 1
    reply_requested: bool = False
    retained: bool = False  # a second copy, published with the retain flag because no reply came


class DestinationReply(msgspec.Struct):
    sent_ms: int  # of the command
    error: str | None  # the reason for a rejection; None if the command was accepted


def format_reports_topic(prefix: str) -> str:
    """Return the topic that the whole fleet shares, so that a subscriber cannot identify a sender."""
    return f"{prefix}/reports"


def format_status_topic(prefix: str, name: str) -> str:
    """Return the status topic of the node `name` under `prefix`."""
    return f"{prefix}/status/{name}"


def format_destination_topic(prefix: str, name: str) -> str:
    """Return the destination command topic of the node `name` under `prefix`."""
    return f"{prefix}/destination/{name}"


def format_manifest_topic(prefix: str, page_index: int | str) -> str:
    """Return the topic under `prefix` of the manifest's page `page_index`, which may be a wildcard."""
    return f"{prefix}/manifest/{page_index}"


def seal_reports(keyring: Keyring, topic: str, reports: list[Report], utc_s: int) -> bytes:
    """Seal `reports` for `topic` in a frame with no position, speed or persistent pseudonym."""
    return keyring.seal(Frame(utc_s, secrets.randbits(32), 0, False, 0, 0, reports), topic.encode())


def seal_json(keyring: Keyring, topic: str, value: object) -> bytes:
    """Return `value` as JSON, sealed by `keyring` with `topic` as associated data."""
    return keyring.seal_bytes(msgspec.json.encode(value), topic.encode())


def seal_reply(keyring: Keyring, topic: str, reply: DestinationReply) -> bytes:
    """Seal `reply` for the node's status `topic`, which its ACL lets it write."""
    return seal_json(keyring, topic + REPLY_SUFFIX, reply)


def open_reply(keyring: Keyring, topic: str, payload: bytes) -> DestinationReply | None:
    """Return the reply in `payload`, or None if it is another message."""
    try:
        reply: DestinationReply = open_json(keyring, topic + REPLY_SUFFIX, payload, DestinationReply)
    except InvalidFrameError:
        return None
    return reply


def open_json(keyring: Keyring, topic: str, payload: bytes, message_type: Any) -> Any:
    """Decrypt `payload` and decode it as `message_type`. Raises InvalidFrameError."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise InvalidFrameError("frame_wrong_size")
    try:
        return msgspec.json.decode(keyring.open_bytes(payload, topic.encode()), type=message_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidFrameError("frame_garbled") from error
