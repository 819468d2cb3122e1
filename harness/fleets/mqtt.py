"""The bus over MQTT.

Each run has its own topics and seals every packet with its own key, so it can share a broker with a real
fleet. QoS 0 is sufficient, because the RPC layer retransmits.
"""

import random
import secrets
import select
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from roadword.harness.fleets.broker_url import BrokerAddress
from roadword.harness.fleets.bus import RETRANSMIT_INTERVAL_S, BusClient
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.mqtt.tls import create_client_context
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.security.encryption import Keyring

KEEPALIVE_S = 120
IDLE_TIMEOUT_S = 10.0
RECONNECT_DELAY_S = 0.5
HANDSHAKE_TIMEOUT_S = 20.0


@dataclass(frozen=True)
class BusSession:
    """The broker, key and topic namespace that the clients of one run share."""

    broker: BrokerAddress
    key: bytes = field(repr=False)
    name: str = field(default_factory=lambda: secrets.token_hex(8))

    def get_topic(self, direction: str, node: object) -> str:
        """Return this run's topic for packets of `node` in `direction`."""
        return f"{self.broker.prefix}/{self.name}/{direction}/{node}"


@cache
def get_tls_context() -> ssl.SSLContext:
    """Return the TLS context. It is created before the fork, because CA certificates take megabytes."""
    return create_client_context()


class _Connection:
    """A single-threaded client, which connects or reconnects in `receive`."""

    def __init__(self, session: BusSession, client_name: object, topic_filter: str) -> None:
        self.last_error: str | None = None  # of the last connection attempt
        self.is_subscribed = False
        self._broker, self._keyring = session.broker, Keyring([session.key])
        self._topic_filter = topic_filter
        self._messages: list[tuple[str, bytes]] = []
        self._reconnect_s = 0.0
        # MQTT 3.1.1 guarantees only client identifiers of up to 23 alphanumeric characters.
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2, f"{session.name}n{client_name}")
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        client.username_pw_set(session.broker.username, session.broker.password)
        if session.broker.tls:
            client.tls_set_context(get_tls_context())

    def publish(self, topic: str, packet: bytes) -> None:
        if self._client.is_connected():
            self._client.publish(topic, self._keyring.seal_bytes(packet, topic.encode()))

    def receive(self, timeout_s: float, parent_pipe: Sequence[int] = ()) -> list[tuple[str, bytes]] | None:
        """Return the (topic, packet) pairs received within `timeout_s`, or None if `parent_pipe` closed."""
        client = self._client
        if not client.socket() and time.monotonic() >= self._reconnect_s:
            self._connect()
        stream: Any = client.socket()
        if not stream:
            delay_s = min(timeout_s, max(self._reconnect_s - time.monotonic(), 0))
            return None if select.select(parent_pipe, [], [], delay_s)[0] else []
        buffered = isinstance(stream, ssl.SSLSocket) and stream.pending()
        writers = [stream] if client.want_write() else []
        readable, writable, _ = select.select(
            [stream, *parent_pipe], writers, [], 0 if buffered else timeout_s
        )
        if any(descriptor in readable for descriptor in parent_pipe):
            return None
        if readable or buffered:
            if hasattr(socket, "TCP_QUICKACK"):  # avoids a 40 ms delayed-ACK stall with Nagle's algorithm
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            client.loop_read()
        if writable:
            client.loop_write()
        client.loop_misc()
        messages, self._messages = self._messages, []
        return messages

    def close(self) -> None:
        self._client.disconnect()

    def _connect(self) -> None:
        self.is_subscribed = False
        self._reconnect_s = time.monotonic() + RECONNECT_DELAY_S * random.uniform(0.5, 1)
        try:
            self._client.connect(self._broker.host, self._broker.port, KEEPALIVE_S)
            stream: Any = self._client.socket()
            if stream:
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (OSError, ValueError) as error:
            self.last_error = getattr(error, "strerror", None) or str(error)

    def _on_connect(self, client: paho.Client, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.last_error = f"connection rejected: {reason}" if reason.is_failure else None
        if not self.last_error:
            client.subscribe(self._topic_filter)

    def _on_subscribe(self, client: paho.Client, _: Any, mid: int, reasons: Any, properties: Any) -> None:
        self.is_subscribed = not reasons[0].is_failure
        self.last_error = None if self.is_subscribed else f"subscription to {self._topic_filter} rejected"

    def _on_message(self, client: paho.Client, _: Any, message: paho.MQTTMessage) -> None:
        with suppress(InvalidFrameError):  # not from this run
            topic = message.topic
            self._messages.append((topic, self._keyring.open_bytes(bytes(message.payload), topic.encode())))


class MqttBusClient:
    port = 0

    def __init__(self, session: BusSession, index: int) -> None:
        self._session, self._number = session, index
        if session.broker.tls:
            get_tls_context()

    def serve(self, handle_packet: Callable[[bytes], bytes], parent_pipe: int) -> None:
        session, index = self._session, self._number
        connection, topic = (
            _Connection(session, index, session.get_topic("to", index)),
            session.get_topic("from", index),
        )
        while (messages := connection.receive(IDLE_TIMEOUT_S, [parent_pipe])) is not None:
            for _, packet in messages:
                connection.publish(topic, handle_packet(packet))
        connection.close()

    def close(self) -> None:
        pass


class MqttBusServer:
    def __init__(self, broker: BrokerAddress, key: bytes) -> None:
        self._session = session = BusSession(broker, key)
        self._connection = _Connection(session, "hub", session.get_topic("from", "+"))
        self.create_client: Callable[[int], BusClient] = partial(MqttBusClient, session)
        try:
            self._verify_round_trip()
        except BaseException:
            self.close()
            raise

    @property
    def timeout_hint(self) -> str:
        last_error = self._connection.last_error or "it must allow one connection for each node"
        return f"; {self._session.broker}: {last_error}"

    def connect(self, ports: list[int]) -> None:
        pass

    def send(self, node: int, packet: bytes) -> None:
        self._connection.publish(self._session.get_topic("to", node), packet)

    def receive(self, timeout_s: float) -> list[tuple[int, bytes]]:
        messages = self._connection.receive(timeout_s) or []
        return [(int(topic.rpartition("/")[2]), packet) for topic, packet in messages]

    def close(self) -> None:
        self._connection.close()

    def _verify_round_trip(self) -> None:
        """Publish a packet to this client, because a broker drops unauthorized messages silently."""
        connection, broker = self._connection, self._session.broker
        deadline_s = time.monotonic() + HANDSHAKE_TIMEOUT_S
        while not connection.receive(RETRANSMIT_INTERVAL_S):
            if connection.last_error:
                raise RoadwordError(f"{broker}: {connection.last_error}")
            if time.monotonic() > deadline_s:
                cause = f"drops {broker.prefix}/#" if connection.is_subscribed else "does not respond"
                raise RoadwordError(f"{broker} {cause}; check the URL's scheme, port and prefix")
            if connection.is_subscribed:
                connection.publish(self._session.get_topic("from", -1), b"hello")
