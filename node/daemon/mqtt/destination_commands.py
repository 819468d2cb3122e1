"""Validates and applies remote destinations, at most once each, and replies to the sender."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import Clock
from roadword.node.daemon.config import MqttConfig
from roadword.node.daemon.destination import Point
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.client import MqttClient
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.security.encryption import Keyring

MAX_COMMAND_AGE_MS = 300_000
CLOCK_TIMEOUT_S = 60.0
CLOCK_POLL_S = 0.1
MAX_PENDING_REPLIES = 100


class _State(msgspec.Struct):
    last_command_ms: int = msgspec.field(name="last_order_ms")


class DestinationReceiver:
    def __init__(
        self,
        config: MqttConfig,
        state_file: Path,
        client: MqttClient,
        keyring: Keyring,
        clock: Clock,
        set_destination: Callable[[Point | None], None],
        counts: Counter[str],
    ) -> None:
        self._state_file = state_file
        self._client = client
        self._keyring = keyring
        self._clock = clock
        self._set_destination = set_destination
        self._counts = counts
        self._reply_topic = messages.format_status_topic(config.prefix, config.name)
        self._started_ms = clock.now().mono_ms
        self._pending: list[messages.DestinationCommand] = []
        self._replies: asyncio.Queue[messages.DestinationReply] = asyncio.Queue(MAX_PENDING_REPLIES)
        self._last_command_ms = 0
        self._state_is_durable = self._load_state() and self._save_state()
        topic = messages.format_destination_topic(config.prefix, config.name)
        client.subscribe(topic, self._enqueue_command, self._apply_pending_commands)

    async def publish_replies(self) -> None:
        """Publish queued replies in order until cancelled, retrying each until it succeeds."""
        while True:
            reply = await self._replies.get()
            while True:
                await self._client.connected.wait()
                payload = messages.seal_reply(self._keyring, self._reply_topic, reply)
                if await self._client.publish(self._reply_topic, payload):
                    break
                await asyncio.sleep(1)

    def _enqueue_command(self, topic: str, payload: bytes) -> None:
        if not payload:  # the sender deleted its retained copy
            return
        try:
            self._pending.append(
                messages.open_json(self._keyring, topic, payload, messages.DestinationCommand)
            )
        except InvalidFrameError:
            self._counts["destinations_refused"] += 1

    async def _apply_pending_commands(self) -> None:
        """Wait for the clock, without which a command's age is unknown, and apply the commands."""
        commands, self._pending = self._pending, []
        if not commands:
            return
        deadline_s = asyncio.get_running_loop().time() + CLOCK_TIMEOUT_S
        while (now := self._clock.now()).utc_ms is None:
            if asyncio.get_running_loop().time() > deadline_s:
                raise RoadwordError("cannot validate a destination until the clock is set")
            await asyncio.sleep(CLOCK_POLL_S)
        for command in commands:
            self._apply_command(command, now.utc_ms, now.utc_ms - (now.mono_ms - self._started_ms))

    def _apply_command(self, command: messages.DestinationCommand, utc_ms: int, started_utc_ms: int) -> None:
        is_duplicate = command.sent_ms == self._last_command_ms
        error = self._validate_command(command, utc_ms, started_utc_ms)
        if error and command.retained:
            return  # the broker delivers a retained copy again at every subscription
        if not error:
            self._last_command_ms = command.sent_ms
            self._save_state()
            try:
                self._set_destination(command.destination)
            except RoadwordError as rejection:
                error = str(rejection)
        self._counts["destinations_refused" if error else "destinations_taken"] += 1
        if command.reply_requested and not is_duplicate:
            with suppress(asyncio.QueueFull):
                self._replies.put_nowait(messages.DestinationReply(command.sent_ms, error))

    def _validate_command(
        self, command: messages.DestinationCommand, utc_ms: int, started_utc_ms: int
    ) -> str | None:
        """Return the reason to reject `command`, if any."""
        if command.format != 1:
            return f"command format {command.format} needs a newer Roadword"
        if abs(command.sent_ms - utc_ms) > MAX_COMMAND_AGE_MS:
            return f"sent_ms differs from the node's clock by more than {MAX_COMMAND_AGE_MS // 1000} s"
        if command.sent_ms <= self._last_command_ms:
            return "the node has already received this command or a later one"
        if not self._state_is_durable and command.sent_ms <= started_utc_ms:
            return f"it was sent before the node started, and {self._state_file.name} is unusable"
        return None

    def _load_state(self) -> bool:
        try:
            self._last_command_ms = msgspec.json.decode(
                self._state_file.read_bytes(), type=_State
            ).last_command_ms
        except FileNotFoundError:
            pass
        except OSError, ValueError, msgspec.DecodeError, RecursionError:
            return False
        return True

    def _save_state(self) -> bool:
        try:
            with open_atomic(self._state_file) as file:
                file.write(msgspec.json.encode(_State(self._last_command_ms)))
        except OSError, RoadwordError:
            return False
        return True
