"""A node that reports every call it receives."""

from collections.abc import Callable, Sequence
from typing import Any

from roadword.node.gossip.frames import Frame, encode_frame
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.recording.records import Call, compute_checksum
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.routing import Route
from roadword.node.roads.vehicle_router import RoadPoint
from roadword.node.snapshot import Snapshot
from roadword.node.vehicle import Node, Output


class RecordingNode(Node):
    """Passes each Call and its arguments to `record_call`. A nested `set_destination` is harmless twice."""

    record_call: Callable[..., None]

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        self.record_call(Call.RESTORE_SNAPSHOT, snapshot)
        super().restore_snapshot(snapshot)

    def update_gps_fix(self, now: Timestamp, fix: GpsFix) -> None:
        self.record_call(Call.UPDATE_GPS_FIX, now, fix)
        super().update_gps_fix(now, fix)

    def update_position(self, now: Timestamp, position: RoadPosition) -> None:
        fields = self.roads.ids.item(position.segment), float(position.offset_m), float(position.speed_mps)
        self.record_call(Call.UPDATE_POSITION, now, fields)
        super().update_position(now, position)

    def clear_position(self) -> None:
        self.record_call(Call.CLEAR_POSITION)
        super().clear_position()

    def receive_frames(self, now: Timestamp, frames: Sequence[Frame]) -> None:
        self.record_call(Call.RECEIVE_FRAMES, now, list(map(encode_frame, frames)))
        super().receive_frames(now, frames)

    def receive_backhaul_frames(self, now: Timestamp, frames: Sequence[Frame]) -> None:
        self.record_call(Call.RECEIVE_BACKHAUL_FRAMES, now, list(map(encode_frame, frames)))
        super().receive_backhaul_frames(now, frames)

    def forecast(self, now: Timestamp, segment: int, travel_s: float, horizon_min: int) -> None:
        self.record_call(Call.FORECAST, now, self.roads.ids.item(segment), travel_s, horizon_min)
        super().forecast(now, segment, travel_s, horizon_min)

    def set_destination(self, destination: int | None) -> None:
        self.record_call(
            Call.SET_DESTINATION, None if destination is None else self.roads.ids.item(destination)
        )
        super().set_destination(destination)

    def set_goals(self, goals: Sequence[RoadPoint]) -> None:
        self.record_call(
            Call.SET_GOALS, [(self.roads.ids.item(segment), offset_m) for segment, offset_m in goals]
        )
        super().set_goals(goals)

    def set_fixed_route(self, route: Route) -> None:
        self.record_call(Call.SET_FIXED_ROUTE, self.roads.ids[route].tolist())
        super().set_fixed_route(route)

    def send_input(self, now: Timestamp, name: str, data: Any) -> None:
        self.record_call(Call.SEND_INPUT, now, name, data)
        super().send_input(now, name, data)

    def handle_timer(self, now: Timestamp) -> Output:
        checksum = 0  # a call that raises is recorded too, so that a replay reproduces the error
        try:
            checksum = compute_checksum(output := super().handle_timer(now))
            return output
        finally:
            self.record_call(Call.HANDLE_TIMER, now, checksum)
