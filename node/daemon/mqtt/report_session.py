"""Receives reports in a session of their own, so that a backlog delays no command and no new report."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.client import Commit, Handler, MqttClient, Subscription
from roadword.node.daemon.mqtt.connection import Connection
from roadword.node.daemon.mqtt.endpoint import format_client_id

ROLE = "reports"
MAX_RECENT_MESSAGES = 1024
LAG_SAMPLE_MESSAGES = 50
LAG_RECONNECT_INTERVAL_S = 60.0


class ReportSession(MqttClient):
    """A persistent session delivers oldest first. Until it is drained, a clean one delivers new reports."""

    def __init__(
        self,
        config: MqttConfig,
        paths: Paths,
        health: Health,
        main_client: MqttClient,
        handler: Handler,
        is_delayed: Callable[[bytes], bool],
    ) -> None:
        """`is_delayed` returns whether a payload was published so long ago that it must have been queued."""
        client_id = format_client_id(config, ROLE)
        super().__init__(config, paths, health, client_id, persistent=True, endpoint=main_client.endpoint)
        self._main_client = main_client
        self._handler = handler
        self._topic = messages.format_reports_topic(config.prefix)
        # Hashes of recent payloads, by connection. A payload on both shows that the backlog has ended.
        self._live_hashes: deque[int] = deque(maxlen=MAX_RECENT_MESSAGES)
        self._queued_hashes: deque[int] = deque(maxlen=MAX_RECENT_MESSAGES)
        self._drained = asyncio.Event()
        self._established = False
        self._is_delayed = is_delayed
        self._queued_count = self._delayed_samples = 0
        self._next_lag_reconnect_s = 0.0
        self.subscribe(self._topic, self._handle_queued_message)

    def set_commit(self, commit: Commit) -> None:
        """Register `commit` with the subscription to the reports topic."""
        self.subscribe(self._topic, self._handle_queued_message, commit)

    async def connect_once(self) -> None:
        await self._main_client.connected.wait()
        self._established = False
        self._drained.clear()
        async with self.endpoint.connect(
            format_client_id(self._config, "live"), persistent=False
        ) as live_connection:
            await live_connection.subscribe(self._topic, qos=0)  # QoS 0 has no in-flight limit
            receiver = asyncio.create_task(self._receive_until_drained(live_connection))
            try:
                await super().connect_once()
            finally:
                receiver.cancel()
                await asyncio.wait([receiver])

    def _set_warning(self, warning: str | None) -> None:
        """The main session reports a lost connection."""
        if not self._established:
            self._health.set_warning("mqtt reports", warning)

    async def _receive_until_drained(self, live_connection: Connection) -> None:
        subscriptions = {self._topic: Subscription(self._handle_live_message, None)}
        dispatcher = asyncio.create_task(self.dispatch_messages(live_connection, subscriptions))
        tasks = [dispatcher, asyncio.create_task(self._drained.wait())]
        try:
            await self.connected.wait()
            self._established = True
            if connection := self._connection:
                tasks.append(asyncio.create_task(connection.wait_until_drained(self._config.prefix)))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if connection and dispatcher.done():
                connection.close()  # `run` opens both again
        finally:
            self._drained.set()
            for task in tasks:
                task.cancel()
            live_connection.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _handle_live_message(self, topic: str, payload: bytes) -> None:
        self._deliver_once(topic, payload, self._live_hashes, self._queued_hashes)

    def _handle_queued_message(self, topic: str, payload: bytes) -> None:
        self._deliver_once(topic, payload, self._queued_hashes, self._live_hashes)
        self._queued_count += 1
        if self._drained.is_set() and self._queued_count % LAG_SAMPLE_MESSAGES == 0:
            self._reconnect_if_lagging(payload)

    def _reconnect_if_lagging(self, payload: bytes) -> None:
        """A stall can build a backlog without ending the connection. A reconnect opens the clean session."""
        self._delayed_samples = self._delayed_samples + 1 if self._is_delayed(payload) else 0
        if self._delayed_samples >= 2 and self._connection and time.monotonic() >= self._next_lag_reconnect_s:
            self._next_lag_reconnect_s = time.monotonic() + LAG_RECONNECT_INTERVAL_S
            self._connection.close()

    def _deliver_once(self, topic: str, payload: bytes, hashes: deque[int], other_hashes: deque[int]) -> None:
        if (payload_hash := hash(payload)) in other_hashes:
            other_hashes.remove(payload_hash)
            self._drained.set()
            return
        if not self._drained.is_set():
            hashes.append(payload_hash)
        self._handler(topic, payload)
