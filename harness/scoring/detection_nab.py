"""The standard profile of the Numenta Anomaly Benchmark, as its `nab/sweeper.py` defines it."""

import math
from collections.abc import Iterable, Sequence

FALSE_ALARM, MISS = 0.11, 1.0
PROBATION_FRACTION, MAX_PROBATION = 0.15, 750


def compute_raw_score(
    alarms: Iterable[int], windows: Sequence[tuple[int, int]], rows: int
) -> tuple[float, int, int]:
    """Return a file's score, windows detected and false alarms. `alarms` and inclusive `windows` are rows."""
    probation = min(math.floor(PROBATION_FRACTION * rows), MAX_PROBATION)
    best = {window: -MISS for window in windows if window[1] >= probation}
    penalties = []
    for row in {row for row in alarms if row >= probation}:
        first, last = max((window for window in windows if window[0] <= row), default=(-1, -1))
        if row <= last:
            reward = _sigmoid(-(last - row + 1) / (last - first + 1)) / _sigmoid(-1)
            best[first, last] = max(best[first, last], reward)
        else:
            position = (row - last) / (last - first) if last > first else math.inf
            penalties.append(FALSE_ALARM * _sigmoid(position))
    return sum(best.values()) + sum(penalties), sum(score > 0 for score in best.values()), len(penalties)


def normalize_score(raw: float, windows: int) -> float:
    """Scale `raw` for `windows` windows, so that no detections score 0 and a perfect detector 100."""
    return 100 * (raw + MISS * windows) / (windows + MISS * windows)


def _sigmoid(position: float) -> float:
    return -1.0 if position > 3 else 2 / (1 + math.exp(5 * position)) - 1
