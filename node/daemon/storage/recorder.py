"""Writes one recording for each run, within a limit on their total size."""

import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from roadword.node.daemon.config import Config, Paths
from roadword.node.daemon.node_factory import NodeFactory
from roadword.node.plugins.policy_registry import split_policy
from roadword.node.recording.file_format import FORMAT, HEADER, MAGIC, Block, pack_block
from roadword.node.recording.recording_node import RecordingNode
from roadword.node.recording.records import Call, StartRecord
from roadword.node.vehicle import Node

MAX_BUFFERED_BYTES = 1 << 20


class Recorder:
    """Deletes the oldest recordings to stay within `max_bytes`.

    If this run alone reaches the limit, it stops and sets `error`.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.error: str | None = None
        self._available_bytes = max_bytes
        self._older_files: list[Path] = []
        self._calls: list[msgspec.Raw] = []
        self._buffered_bytes = 0
        self._map_sha256: str | None = None
        self.path = directory
        try:
            directory.mkdir(mode=0o700, exist_ok=True)
            self._older_files = sorted(directory.glob("[0-9]" * 8 + ".rec"))
            self._available_bytes -= sum(file.stat().st_size for file in self._older_files)
            self.path = (
                directory / f"{int(self._older_files[-1].stem) + 1 if self._older_files else 1:08}.rec"
            )
            self.path.touch(0o600)
        except OSError as error:
            self.error = f"cannot record in {directory}: {error.strerror}"
        self._append_bytes(HEADER.pack(MAGIC, FORMAT))

    def create_node(
        self, config: Config, paths: Paths, factory: NodeFactory, seed: bytes, mono_ms: int
    ) -> Node:
        """Record the map, the model and the settings, and return a node that records its calls."""
        self.flush()
        ranker = config.policy.partition(":")[2] and split_policy(config.policy)[1]
        try:
            if factory.map_sha256 != self._map_sha256:
                self._write_block(Block.MAP, paths.resolve_path(config.map).read_bytes())
                self._map_sha256 = factory.map_sha256
            if ":" not in ranker and paths.resolve_path(ranker).is_file():
                self._write_block(Block.MODEL, paths.resolve_path(ranker).read_bytes())
        except OSError as error:
            self.error = f"recording stopped: {error.filename}: {error.strerror}"
        self._write_block(Block.START, msgspec.msgpack.encode(StartRecord(factory.spec, seed, mono_ms)))
        node = factory.create_node(RecordingNode, seed, mono_ms)
        node.record_call = self.record_call
        return node

    def record_call(self, method: Call, *arguments: object) -> None:
        """Buffer a call of `method` with `arguments`, and flush above `MAX_BUFFERED_BYTES`."""
        if not self.error:
            self._calls.append(call := msgspec.Raw(msgspec.msgpack.encode((method, arguments))))
            self._buffered_bytes += len(call)
            if self._buffered_bytes > MAX_BUFFERED_BYTES:
                self.flush()

    def flush(self) -> None:
        """Write the buffered calls as one compressed block."""
        if self._calls:
            self._write_block(Block.CALLS, zlib.compress(msgspec.msgpack.encode(self._calls), 1))
        self._calls, self._buffered_bytes = [], 0

    def _write_block(self, kind: Block, data: bytes) -> None:
        self._append_bytes(pack_block(kind, data))

    def _append_bytes(self, data: bytes) -> None:
        if self.error:
            return
        while len(data) > self._available_bytes and self._older_files:
            with suppress(OSError):
                size = (oldest := self._older_files.pop(0)).stat().st_size
                oldest.unlink()
                self._available_bytes += size
        if len(data) > self._available_bytes:
            self.error = f"recording stopped: {self.path} has reached record.max_mb"
            return
        try:
            with self.path.open("ab") as file:
                self._available_bytes -= file.write(data)
        except OSError as error:
            self.error = f"recording stopped: {self.path}: {error.strerror}"
