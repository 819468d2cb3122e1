"""Live positions: from gpsd, from a serial NMEA receiver, or a fixed point."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from typing import Literal, Protocol

from roadword.node.daemon.clock import DeviceClock, yield_to_timer
from roadword.node.daemon.config import PositionConfig
from roadword.node.daemon.monitoring.health import Health
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.gps_protocols.gpsd import GpsdDecoder
from roadword.node.gps_protocols.sample import GpsSample
from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.traffic.guidance.road_snapping import snap_to_road

type PositionState = Literal["no_fix", "off_map", "on_map"]

FIX_TIMEOUT_MS = 5000
MAX_MATCH_DISTANCE_M = 150.0  # from the latest fix to the matched segment; exceeds noise and matcher lag
RETRY_S = 1.0
READ_TIMEOUT_S = 30.0  # a dead connection is indistinguishable from gpsd without a signal
_WATCH_COMMAND = b'?WATCH={"enable":true,"json":true};\n'


class Decoder(Protocol):
    counts: Counter[str]

    def feed(self, data: bytes) -> list[GpsSample]:
        """Consume `data` from the stream, and return the samples that it completes."""


def _create_decoder(config: PositionConfig) -> Decoder:
    if config.source != "serial":
        return GpsdDecoder(live=True)
    from roadword.node.gps_protocols.nmea import NmeaDecoder

    return NmeaDecoder(live=True)


class PositionSource:
    """Calls `on_fix` with each fix, and once with None when they stop."""

    def __init__(
        self,
        config: PositionConfig,
        clock: DeviceClock,
        health: Health,
        on_fix: Callable[[Timestamp, GpsFix | None], None],
    ) -> None:
        self.fix: GpsFix | None = None
        self._static_fix: GpsFix | None = None
        self._config = config
        self._clock = clock
        self._health = health
        self._on_fix = on_fix
        self._fix_ms = clock.get_mono_ms() - 1
        self._read_error: str | None = None
        self._decoder = _create_decoder(config)

    @property
    def counts(self) -> Counter[str]:
        """The decoder's event counters."""
        return self._decoder.counts

    def set_map(self, geometry: Geometry) -> None:
        """Snap a fixed point, which is often inside a building, to the nearest road of `geometry`."""
        lat, lon = self._config.lat, self._config.lon
        if lat is not None and lon is not None:
            self._static_fix = snap_to_road(geometry, lat, lon) or GpsFix(lat, lon, 0.0)

    def get_state(self, geometry: Geometry, position: RoadPosition | None) -> PositionState:
        """Return whether `position`, the node's matched position, is current.

        After a jump the map matcher keeps its last match for a while, in case the new fixes are outliers.
        """
        if self.fix is None:
            return "no_fix"
        point = geometry.project_position(self.fix.lat, self.fix.lon)
        is_matched = (
            position is not None
            and geometry.compute_distance_m(position.segment, point) <= MAX_MATCH_DISTANCE_M
        )
        return "on_map" if is_matched else "off_map"

    def check_fix(self) -> None:
        """Repeat a fixed point, or expire a stale fix. Call it about once a second."""
        if self._static_fix:
            self._accept_fix(self._clock.now(), self._static_fix)
        is_stale = self._clock.get_mono_ms() - self._fix_ms > FIX_TIMEOUT_MS
        if is_stale and self.fix:
            self.fix = None
            self._on_fix(self._clock.now(), None)
        self._health.set_warning(
            "position", self._read_error or (self._explain_missing_fix() if is_stale else None)
        )

    async def run(self) -> None:
        """Read the source until cancelled, reopening it after `RETRY_S`. Return at once if it is fixed."""
        source = self._config.description
        while self._config.source != "fixed":
            try:
                await self._read_stream()
                self._read_error = f"{source} has closed; retrying"
            except (OSError, ValueError) as error:  # pyserial raises ValueError for an unsupported baud rate
                error_number = getattr(error, "errno", None) or 0
                cause = os.strerror(error_number) if error_number > 0 else str(error) or "timed out"
                self._read_error = f"cannot read {source}: {cause}; retrying"
            await asyncio.sleep(RETRY_S)

    def _explain_missing_fix(self) -> str:
        if self.counts["fixes"] or self.counts["no_fix"]:
            return "no GPS fix"
        setting = "position.baud" if self._config.device else "DEVICES in /etc/default/gpsd"
        return f"no data from a receiver through {self._config.description}; check its cable, and {setting}"

    def _accept_fix(self, timestamp: Timestamp, fix: GpsFix) -> None:
        if timestamp.mono_ms > self._fix_ms:
            self.fix, self._fix_ms = fix, timestamp.mono_ms
            self._on_fix(timestamp, fix)

    async def _decode_data(self, data: bytes) -> None:
        for utc_ms, fix in self._decoder.feed(data):
            if fix:
                self._accept_fix(
                    self._clock.now() if utc_ms is None else self._clock.update_gps_time(utc_ms), fix
                )
                await yield_to_timer()

    async def _read_stream(self) -> None:
        config = self._config
        if config.device:
            from serial_asyncio_fast import open_serial_connection

            reader, writer = await open_serial_connection(url=config.device, baudrate=config.baud)
        else:
            reader, writer = await asyncio.wait_for(asyncio.open_connection(config.host, config.port), 10)
            writer.write(_WATCH_COMMAND)
        try:
            self._read_error = None
            await self._decode_data(b"\n")  # terminates the previous connection's partial line
            while True:
                async with asyncio.timeout(READ_TIMEOUT_S):
                    data = await reader.read(16_384)
                if not data:
                    return
                await self._decode_data(data)
                await asyncio.sleep(0)  # a read of buffered data does not yield
        finally:
            writer.close()
