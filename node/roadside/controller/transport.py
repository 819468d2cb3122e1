"""Encrypted, fragmented messages over MQTT."""

import secrets
from typing import Annotated
from urllib.parse import quote

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt.client import MqttClient
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.roadside.controller.credentials import read_site_keys
from roadword.node.roadside.controller.messages import Announcement, MessageRejectedError, decode_message
from roadword.node.security.encryption import Keyring

FORMAT_VERSION = 1
FRAGMENT_BYTES = 30_000  # with the longest topic, it fits the shipped broker's max_packet_size
MAX_PACKET_BYTES = FRAGMENT_BYTES + 200
MAX_NAME_LENGTH = 100
MAX_PARTIAL_MESSAGES = 16


class Fragment(msgspec.Struct, array_like=True):
    format: int
    id: Annotated[bytes, msgspec.Meta(max_length=16)]  # of the request, also in its reply
    index: int
    count: int
    data: bytes


def validate_site_name(name: str) -> str:
    """Return `name`, or raise RoadwordError if it is not a valid site name."""
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise RoadwordError(f"site name {name[:120]!r} must be 1 to {MAX_NAME_LENGTH} printable characters")
    return name


class SiteTransport(MqttClient):
    """Publishes at QoS 0, since a request is useless after its deadline and acknowledgements add latency."""

    def __init__(self, config: MqttConfig, paths: Paths, health: Health) -> None:
        self.client_id = secrets.token_hex(8)
        super().__init__(config, paths, health, f"rwsite{self.client_id}")
        self._keyring = Keyring(read_site_keys(paths))

    def get_topic(self, kind: str, name: str | None) -> str:
        """Return the topic of `kind` for the percent-encoded `name`; None is the single-level wildcard."""
        return f"{self._config.prefix}/sites/{kind}/{'+' if name is None else quote(name, safe='')}"

    async def send_message(self, topic: str, message_id: bytes, data: bytes, retain: bool = False) -> int:
        """Publish `data` in fragments, and return the number of bytes sent. Lost fragments are not resent."""
        offsets, sent_bytes = range(0, max(len(data), 1), FRAGMENT_BYTES), 0
        for index, offset in enumerate(offsets):
            chunk = data[offset : offset + FRAGMENT_BYTES]
            fragment = Fragment(FORMAT_VERSION, message_id, index, len(offsets), chunk)
            payload = self._keyring.seal_bytes(msgspec.msgpack.encode(fragment), topic.encode())
            if not await self.publish(topic, payload, retain, qos=0):
                break
            sent_bytes += len(topic) + len(payload)
        return sent_bytes

    async def announce_site(self, name: str, announcement: Announcement) -> None:
        """Publish the retained `announcement` of the site `name`."""
        await self.send_message(
            self.get_topic("hello", name), b"", msgspec.msgpack.encode(announcement), True
        )

    def open_fragment(self, topic: str, payload: bytes) -> Fragment:
        """Decrypt `payload`, which is bound to `topic`, or raise MessageRejectedError."""
        if len(payload) > MAX_PACKET_BYTES:
            raise MessageRejectedError(f"an oversized packet ({len(payload)} > {MAX_PACKET_BYTES} bytes)")
        try:
            fragment: Fragment = decode_message(self._keyring.open_bytes(payload, topic.encode()), Fragment)
        except InvalidFrameError:
            raise MessageRejectedError("a message under another key") from None
        if fragment.format > FORMAT_VERSION:
            raise MessageRejectedError(f"a message from a newer Roadword (format {fragment.format})")
        return fragment


class Reassembler:
    """Reassembles messages of up to `max_bytes` from fragments, which MQTT delivers in order."""

    def __init__(self, max_bytes: int) -> None:
        self._max_fragments = -(-max_bytes // FRAGMENT_BYTES)
        self._partial_messages: dict[bytes, list[bytes]] = {}

    def add_fragment(self, fragment: Fragment) -> bytes | None:
        """Return the complete message if `fragment` is its last one, or else None."""
        if fragment.count > self._max_fragments:
            raise MessageRejectedError(f"an oversized message ({fragment.count} fragments)")
        chunks = self._partial_messages.get(fragment.id, [])
        if not fragment.index == len(chunks) < fragment.count:
            raise MessageRejectedError(f"fragment {fragment.index} of {fragment.count} out of order")
        chunks.append(fragment.data)
        self._partial_messages.pop(fragment.id, None)
        if len(chunks) == fragment.count:
            return b"".join(chunks)
        self._partial_messages[fragment.id] = chunks
        if len(self._partial_messages) > MAX_PARTIAL_MESSAGES:
            del self._partial_messages[next(iter(self._partial_messages))]
        return None
