"""The daemon's clock, with a single timer."""

import asyncio
import ctypes
import time
from collections.abc import Callable
from typing import Protocol

from roadword.node.gossip.timestamp import NEVER, Timestamp

MAX_SYSTEM_ERROR_US = 4_000_000  # keeps two nodes within the maximum frame skew
STEP_THRESHOLD_MS = 2000  # a larger difference from the receiver's time is a step
STEP_CONFIRMATION_MS = 3000
MAX_BACKLOG_MS = 30_000
MAX_DRIFT = 200e-6
GPS_TIMEOUT_MS = 60_000
HOLDOVER_MS = 12 * 3_600_000  # a 100 ppm crystal drifts about 4 s in this time
# CLOCK_MONOTONIC stops during suspend, which would make UTC lag.
_MONOTONIC = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def now(self) -> Timestamp:
        """Return the current monotonic time, and UTC if it is known."""

    def set_timer(self, mono_ms: int, callback: Callable[[], object], /) -> None:
        """Replace the timer: call `callback` at `mono_ms`, and never from within this call."""


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_long * 64),
    )


def is_system_clock_synchronised() -> bool:
    """Return whether the kernel's maximum clock error, as an NTP daemon sets it, is within the limit."""
    timex = _Timex()
    return bool(ctypes.CDLL(None).adjtimex(ctypes.byref(timex)) >= 0 and timex.maxerror < MAX_SYSTEM_ERROR_US)


class DeviceClock:
    """Takes UTC from GPS, else from a synchronised system clock, else from the last GPS time.

    Monotonic time never decreases. It advances to match a receiver that is slightly ahead, so the intervals
    between fixes equal those of their timestamps, regardless of delivery delay.
    """

    def __init__(
        self,
        is_system_trusted: Callable[[], bool] = is_system_clock_synchronised,
        read_ticks_ms: Callable[[], int] = lambda: time.clock_gettime_ns(_MONOTONIC) // 1_000_000,
    ) -> None:
        self._read_ticks_ms = read_ticks_ms
        self.source: str | None = None
        self._is_system_trusted = is_system_trusted
        self._advance_ms = 0
        self._gps_received_ms = -NEVER
        self._gps_offset_ms = 0.0  # UTC minus monotonic time, like the other offsets
        self._pending_step: tuple[int, int] | None = None  # its first monotonic time, and its offset
        self._offset_ms: int | None = None
        self._scheduled: tuple[int, Callable[[], object]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._callback_error: Exception | None = None
        self.update_source()

    def get_mono_ms(self) -> int:
        """Return the monotonic time in milliseconds."""
        return self._read_ticks_ms() + self._advance_ms

    def now(self) -> Timestamp:
        mono_ms = self.get_mono_ms()
        return Timestamp(mono_ms, None if self._offset_ms is None else mono_ms + self._offset_ms)

    def update_gps_time(self, utc_ms: int) -> Timestamp:
        """Discipline the clock with a fix's `utc_ms`, and return the fix's timestamp on this clock."""
        mono_ms = self.get_mono_ms()
        ahead_ms = utc_ms - mono_ms - round(self._gps_offset_ms)
        if abs(ahead_ms) <= STEP_THRESHOLD_MS:
            if ahead_ms > 0:
                self._advance_ms += ahead_ms
                self._reset_timer()
            else:  # mostly delivery delay, so limit the correction to the oscillator's drift
                self._gps_offset_ms += max(ahead_ms, (self._gps_received_ms - mono_ms) * MAX_DRIFT)
        elif self._confirm_step(mono_ms, utc_ms - mono_ms):
            self._gps_offset_ms = utc_ms - mono_ms
        else:
            return Timestamp(mono_ms + ahead_ms, utc_ms) if -MAX_BACKLOG_MS < ahead_ms < 0 else self.now()
        self._pending_step, self._gps_received_ms = None, self.get_mono_ms()
        self.source, self._offset_ms = "gps", round(self._gps_offset_ms)
        return Timestamp(utc_ms - self._offset_ms, utc_ms)

    def update_source(self) -> None:
        """Select the time source; call it about once a second.

        Re-raises an error of the timer's callback, so that it ends the process.
        """
        if self._callback_error:
            raise self._callback_error
        self._reset_timer()  # asyncio's clock stops during suspend
        mono_ms = self.get_mono_ms()
        if mono_ms - self._gps_received_ms <= GPS_TIMEOUT_MS:
            return
        if self._is_system_trusted():
            self.source, self._offset_ms = "system", time.time_ns() // 1_000_000 - mono_ms
        elif mono_ms - self._gps_received_ms <= HOLDOVER_MS:
            self.source, self._offset_ms = "holdover", round(self._gps_offset_ms)
        else:
            self.source = self._offset_ms = None

    def set_timer(self, mono_ms: int, callback: Callable[[], object]) -> None:
        self._scheduled = (mono_ms, callback) if mono_ms < NEVER else None
        self._reset_timer()

    def _reset_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._scheduled:
            mono_ms, callback = self._scheduled
            delay_s = (mono_ms - self.get_mono_ms()) / 1000
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._run_callback, callback)

    def _confirm_step(self, mono_ms: int, offset_ms: int) -> bool:
        """Return whether `offset_ms` has persisted, unlike a corrupt date or a backlog of old fixes."""
        step = self._pending_step
        if step is None or abs(offset_ms - step[1]) > STEP_THRESHOLD_MS:
            self._pending_step = mono_ms, offset_ms
            return False
        self._pending_step = step[0], offset_ms
        return self.source != "gps" or mono_ms - step[0] >= STEP_CONFIRMATION_MS

    def _run_callback(self, callback: Callable[[], object]) -> None:
        self._scheduled = None
        try:
            callback()
        except Exception as error:
            self._callback_error = error


async def yield_to_timer() -> None:
    """Yield for two event loop iterations, within which a due timer fires."""
    await asyncio.sleep(0)
    await asyncio.sleep(0)
