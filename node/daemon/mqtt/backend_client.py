"""The backend's MQTT client: decrypts what nodes publish, and sends them destinations."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from roadword.node.common.errors import RoadwordError
from roadword.node.common.timestamps import format_iso_time
from roadword.node.common.toml_file import convert_settings
from roadword.node.daemon.config import MqttConfig, Name, Paths, find_paths, read_config_tables
from roadword.node.daemon.destination import Point
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.client import MqttClient
from roadword.node.daemon.report_payload import describe_payload
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.security.encryption import Keyring

RETAIN_AFTER_S = 2.0


class _BackendSettings(Struct):
    mqtt: MqttConfig


class _VehicleName(Struct):
    name: Name


class BackendClient:
    def __init__(self, file: Path, read_keys: Callable[[Paths], list[bytes]]) -> None:
        """`read_keys` returns the current fleet keys of the configuration `file`."""
        values = read_config_tables(file)
        if "mqtt" not in values:
            raise RoadwordError(f"{file} has no [mqtt] table; add one with host and name")
        config, paths = convert_settings(values, _BackendSettings, file).mqtt, find_paths(file, values)
        self._prefix = config.prefix
        self._read_keys = partial(read_keys, paths)
        self._keyring = Keyring(self._read_keys())
        # A random client id, so that it does not disconnect a node with the same configuration.
        self._client = MqttClient(config, paths, Health(), f"roadword-{secrets.token_hex(6)}")

    async def iter_messages(self) -> AsyncIterator[dict[str, Any]]:
        """Yield each report, status and reply as a JSON object."""
        inbox: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()  # one batch at most: `join` is its commit

        def enqueue_message(topic: str, payload: bytes) -> None:
            inbox.put_nowait((topic, payload))

        self._client.subscribe(messages.format_reports_topic(self._prefix), enqueue_message, inbox.join)
        self._client.subscribe(messages.format_status_topic(self._prefix, "+"), enqueue_message, inbox.join)
        client_task = asyncio.create_task(self._client.run())
        try:
            while True:
                topic, payload = await inbox.get()
                decoded = list(self._decode_message(topic, payload))
                if decoded and decoded[0]["type"] == "refused":  # the key may have been rotated
                    self._keyring.set_keys(self._read_keys())
                    decoded = list(self._decode_message(topic, payload))
                for message in decoded:
                    yield message
                inbox.task_done()
        finally:
            client_task.cancel()

    async def send_destination(
        self, name: str, lat_lon: tuple[float, float] | None, timeout_s: float
    ) -> messages.DestinationReply | None:
        """Send `lat_lon` to the node `name`, and return its reply, or None after `timeout_s`."""
        topic = messages.format_destination_topic(
            self._prefix, convert_settings({"name": name}, _VehicleName, "go").name
        )
        command = messages.DestinationCommand(
            time.time_ns() // 1_000_000, lat_lon and Point(*lat_lon), reply_requested=True
        )
        reply: asyncio.Future[messages.DestinationReply] = asyncio.Future()

        def handle_status(topic: str, payload: bytes) -> None:
            received = messages.open_reply(self._keyring, topic, payload)
            if received and received.sent_ms == command.sent_ms and not reply.done():
                reply.set_result(received)

        self._client.subscribe(messages.format_status_topic(self._prefix, name), handle_status)
        client_task = asyncio.create_task(self._client.connect_once())
        connect_task = asyncio.create_task(self._client.connected.wait())
        try:
            await asyncio.wait((client_task, connect_task), return_when=asyncio.FIRST_COMPLETED)
            if not await self._client.publish(topic, messages.seal_json(self._keyring, topic, command)):
                await client_task
                raise RoadwordError("the broker did not acknowledge the destination")
            await asyncio.wait([reply], timeout=min(timeout_s, RETAIN_AFTER_S))
            if not reply.done():
                # A retained copy also reaches a node that has no session yet, or whose queue is full.
                copy = messages.seal_json(self._keyring, topic, structs.replace(command, retained=True))
                await self._client.publish(topic, copy, retain=True)
                await asyncio.wait([reply], timeout=max(timeout_s - RETAIN_AFTER_S, 0))
                if reply.done():
                    await self._client.publish(topic, b"", retain=True)
            return reply.result() if reply.done() else None
        finally:
            client_task.cancel()
            connect_task.cancel()
            await asyncio.gather(client_task, connect_task, return_exceptions=True)

    def _decode_message(self, topic: str, payload: bytes) -> Iterator[dict[str, Any]]:
        try:
            if topic != messages.format_reports_topic(self._prefix):
                name = topic.rpartition("/")[2]
                if reply := messages.open_reply(self._keyring, topic, payload):
                    yield {"type": "reply", "name": name, "sent_ms": reply.sent_ms, "error": reply.error}
                    return
                status = messages.open_json(self._keyring, topic, payload, dict[str, Any])
                yield {"type": "status", "name": name, "status": status}
                return
            for report in self._keyring.open(payload, topic.encode()).reports:
                yield {
                    "type": "report",
                    "report_id": f"{report.id:016x}",
                    "id": f"{report.segment_id:016x}",
                    "time": format_iso_time(1000 * report.time_s),
                    **describe_payload(report),
                    "kind": report.kind,
                }
        except InvalidFrameError as error:
            yield {"type": "refused", "topic": topic, "cause": error.args[0]}
