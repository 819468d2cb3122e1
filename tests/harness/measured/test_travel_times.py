from datetime import UTC, datetime

import numpy as np
import pytest

from roadword.harness.measured.travel_times import MeasuredTimes


def test_typical_time_is_the_smoothed_median_of_earlier_days_of_the_same_kind():
    first, start = datetime(2024, 3, 6, tzinfo=UTC), datetime(2024, 3, 11, 7, tzinfo=UTC)  # Wednesday, Monday
    values_s = np.repeat(np.array([10, 20, 90, 500, 500, 700, 700], np.float32), 288).reshape(7, 288)
    values_s[:, 7 * 12 + 2] += 50  # at 07:10
    row_times_ms = int(first.timestamp() * 1000) + 300_000 * np.arange(values_s.size)
    times = MeasuredTimes(np.array([1.0, 2.0]), row_times_ms, np.array([1]), values_s.reshape(-1, 1))
    offsets_ms = times.list_history_offsets_ms(start.replace(day=12), start)
    start_ms = int(start.timestamp() * 1000)
    typical_s = [
        times.compute_typical_times_s(start_ms + 86_400_000 + ms, offsets_ms, start_ms) for ms in (-1, 0)
    ]
    assert np.array(typical_s) == pytest.approx(np.array([[1, 20], [1, 30]]))
