"""Passes inputs to a Node, sends its frames, and stores its snapshots."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from roadword.node.daemon.clock import Clock
from roadword.node.daemon.storage.snapshot_store import SnapshotStore
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.timestamp import NEVER, Timestamp
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.security.encryption import Keyring
from roadword.node.security.link_security import LinkSecurity
from roadword.node.traffic.reporter import ReportRetracted
from roadword.node.vehicle import Node, Output

SAVE_DELAY_MS = 3000  # batches commits, and bounds what a crash loses


class Link(Protocol):
    def send(self, datagram: bytes) -> None:
        """Transmit the sealed `datagram`."""


class NodeDriver:
    """Forwards each input to `node` at once, and runs its timer once for a batch of inputs."""

    def __init__(self, node: Node, keyring: Keyring, database: Path, link: Link, clock: Clock) -> None:
        self.node = node
        self.keyring = keyring
        self.security = LinkSecurity(keyring)  # an enrolled device replaces it
        self.store = SnapshotStore(database)
        self.observers: list[Callable[[Output], None]] = []
        self._link = link
        self._clock = clock
        self._timer_ms = self._save_ms = NEVER
        node.restore_snapshot(self.store.load())
        self.schedule_timer()

    def update_position(self, timestamp: Timestamp, position: RoadPosition) -> None:
        """Pass the exact `position` at `timestamp` to the node, and reschedule its timer."""
        self.node.update_position(timestamp, position)
        self.schedule_timer(timestamp)

    def update_gps_fix(self, timestamp: Timestamp, fix: GpsFix | None) -> None:
        """Pass `fix` to the node. None means that the fixes have stopped."""
        if fix:
            self.node.update_gps_fix(timestamp, fix)
        else:
            self.node.clear_position()
        self.schedule_timer(timestamp)

    def set_destination(self, destination: int | None) -> None:
        """Set the node's `destination` segment (None clears it), and reschedule its timer."""
        self.node.set_destination(destination)
        self.schedule_timer()

    def receive_datagrams(self, *datagrams: bytes) -> None:
        """Decrypt and process `datagrams` from the radio."""
        frames = self.security.open_datagrams(self._clock.now().mono_ms, datagrams, self.node.counters)
        self._deliver_frames(self.node.receive_frames, frames)
        if self.security.timer_ms < self._timer_ms:
            self._set_timer(self.security.timer_ms)

    def receive_backhaul_datagram(self, datagram: bytes, context: bytes) -> None:
        """Process a possibly late `datagram` from a wired link, with the associated data `context`."""
        frames = self.security.open_frames([datagram], context, self.node.counters)
        self._deliver_frames(self.node.receive_backhaul_frames, frames)

    def replace_node(self, node: Node) -> None:
        """Switch to `node`, which restores the part of the current state that is on its map."""
        node.restore_snapshot(self.node.create_snapshot(self._clock.now()))
        for report in self.node.find_private_reports():  # the new node does not know that they are private
            node.emit_event(ReportRetracted(report))
        node.counters.update(self.node.counters)
        self.node = node
        self.schedule_timer()

    def schedule_timer(self, now: Timestamp | None = None) -> None:
        """Run the node's timer as soon as possible, and save within SAVE_DELAY_MS of `now`."""
        mono_ms = (now or self._clock.now()).mono_ms
        self._save_ms = min(self._save_ms, mono_ms + SAVE_DELAY_MS)
        if mono_ms < self._timer_ms:
            self._set_timer(mono_ms)

    def close(self) -> None:
        self._set_timer(NEVER)
        with closing(self.store):
            self.store.save(self.node.create_snapshot(self._clock.now()), final=True)

    def _deliver_frames(
        self, receiver: Callable[[Timestamp, list[Frame]], None], frames: list[Frame]
    ) -> None:
        if frames:
            now = self._clock.now()
            receiver(now, frames)
            self.schedule_timer(now)

    def _set_timer(self, mono_ms: int) -> None:
        self._timer_ms = mono_ms
        self._clock.set_timer(mono_ms, self.handle_timer)

    def handle_timer(self) -> None:
        """Run the node's timer, send its frames, and pass its output to `observers`."""
        now = self._clock.now()
        output = self.node.handle_timer(now)
        for datagram in self.security.create_datagrams(now.mono_ms, output.frames, self.node.counters):
            self._link.send(datagram)
        if now.mono_ms >= self._save_ms:
            self._save_snapshot(now)
        self._set_timer(min(output.next_timer_ms, self._save_ms, self.security.timer_ms))
        for observer in self.observers:
            observer(output)

    def _save_snapshot(self, now: Timestamp) -> None:
        is_complete = self.store.save(self.node.create_snapshot(now))
        self._save_ms = NEVER if is_complete else now.mono_ms + SAVE_DELAY_MS
