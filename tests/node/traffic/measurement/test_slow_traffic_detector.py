import numpy as np
import pytest

from roadword.node.traffic.measurement.slow_traffic_detector import SlowTrafficDetector
from roadword.node.traffic.parameters import SlowTrafficParameters


def detect_slow_traffic(offsets_m, rng):
    detector = SlowTrafficDetector(SlowTrafficParameters())
    for second, offset_m in enumerate(offsets_m):
        detector.add_point(1000 * second, offset_m + complex(*rng.normal(0, 5, 2)))
        if window := detector.measure_window():
            return second, window
    return None


def test_steady_low_speed_is_detected_within_a_minute_despite_noise():
    rng = np.random.default_rng(0)
    for speed_mps in (1, 1.5, 3):
        second, (elapsed_ms, distance_m) = detect_slow_traffic(np.arange(90) * speed_mps, rng)
        assert second < 60
        assert distance_m / elapsed_ms * 1000 == pytest.approx(speed_mps, abs=0.5)


def test_stop_of_any_duration_is_not_slow_traffic():
    rng, seconds = np.random.default_rng(0), np.arange(130)
    for stop_s in range(0, 90, 2):
        assert detect_slow_traffic(11 * np.clip(seconds - stop_s, np.minimum(seconds, 30), None), rng) is None
