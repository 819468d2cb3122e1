"""Decoder for gpsd's JSON protocol."""

from collections import Counter
from datetime import UTC, datetime

import msgspec

from roadword.node.gps_protocols.line_buffer import LineBuffer
from roadword.node.gps_protocols.sample import GpsSample, correct_week_rollover, create_valid_fix

MAX_LINE_BYTES = 65_536
STATUS_SIMULATED = 8  # in a TPV message


class _Message(msgspec.Struct):
    kind: str = msgspec.field(name="class")
    mode: int = 0
    status: int = 1
    time: datetime | None = None
    lat: float | None = None
    lon: float | None = None
    speed: float | None = None
    track: float | None = None


_decode = msgspec.json.Decoder(_Message, strict=False).decode


class GpsdDecoder:
    """Incremental decoder of TPV messages. With `live`, times are corrected for GPS week rollover."""

    def __init__(self, live: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._live = live
        self._lines = LineBuffer(MAX_LINE_BYTES, self.counts)
        self._last_sample: GpsSample | None = None

    def feed(self, data: bytes) -> list[GpsSample]:
        """Decode the next bytes of the stream, `data`, and return at most one sample per epoch with a fix."""
        samples = []
        for line in self._lines.feed(data):
            sample = self._decode_line(line)
            if sample is None:
                continue
            if sample.fix:
                # gpsd repeats an epoch as more of its sentences arrive.
                last = self._last_sample
                if last and sample.utc_ms == last.utc_ms and (sample.utc_ms or sample == last):
                    continue
                self._last_sample = sample
            self.counts["fixes" if sample.fix else "no_fix"] += 1
            samples.append(sample)
        return samples

    def flush(self) -> list[GpsSample]:
        """Decode a final unterminated line. Call it at the end of a log."""
        return self.feed(b"\n")

    def _decode_line(self, line: bytes) -> GpsSample | None:
        if b'"TPV"' not in line:
            self.counts["ignored" if line.startswith((b"{", b"$", b"#")) else "unreadable"] += 1
            return None
        try:
            tpv = _decode(line[line.find(b"{") :])
        except msgspec.DecodeError, UnicodeError, RecursionError:
            self.counts["unreadable"] += 1
            return None
        if tpv.kind != "TPV":
            self.counts["ignored"] += 1
            return None
        if tpv.mode < 2 or tpv.status == STATUS_SIMULATED or tpv.lat is None or tpv.lon is None:
            return GpsSample(None, None)
        fix = create_valid_fix(tpv.lat, tpv.lon, tpv.speed, tpv.track)
        if fix is None or tpv.time is None:
            return GpsSample(None, fix)
        utc_ms = round(tpv.time.replace(tzinfo=tpv.time.tzinfo or UTC).timestamp() * 1000)
        return GpsSample(correct_week_rollover(utc_ms) if self._live else utc_ms, fix)
