"""Replays a recording on a new node. A recording contains its maps and models, and never the fleet key."""

import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.common.timestamps import format_iso_time
from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import InvalidFrameError, decode_frame
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import list_user_code, load_policy, split_policy
from roadword.node.plugins.ranker_loader import get_ranker_sha256
from roadword.node.recording.file_format import BLOCK_HEADER, Block, read_blocks
from roadword.node.recording.records import Call, StartRecord, compute_checksum
from roadword.node.recording.start_decoder import decode_start_record
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.sources import open_map
from roadword.node.roads.vehicle_router import RoadPoint
from roadword.node.snapshot import Snapshot
from roadword.node.vehicle import Node

MAX_CALLS_BYTES = 64 << 20  # of one decompressed block
TRUST_VARIABLE = "ROADWORD_TRUST_RECORDING"
_ARGUMENT_TYPES: dict[Call, Any] = {
    Call.RESTORE_SNAPSHOT: tuple[Snapshot],
    Call.UPDATE_GPS_FIX: tuple[Timestamp, GpsFix],
    Call.UPDATE_POSITION: tuple[Timestamp, RoadPosition],
    Call.CLEAR_POSITION: tuple[()],
    Call.RECEIVE_FRAMES: tuple[Timestamp, list[bytes]],
    Call.RECEIVE_BACKHAUL_FRAMES: tuple[Timestamp, list[bytes]],
    Call.FORECAST: tuple[Timestamp, int, float, int],
    Call.SET_DESTINATION: tuple[int | None],
    Call.SET_GOALS: tuple[list[tuple[int, float]]],
    Call.SET_FIXED_ROUTE: tuple[list[int]],
    Call.SEND_INPUT: tuple[Timestamp, str, Any],
    Call.HANDLE_TIMER: tuple[Timestamp, int],
}


def replay_recording(
    path: Path, map_path: Path | None = None, progress: Callable[[float], None] = lambda fraction: None
) -> dict[str, Any]:
    """Replay `path` and return a summary. A `map_path` that is none of the recorded maps replaces them."""
    try:
        replacement = open_map(map_path) if map_path else None
        starts = (decode_start_record(data) for kind, data in read_blocks(path) if kind == Block.START)
        if replacement and any(start.spec.map_digest == replacement.digest for start in starts):
            replacement = None
        with tempfile.TemporaryDirectory() as directory:
            player = _RecordingPlayer(path, Path(directory), replacement)
            offset, size = 0, path.stat().st_size
            for kind, data in read_blocks(path):
                player.play_block(kind, data)
                progress((offset := offset + BLOCK_HEADER.size + len(data)) / size)
        return player.summary
    except (msgspec.DecodeError, zlib.error, InvalidFrameError, UnicodeError) as error:
        raise RoadwordError(f"{path}: the recording is damaged") from error


class _RecordingPlayer:
    def __init__(self, path: Path, directory: Path, replacement_map: RoadMap | None) -> None:
        self.summary: dict[str, Any] = {"fixes": 0, "last_fix": None, "reports": 0, "same_outputs": True}
        self._path, self._directory = path, directory
        self._replacement_map = self._roads = replacement_map
        self._model_path: Path | None = None
        self._node: Node | None = None

    def play_block(self, kind: int, data: bytes) -> None:
        if kind == Block.MAP and self._replacement_map is None:
            (file := self._directory / "recorded.map").write_bytes(data)
            self._roads = open_map(file)
        elif kind == Block.MODEL:
            self._model_path = self._directory / "recorded.onnx"
            self._model_path.write_bytes(data)
        elif kind == Block.START:
            self._start_node(decode_start_record(data))
        elif kind == Block.CALLS and self._node:
            content = zlib.decompressobj().decompress(data, MAX_CALLS_BYTES)
            for call, arguments in msgspec.msgpack.decode(content, type=list[tuple[Call, msgspec.Raw]]):
                self._apply_call(
                    self._node, [call, *msgspec.msgpack.decode(arguments, type=_ARGUMENT_TYPES[call])]
                )

    def _start_node(self, start: StartRecord) -> None:
        if self._roads is None:
            raise RoadwordError(f"{self._path}: the recording has no map")
        spec, name = start.spec, start.spec.policy
        # A file from elsewhere must not choose code for this machine to run.
        if list_user_code(name, spec.settings) and os.environ.get(TRUST_VARIABLE) != "1":
            raise RoadwordError(
                f"{self._path}: it names Python code; to run that code, set {TRUST_VARIABLE}=1"
            )
        if self._model_path:
            name, self._model_path = f"{split_policy(name)[0]}:{self._model_path}", None
        policy = load_policy(name)
        self.summary["same_outputs"] &= get_ranker_sha256(policy.ranker) == spec.model_sha256
        self._node = spec.create_node(
            Node, spec.create_router(self._roads), policy, start.seed, start.mono_ms
        )

    def _apply_call(self, node: Node, call: list[Any]) -> None:
        summary, index_of = self.summary, node.roads.index_of
        match call:
            case Call.HANDLE_TIMER, now, checksum:
                output = node.handle_timer(now)
                summary["reports"] += sum(isinstance(event, ReportCreated) for event in output.events)
                summary["same_outputs"] &= compute_checksum(output) == checksum
            case Call.UPDATE_GPS_FIX, now, fix:
                node.update_gps_fix(now, fix)
                summary["fixes"] += 1
                summary["last_fix"] = {"time": format_iso_time(now.utc_ms), "lat": fix.lat, "lon": fix.lon}
            case Call.UPDATE_POSITION, now, position if position.segment in index_of:
                node.update_position(
                    now, msgspec.structs.replace(position, segment=index_of[position.segment])
                )
            case [Call.CLEAR_POSITION]:
                node.clear_position()
            case Call.FORECAST, now, segment_id, travel_s, horizon_min if segment_id in index_of:
                node.forecast(now, index_of[segment_id], travel_s, horizon_min)
            case Call.RECEIVE_FRAMES, now, frames:
                node.receive_frames(now, list(map(decode_frame, frames)))
            case Call.RECEIVE_BACKHAUL_FRAMES, now, frames:
                node.receive_backhaul_frames(now, list(map(decode_frame, frames)))
            case Call.SET_DESTINATION, segment_id:
                node.set_destination(index_of.get(segment_id))
            case Call.SET_GOALS, points:
                if goals := [
                    RoadPoint(index_of[key], offset_m) for key, offset_m in points if key in index_of
                ]:
                    node.set_goals(goals)
                else:
                    node.set_destination(None)
            case Call.SET_FIXED_ROUTE, segment_ids:
                node.set_fixed_route(
                    [index_of[segment_id] for segment_id in segment_ids if segment_id in index_of]
                )
            case Call.RESTORE_SNAPSHOT, snapshot:
                node.restore_snapshot(snapshot)
            case Call.SEND_INPUT, now, name, data:
                with suppress(RoadwordError):  # the recorded node rejected it too
                    node.send_input(now, name, data)
