"""A session with a broker: reconnects with backoff, and acknowledges a message only after handling it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage, topic_matches_sub

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt.connection import Connection
from roadword.node.daemon.mqtt.endpoint import Endpoint, format_client_id

MIN_BACKOFF_S, MAX_BACKOFF_S = 0.5, 60.0

type Handler = Callable[[str, bytes], None]  # takes the topic and the payload
type Commit = Callable[[], Awaitable[None]]


class Subscription(NamedTuple):
    handler: Handler
    commit: Commit | None


class CommitError(RoadwordError):
    """A subscription's `commit` failed, so its batch was not acknowledged."""


class MqttClient:
    """Call `subscribe` for each topic before `run`."""

    def __init__(
        self,
        config: MqttConfig,
        paths: Paths,
        health: Health,
        client_id: str | None = None,
        *,
        persistent: bool = False,
        endpoint: Endpoint | None = None,
    ) -> None:
        """Without `client_id`, this is the node's main session, which is always persistent."""
        self.endpoint = endpoint or Endpoint(config, paths)
        self.subscriptions: dict[str, Subscription] = {}
        self.unused_filters: list[str] = []
        self._config = config
        self._health = health
        self._client_id = client_id or format_client_id(config)
        self._persistent = persistent or not client_id
        self._batch_lock = asyncio.Lock()  # connections that share subscriptions commit one at a time
        self._connection: Connection | None = None
        self._redelivery_delay_s = MIN_BACKOFF_S
        self.connected = asyncio.Event()
        self.connection_count = 0

    def subscribe(self, topic_filter: str, handler: Handler, commit: Commit | None = None) -> None:
        """`commit` is awaited after the handlers of a batch, and before the batch is acknowledged.

        If it raises RoadwordError or OSError, the broker delivers the batch again after a delay.
        """
        self.subscriptions[topic_filter] = Subscription(handler, commit)

    def unsubscribe(self, topic_filter: str) -> None:
        """Remove `topic_filter`, which an earlier run may have left in the persistent session."""
        self.unused_filters.append(topic_filter)

    def reconnect(self) -> None:
        """End the current connection, so that `run` connects again with the current subscriptions."""
        if self._connection:
            self._connection.close()

    async def publish(self, topic: str, payload: bytes, retain: bool = False, qos: int = 1) -> bool:
        """Return whether the broker acknowledged `payload`, or at QoS 0 whether it was sent.

        Nothing is queued.
        """
        if not self._connection:
            return False
        try:
            await self._connection.publish(topic, payload, qos, retain)
        except OSError:
            return False
        return True

    async def run(self) -> None:
        """Maintain the connection until cancelled, reconnecting with jittered exponential backoff."""
        loop, backoff_s = asyncio.get_running_loop(), MIN_BACKOFF_S
        while True:
            started_s = loop.time()
            try:
                await self.connect_once()
            except CommitError:
                continue  # `dispatch_messages` has applied the backoff
            except RoadwordError as error:
                self._set_warning(f"{error}; retrying")
            # Only a stable connection resets the backoff: two nodes with one name disconnect each other.
            was_stable = loop.time() - started_s > MAX_BACKOFF_S
            backoff_s = MIN_BACKOFF_S if was_stable else min(2 * backoff_s, MAX_BACKOFF_S)
            await asyncio.sleep(backoff_s * random.uniform(0.5, 1))

    async def connect_once(self) -> None:
        """Serve one connection, and raise when it ends."""
        async with self.endpoint.connect(self._client_id, self._persistent) as connection:
            await self._serve_connection(connection)

    async def dispatch_messages(
        self, connection: Connection, subscriptions: Mapping[str, Subscription]
    ) -> None:
        """Handle, commit and acknowledge each batch. Raises when `connection` or a commit fails."""
        while True:
            batch = await connection.receive_batch()
            try:
                async with self._batch_lock:
                    commits = _call_handlers(batch, subscriptions)
                    for commit in commits:
                        await commit()
            except (RoadwordError, OSError) as error:
                self._health.set_warning(
                    "mqtt commit", f"{error}; the broker will deliver the messages again"
                )
                # Redelivery requires a reconnect. Until then the connection stays open for publishing.
                await asyncio.sleep(self._redelivery_delay_s)
                self._redelivery_delay_s = min(2 * self._redelivery_delay_s, MAX_BACKOFF_S)
                raise CommitError(str(error)) from error
            if commits:
                self._redelivery_delay_s = MIN_BACKOFF_S
                self._health.set_warning("mqtt commit", None)
            connection.acknowledge_batch(batch)

    def _set_warning(self, warning: str | None) -> None:
        self._health.set_warning("mqtt", warning)

    async def _serve_connection(self, connection: Connection) -> None:
        dispatcher = asyncio.create_task(self.dispatch_messages(connection, self.subscriptions))
        dispatcher.add_done_callback(lambda _: connection.close())
        try:
            if self.unused_filters:
                await connection.unsubscribe(self.unused_filters)
            warning = None
            for topic in list(self.subscriptions):
                if not await connection.subscribe(topic):
                    warning = f"the broker refuses a subscription to {topic}"
            self._set_warning(warning)
            self._connection = connection
            self.connection_count += 1
            self.connected.set()
            await connection.wait_until_closed()
        except OSError:
            self._connection = None
            self.connected.clear()
            await dispatcher  # lets a running commit finish, and raises the cause
        finally:
            self._connection = None
            self.connected.clear()
            dispatcher.cancel()
            await asyncio.gather(dispatcher, return_exceptions=True)


def _call_handlers(batch: list[MQTTMessage], subscriptions: Mapping[str, Subscription]) -> list[Commit]:
    """Dispatch `batch`, and return the `commit` of each subscription that matched a message."""
    commits = []
    for message in batch:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            continue
        for topic_filter, (handler, commit) in subscriptions.items():
            if topic_matches_sub(topic_filter, topic):
                handler(topic, bytes(message.payload))
                if commit and commit not in commits:
                    commits.append(commit)
    return commits
