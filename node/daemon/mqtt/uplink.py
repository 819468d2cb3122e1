"""A node's MQTT sessions. It publishes and accepts only what the configuration enables."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import Clock
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.destination import Point
from roadword.node.daemon.fleet.identity import Identity
from roadword.node.daemon.lifecycle import Job
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.client import Commit, MqttClient
from roadword.node.daemon.mqtt.destination_commands import DestinationReceiver
from roadword.node.daemon.mqtt.endpoint import format_client_id
from roadword.node.daemon.mqtt.file_transfer import download_file
from roadword.node.daemon.mqtt.obsolete_sessions import remove_obsolete_sessions
from roadword.node.daemon.mqtt.outbox import Outbox
from roadword.node.daemon.mqtt.report_session import ReportSession
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import SEAL_BYTES, InvalidFrameError
from roadword.node.security.encryption import Keyring
from roadword.node.security.manifest import UpdateFile
from roadword.node.traffic.reporter import ReportRetracted
from roadword.node.vehicle import Output

BATCH_INTERVAL_S = 2.0  # brokers drop bursts of small messages, so reports are batched
STATUS_INTERVAL_S = 60.0
MAX_DELIVERY_LAG_S = 10
STALE_AGE_S = 60
STALE_INTERVAL_S = 0.1  # between messages of stale reports, so that they do not fill subscribers' queues


class Uplink:
    def __init__(
        self,
        config: MqttConfig,
        paths: Paths,
        driver: NodeDriver,
        identity: Identity,
        clock: Clock,
        health: Health,
        get_status: Callable[[], dict[str, Any]],
        set_destination: Callable[[Point | None], None],
    ) -> None:
        self.client = MqttClient(config, paths, health)
        self.counts: Counter[str] = Counter()
        self.outbox = None
        self._config = config
        self._driver = driver
        self._identity = identity
        self._status_changed = asyncio.Event()
        self._clock = clock
        self._health = health
        self._get_status = get_status
        self._topic = messages.format_reports_topic(config.prefix)
        self._sent_prefixes: deque[bytes] = deque(maxlen=1024)  # detects the broker's echoes
        self._report_session = self._receiver = None
        identity.observers.append(self._handle_identity_change)
        self._handle_identity_change()
        if config.take_reports:
            self._report_session = ReportSession(
                config, paths, health, self.client, self._receive_reports, self._is_delayed
            )
        if config.remote_destinations:
            self._receiver = DestinationReceiver(
                config,
                paths.state / "orders.json",
                self.client,
                driver.keyring,
                clock,
                set_destination,
                self.counts,
            )
        else:
            self.client.unsubscribe(messages.format_destination_topic(config.prefix, config.name))
        if config.publish_reports:
            self.outbox = Outbox(paths.state / "outbox.sqlite", config.outbox_reports)
            driver.observers.append(partial(self._update_outbox, self.outbox))

    def set_report_commit(self, commit: Commit) -> None:
        """Acknowledge received reports only after `commit` has returned."""
        if self._report_session:
            self._report_session.set_commit(commit)

    def create_jobs(self) -> list[Job]:
        """Return the coroutines of the configured MQTT sessions and publishers."""
        jobs = [self.client.run(), remove_obsolete_sessions(self._config, self.client, self._receive_reports)]
        if self._report_session:
            jobs.append(self._report_session.run())
        if self._receiver:
            jobs.append(self._receiver.publish_replies())
        if self.outbox is not None:
            jobs.append(self._publish_reports(self.outbox))
        if self._config.publish_status is not False:
            jobs.append(self._publish_status())
        return jobs

    def schedule_status(self) -> None:
        """Publish the status now, if it is published at all."""
        self._status_changed.set()

    async def download_file(self, file: UpdateFile, path: Path) -> None:
        """Wait for the broker, and fetch the rest of `file` into `path` on a connection of its own."""
        await self.client.connected.wait()
        async with self.client.endpoint.connect(format_client_id(self._config, "files"), False) as connection:
            await download_file(connection, self._config.prefix, file, path)

    def save_outbox(self) -> None:
        """Persist the outbox, if there is one, and update its health warning."""
        if self.outbox is not None:
            self.outbox.save()
            self._health.set_warning("outbox", self.outbox.error)

    def get_status(self) -> dict[str, Any]:
        """Return the connection state, the outbox length and the counters."""
        outbox, sessions = self.outbox, filter(None, (self.client, self._report_session))
        return {
            "connected": all(session.connected.is_set() for session in sessions),
            "outbox": 0 if outbox is None else len(outbox),
            "counts": {**self.counts, "outbox_dropped": 0 if outbox is None else outbox.dropped},
        }

    def close(self) -> None:
        if self.outbox is not None:
            self.outbox.close()

    def _handle_identity_change(self) -> None:
        topic_filter = messages.format_manifest_topic(self._config.prefix, "+")
        if self._identity.membership and topic_filter not in self.client.subscriptions:
            self.client.subscribe(topic_filter, self._receive_manifest_page)
            self.client.reconnect()
        self.schedule_status()

    def _receive_manifest_page(self, topic: str, payload: bytes) -> None:
        if payload and (membership := self._identity.membership):
            try:
                transport = Keyring([membership.enrollment.transport_key])
                membership.add_page(transport.open_bytes(payload, topic.encode()))
            except InvalidFrameError, RoadwordError:
                self.counts["manifest_refused"] += 1

    def _update_outbox(self, outbox: Outbox, output: Output) -> None:
        """Apply the events and the private set in one step, so that no save can see one without the other."""
        outbox.add_reports(event.report for event in output.events if isinstance(event, ReportCreated))
        outbox.discard_reports(event.report for event in output.events if isinstance(event, ReportRetracted))
        if len(outbox):
            outbox.set_private_reports(self._driver.node.find_private_reports())

    def _receive_reports(self, topic: str, payload: bytes) -> None:
        if payload[:SEAL_BYTES] not in self._sent_prefixes:
            self.counts["messages_taken"] += 1
            self._driver.receive_backhaul_datagram(payload, topic.encode())

    def _is_delayed(self, payload: bytes) -> bool:
        try:
            sent_s = self._driver.keyring.open(payload, self._topic.encode()).sent_s
        except InvalidFrameError:
            return False
        return (self._clock.now().utc_ms or 0) / 1000 - sent_s > MAX_DELIVERY_LAG_S

    async def _publish_reports(self, outbox: Outbox) -> None:
        while True:
            await asyncio.sleep(BATCH_INTERVAL_S)
            while len(outbox) and (utc_ms := self._clock.now().utc_ms) and self.client.connected.is_set():
                if not self._identity.security.has_key:
                    break
                batch = outbox.get_newest(messages.MAX_REPORTS)
                reports = list(batch.values())
                # Sealed at publication, so that reports queued during a key rotation use the current key.
                payload = messages.seal_reports(self._driver.keyring, self._topic, reports, utc_ms // 1000)
                self._sent_prefixes.append(payload[:SEAL_BYTES])
                if not await self.client.publish(self._topic, payload):
                    break
                outbox.remove(batch)
                self.counts["reports_published"] += len(reports)
                if all(report.time_s < utc_ms // 1000 - STALE_AGE_S for report in reports):
                    await asyncio.sleep(STALE_INTERVAL_S)

    async def _publish_status(self) -> None:
        topic = messages.format_status_topic(self._config.prefix, self._config.name)
        while True:
            await self.client.connected.wait()
            self._status_changed.clear()
            delay_s = STATUS_INTERVAL_S
            if (self._config.publish_status or self._identity.membership) and self._identity.security.has_key:
                payload = messages.seal_json(self._driver.keyring, topic, self._get_status())
                if not await self.client.publish(topic, payload, retain=True):
                    delay_s = BATCH_INTERVAL_S
            with suppress(TimeoutError):
                await asyncio.wait_for(self._status_changed.wait(), delay_s)
