"""One MQTT connection: paho on the asyncio event loop, with manual acknowledgement and backpressure."""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

MAX_INBOX_MESSAGES = 1000
TIMEOUT_S = 20
KEEPALIVE_S = 60
KEEPALIVE_CHECK_S = 1.0
MAX_READS_PER_EVENT = 100
DRAIN_CHECK_S = 0.5


class ConnectionRejectedError(ConnectionError):
    """The broker answered CONNECT with a failure code."""


class Connection:
    """Single use. Its coroutines raise OSError once the connection has ended."""

    def __init__(
        self,
        client_id: str,
        persistent: bool,
        username: str | None,
        password: str | None,
        tls_context: ssl.SSLContext | None,
    ) -> None:
        self.session_present = False
        self.received_count = 0
        self._acknowledged_count = 0
        self._loop = asyncio.get_running_loop()
        self._inbox: list[paho.MQTTMessage] = []
        self._inbox_ready = asyncio.Event()
        self._responses: dict[int | None, asyncio.Future[Any]] = {}  # by packet id; None is for CONNACK
        self._error: OSError | None = None
        self._closed = asyncio.Event()
        self._socket: Any = None
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=not persistent,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = TIMEOUT_S
        client.username_pw_set(username, password)
        if tls_context:
            client.tls_set_context(tls_context)

    async def open(self, host: str, port: int) -> None:
        """Connect to `host`:`port`. Raise `ConnectionRejectedError` if the CONNACK reports a failure."""
        client = self._client
        await asyncio.to_thread(client.connect, host, port, KEEPALIVE_S)
        self._socket = client.socket()
        if self._socket is None:
            raise ConnectionError("the connection was lost")
        # Assigned after connect, so that no callback runs in its thread.
        client.on_connect = self._on_connect
        client.on_message = self._on_message
        client.on_subscribe = client.on_unsubscribe = client.on_publish = self._on_response
        client.on_socket_close = lambda *_: self._detach_socket()
        self._set_tcp_option("TCP_NODELAY")
        self._loop.add_reader(self._socket, self._read_packets)
        self._check_keepalive()
        reason = await self._wait_for_response(None)
        if reason.is_failure:
            raise ConnectionRejectedError(f"the connection was refused: {reason}")

    def close(self, error: OSError | None = None) -> None:
        """Pending and later calls raise `error`."""
        if self._error:
            return
        self._error = error or ConnectionError("the connection was lost")
        if stream := self._socket:
            self._detach_socket()
            with suppress(OSError):
                self._client.disconnect()
            stream.close()
        for response in self._responses.values():
            if not response.done():
                response.set_result(None)
        self._inbox_ready.set()
        self._closed.set()

    async def wait_until_closed(self) -> None:
        """Raise the error that ended the connection."""
        await self._closed.wait()
        self._raise_if_closed()

    async def subscribe(self, topic_filter: str, qos: int = 1) -> bool:
        """Return whether the broker granted the subscription."""
        self._raise_if_closed()
        _, packet_id = self._client.subscribe(topic_filter, qos)
        return not any(reason.is_failure for reason in await self._wait_for_response(packet_id))

    async def unsubscribe(self, topic_filters: list[str]) -> None:
        """Unsubscribe from `topic_filters`, and await the broker's acknowledgement."""
        self._raise_if_closed()
        _, packet_id = self._client.unsubscribe(topic_filters)
        await self._wait_for_response(packet_id)

    async def publish(self, topic: str, payload: bytes, qos: int, retain: bool) -> None:
        """Return after PUBACK at QoS 1, and after the socket write at QoS 0."""
        self._raise_if_closed()
        message = self._client.publish(topic, payload, qos, retain)
        if qos or self._client.want_write():
            await self._wait_for_response(message.mid)
        self._raise_if_closed()

    async def receive_batch(self) -> list[paho.MQTTMessage]:
        """Return every message in the inbox, and at least one."""
        await self._inbox_ready.wait()
        self._raise_if_closed()
        self._inbox_ready.clear()
        batch, self._inbox = self._inbox, []
        if len(batch) >= MAX_INBOX_MESSAGES and self._socket:
            self._loop.add_reader(self._socket, self._read_packets)
            self._loop.call_soon(self._read_packets)
        return batch

    def acknowledge_batch(self, batch: list[paho.MQTTMessage]) -> None:
        """Acknowledge every message in `batch` to the broker."""
        self._raise_if_closed()
        for message in batch:
            self._client.ack(message.mid, message.qos)
        self._acknowledged_count += len(batch)
        self._write_packets()

    async def wait_until_drained(self, unused_filter: str) -> None:
        """Return once every message is acknowledged and a round trip brings no further one.

        The round trip is an UNSUBSCRIBE from `unused_filter`, so a stalled link does not count as drained.
        """
        while True:
            acknowledged_count = self._acknowledged_count
            await asyncio.sleep(DRAIN_CHECK_S)
            self._raise_if_closed()
            if self.received_count == acknowledged_count:
                await self.unsubscribe([unused_filter])
                if self.received_count == acknowledged_count:
                    return

    async def _wait_for_response(self, packet_id: int | None) -> Any:
        self._write_packets_later()
        self._raise_if_closed()
        self._responses[packet_id] = response = self._loop.create_future()
        timeout = self._loop.call_later(TIMEOUT_S, self.close, TimeoutError(f"no response in {TIMEOUT_S} s"))
        try:
            if (result := await response) is None:
                self._raise_if_closed()
            return result
        finally:
            timeout.cancel()
            del self._responses[packet_id]

    def _raise_if_closed(self) -> None:
        if self._error:
            raise self._error

    def _read_packets(self) -> None:
        for _ in range(MAX_READS_PER_EVENT):
            if not self._socket:
                return
            if len(self._inbox) >= MAX_INBOX_MESSAGES:
                self._loop.remove_reader(self._socket)  # TCP flow control blocks the broker
                return
            received_count = self.received_count
            try:
                self._client.loop_read()
            except Exception as error:  # paho raises several types for a malformed packet
                self.close(ConnectionError(f"invalid MQTT packet: {error!r}"))
            # Decrypted bytes in the TLS buffer do not make the socket readable.
            buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            if self.received_count == received_count and not buffered:
                break
        else:
            self._loop.call_soon(self._read_packets)
        # A broker that uses Nagle's algorithm delays its next message until this segment is acknowledged.
        self._set_tcp_option("TCP_QUICKACK")
        self._write_packets_later()

    def _write_packets(self) -> None:
        if self._socket:
            self._loop.remove_writer(self._socket)
            self._client.loop_write()
            self._write_packets_later()

    def _write_packets_later(self) -> None:
        if self._socket and self._client.want_write():
            self._loop.add_writer(self._socket, self._write_packets)

    def _check_keepalive(self) -> None:
        if self._socket:
            self._client.loop_misc()
            self._write_packets_later()
            self._loop.call_later(KEEPALIVE_CHECK_S, self._check_keepalive)

    def _detach_socket(self) -> None:
        if stream := self._socket:
            self._socket = None
            self._loop.remove_reader(stream)
            self._loop.remove_writer(stream)
            self._loop.call_soon(self.close)

    def _set_tcp_option(self, name: str) -> None:
        if self._socket and hasattr(socket, name):
            with suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), 1)

    def _on_connect(self, client: paho.Client, _: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.session_present = flags.session_present
        self._on_response(client, None, None, reason, properties)

    def _on_response(
        self, client: paho.Client, _: Any, packet_id: int | None, reason: Any, properties: Any
    ) -> None:
        if (response := self._responses.get(packet_id)) and not response.done():
            response.set_result(reason)

    def _on_message(self, client: paho.Client, _: Any, message: paho.MQTTMessage) -> None:
        self.received_count += 1
        self._inbox.append(message)
        self._inbox_ready.set()
