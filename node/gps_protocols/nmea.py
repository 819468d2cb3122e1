"""Decoder for NMEA 0183 from any talker. The sentences of one epoch produce one sample."""

import re
from collections import Counter
from datetime import UTC, datetime
from functools import reduce
from operator import xor

from roadword.node.gps_protocols.line_buffer import LineBuffer
from roadword.node.gps_protocols.sample import GpsSample, correct_week_rollover, create_valid_fix
from roadword.node.roads.position import GpsFix

MAX_LINE_BYTES = 1024
DAY_MS = 86_400_000
KNOT_MPS = 1852 / 3600

_SENTENCE = re.compile(rb"\$([A-Z][ -#%-)+-~]*)\*([0-9A-Fa-f]{2})")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d)((?:[0-5]\d|60)(?:\.\d*)?)")
_ANGLE = re.compile(r"(\d{0,3})([0-5]\d(?:\.\d*)?)")
_SENTENCE_TYPES = (b"RMC,", b"GGA,", b"GNS,", b"GLL,", b"ZDA,")
_NO_FIX_MODES = ("N", "M", "S")  # none, manual, simulated


class NmeaDecoder:
    def __init__(self, live: bool, reference_utc_ms: int | None = None) -> None:
        """With `live`, correct week rollover and emit samples as early as possible.

        `reference_utc_ms` supplies the date for fixes that precede the first dated sentence.
        """
        self.counts: Counter[str] = Counter()
        self._live = live
        self._lines = LineBuffer(MAX_LINE_BYTES, self.counts)
        self._reference_ms = reference_utc_ms  # before rollover correction
        self._epoch_ms: int | None = None  # a time of day
        self._fix: GpsFix | None = None
        self._is_pending = False  # the current epoch's sample has not been emitted
        self._expect_rmc = True
        self._had_rmc = True
        self._samples: list[GpsSample] = []

    def feed(self, data: bytes) -> list[GpsSample]:
        """Decode the next bytes of the stream, `data`, and return the samples of completed epochs."""
        for line in self._lines.feed(data):
            sentences = [] if line.startswith(b"#") else _SENTENCE.findall(line)
            if not sentences:
                self.counts["ignored" if line.startswith(b"#") else "unreadable"] += 1
            for body, checksum in sentences:
                if body[2:6] not in _SENTENCE_TYPES or body.startswith(b"P"):  # PGRMC is proprietary
                    self.counts["ignored"] += 1
                elif reduce(xor, body) != int(checksum, 16):
                    self.counts["bad_checksum"] += 1
                else:
                    try:
                        self._handle_sentence(body.decode().split(","))
                    except ValueError, IndexError, OverflowError:
                        self.counts["unreadable"] += 1
        samples, self._samples = self._samples, []
        return samples

    def flush(self) -> list[GpsSample]:
        """Return the sample of the last, incomplete epoch. Call it at the end of a log."""
        samples = self.feed(b"\n")
        self._end_epoch()
        return samples + self.feed(b"")

    def _handle_sentence(self, fields: list[str]) -> None:
        kind = fields[0][2:]
        time = fields[5 if kind == "GLL" else 1]
        if not time:
            if kind == "RMC" or (kind == "GGA" and not self._had_rmc):
                self._end_epoch()
                self._emit_sample(GpsSample(None, None))
            return
        time_ms = _parse_time_ms(time)
        if kind == "ZDA":
            if self._fix and fields[4]:  # before its first fix, a receiver's date is arbitrary
                self._reference_ms = _to_midnight_ms(int(fields[4]), int(fields[3]), int(fields[2])) + time_ms
            return
        fix = _parse_fix(kind, fields)
        if kind == "RMC" and fix and fields[9]:
            day, month, year = (int(fields[9][offset : offset + 2]) for offset in (0, 2, 4))
            utc_ms = _to_midnight_ms(year + (1900 if year >= 80 else 2000), month, day) + time_ms
        else:
            utc_ms = None
        if time_ms != self._epoch_ms:
            self._end_epoch()
            self._epoch_ms, self._is_pending, self._fix = time_ms, True, None
            self._expect_rmc, self._had_rmc = self._had_rmc, False
        self._reference_ms = utc_ms or self._reference_ms
        self._fix = fix if kind == "RMC" else self._fix or fix
        self._had_rmc |= kind == "RMC"
        # Only RMC has the date, speed and course, so wait for it if the previous epoch had one.
        if kind == "RMC" or (self._live and fix and not self._expect_rmc):
            self._end_epoch()

    def _end_epoch(self) -> None:
        if not self._is_pending:
            return
        self._is_pending, utc_ms = False, None
        if self._fix and self._reference_ms is not None and self._epoch_ms is not None:
            delta_ms = (self._epoch_ms - self._reference_ms + DAY_MS // 2) % DAY_MS - DAY_MS // 2
            self._reference_ms += delta_ms  # choose the date within 12 hours of the reference
            utc_ms = correct_week_rollover(self._reference_ms) if self._live else self._reference_ms
        self._emit_sample(GpsSample(utc_ms, self._fix))

    def _emit_sample(self, sample: GpsSample) -> None:
        self.counts["fixes" if sample.fix else "no_fix"] += 1
        self._samples.append(sample)


def _parse_fix(kind: str, fields: list[str]) -> GpsFix | None:
    fields = fields + [""] * 6  # older NMEA versions have fewer fields
    speed_mps = course_deg = None
    if kind == "RMC":
        index, is_valid = 3, fields[2] == "A" and fields[12] not in _NO_FIX_MODES
        speed_mps = float(fields[7]) * KNOT_MPS if fields[7] else None
        course_deg = float(fields[8]) if fields[8] else None
    elif kind == "GGA":
        index, is_valid = 2, fields[6] not in ("", "0", "7", "8")
    elif kind == "GNS":
        index, is_valid = 2, any(mode not in _NO_FIX_MODES for mode in fields[6])
    else:
        index, is_valid = 1, fields[6] == "A" and fields[7] not in _NO_FIX_MODES
    if not (is_valid and fields[index]):
        return None
    lat = _parse_degrees(fields[index], fields[index + 1], ("N", "S"))
    lon = _parse_degrees(fields[index + 2], fields[index + 3], ("E", "W"))
    return create_valid_fix(lat, lon, speed_mps, course_deg)


def _parse_degrees(angle: str, hemisphere: str, hemispheres: tuple[str, str]) -> float:
    if not (match := _ANGLE.fullmatch(angle)):
        raise ValueError(f"angle must be dddmm.mm, got {angle!r}")
    return (int(match[1] or 0) + float(match[2]) / 60) * (1, -1)[hemispheres.index(hemisphere)]


def _parse_time_ms(time: str) -> int:
    if not (match := _TIME.fullmatch(time)):
        raise ValueError(f"time must be hhmmss.ss, got {time!r}")
    return (int(match[1]) * 60 + int(match[2])) * 60_000 + round(float(match[3]) * 1000)


def _to_midnight_ms(year: int, month: int, day: int) -> int:
    return int(datetime(year, month, day, tzinfo=UTC).timestamp()) * 1000
