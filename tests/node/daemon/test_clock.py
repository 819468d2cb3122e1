import asyncio
import time

import pytest

from roadword.node.daemon.clock import HOLDOVER_MS, DeviceClock
from roadword.node.gossip.timestamp import Timestamp

NOON_MS = 1_800_000_000_000


class FakeClock(DeviceClock):
    ticks_ms = 5000
    synchronised = False

    def __init__(self):
        super().__init__(lambda: self.synchronised, lambda: self.ticks_ms)

    def receive_time(self, utc_ms, after_ms=1000):
        self.ticks_ms += after_ms
        return self.update_gps_time(utc_ms)


@pytest.fixture
def clock():
    clock = FakeClock()
    clock.receive_time(NOON_MS - 1000)
    assert clock.now().utc_ms is None
    clock.receive_time(NOON_MS)
    assert (clock.source, clock.now().utc_ms) == ("gps", NOON_MS)
    return clock


def test_system_clock_is_used_only_when_synchronised():
    clock = FakeClock()
    assert clock.now() == Timestamp(5000, None)
    clock.synchronised = True
    clock.update_source()
    assert clock.now() == Timestamp(5000, pytest.approx(time.time() * 1000, abs=60_000))


@pytest.mark.parametrize("error_ms", [-86_400_000, 60_000, 10**12])
def test_outlier_is_ignored_and_persistent_offset_steps_only_utc(clock, error_ms):
    clock.receive_time(NOON_MS + 1000 + error_ms)
    assert clock.now().utc_ms == NOON_MS + 1000
    clock.receive_time(NOON_MS + 2000)
    for second in range(3, 8):
        clock.receive_time(NOON_MS + 1000 * second + error_ms)
    assert clock.now() == Timestamp(clock.ticks_ms, NOON_MS + 7000 + error_ms)


def test_fix_intervals_are_independent_of_delivery_delay(clock):
    delays_ms = [1300, 700, 900, 9000, *[0] * 7, 100, 1000]
    timestamps_ms = [
        clock.receive_time(NOON_MS + 1000 * n, delay_ms).mono_ms for n, delay_ms in enumerate(delays_ms, 1)
    ]
    assert timestamps_ms == pytest.approx(range(8000, 21_000, 1000), abs=5)


def test_holdover_expires(clock):
    clock.ticks_ms += 600_000
    clock.update_source()
    assert (clock.source, clock.now().utc_ms) == ("holdover", NOON_MS + 600_000)
    clock.ticks_ms += HOLDOVER_MS
    clock.update_source()
    assert clock.now().utc_ms is None


async def test_timer_fires_after_suspend_and_its_error_propagates(clock):
    fired = asyncio.Event()
    clock.set_timer(clock.get_mono_ms() + 3_600_000, lambda: fired.set() or 1 / 0)
    clock.ticks_ms += 3_600_000
    clock.update_source()
    await asyncio.wait_for(fired.wait(), 30)
    with pytest.raises(ZeroDivisionError):
        clock.update_source()
