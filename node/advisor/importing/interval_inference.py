"""Infers a site's step and time zone from a file's times, and converts those to UTC."""

from collections.abc import Sequence
from zoneinfo import available_timezones

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints, get_utc_offsets_s
from roadword.node.common.tabular.timestamps import NAIVE, ParsedTimes

ROUND_STEPS_S = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, HOUR_S])
DEFAULT_STEP_S = 300
# Many zones have identical offsets; these well-known names are tried first.
PREFERRED_ZONES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    "Australia/Sydney",
)


def get_longest_series_s(times_s: Ints, codes: NDArray[np.integer], key_codes: NDArray[np.integer]) -> Ints:
    """Return the sorted times of the series with the most rows. `codes` maps rows to `times_s`."""
    longest = np.bincount(key_codes).argmax()
    series_s = np.unique(times_s[codes[key_codes == longest]])
    return series_s[series_s >= 0]


def infer_step_s(times_s: Ints) -> int | None:
    """Return the modal gap of `times_s` if it is regular, otherwise the round step nearest to
    its median gap.
    """
    gaps_s = np.diff(times_s)
    if not len(gaps_s):
        return None
    distinct, counts = np.unique(gaps_s, return_counts=True)
    for step_s in (int(distinct[0]), int(distinct[counts.argmax()])):
        frequent = (gaps_s == step_s).mean() >= 0.1
        min_fraction = 0.95 if step_s <= HOUR_S else 1
        if frequent and step_s <= DAY_S and (gaps_s % step_s == 0).mean() >= min_fraction:
            return step_s
    return int(ROUND_STEPS_S[np.abs(np.log(ROUND_STEPS_S / np.median(gaps_s))).argmin()])


def infer_phase_s(times_s: Ints, step_s: int) -> int:
    """Return the offset modulo `step_s` that at least 90% of `times_s` have, or 0."""
    phases, counts = np.unique(times_s % step_s, return_counts=True)
    return int(phases[counts.argmax()]) if counts.max(initial=0) >= 0.9 * len(times_s) > 0 else 0


def infer_hold_steps(steps: Ints, step_s: int) -> int:
    """Return for how many steps a reading of a series with readings at `steps` holds: 1 unless the series
    is coarser than `step_s`.
    """
    if len(steps) < 3:
        return 1
    low_gap, high_gap = np.percentile(np.diff(steps), [10, 75], method="lower")
    return int(max(1, min(high_gap, DAY_S // step_s))) if low_gap > 1 else 1


def convert_to_utc_s(times: ParsedTimes, zone: str) -> tuple[Ints, Ints]:
    """Return `times` in `zone` as Unix times, rounded up, for folds 0 and 1 (PEP 495); -1 in a gap."""
    clock_s, is_naive = -(-times.clock_ms // 1000), times.offset_s == NAIVE
    before, after = (clock_s - get_utc_offsets_s(clock_s + shift_s, zone) for shift_s in (-DAY_S, DAY_S))
    valid = [time_s + get_utc_offsets_s(time_s, zone) == clock_s for time_s in (before, after)]
    first, explicit = np.where(valid[0], before, np.where(valid[1], after, -1)), clock_s - times.offset_s
    return np.where(is_naive, first, explicit), np.where(is_naive, np.where(valid[1], after, first), explicit)


def infer_zone(files: Sequence[ParsedTimes]) -> str:
    """Return a time zone that matches the UTC offsets in `files`, or UTC."""
    offsets = np.concatenate([times.offset_s for times in files])
    clocks_s = np.concatenate([times.clock_ms // 1000 for times in files])[offsets != NAIVE]
    offsets = offsets[offsets != NAIVE]
    if not offsets.any():
        return "UTC"
    if not np.ptp(offsets):
        minutes = abs(int(offsets[0])) // 60
        return f"{'-' if offsets[0] < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    order = np.argsort(clocks_s - offsets)
    times_s, offsets = (clocks_s - offsets)[order], offsets[order]
    changes = np.flatnonzero(np.diff(offsets))[:20]
    probes = np.concatenate([changes, changes + 1])
    for zone in (*PREFERRED_ZONES, *sorted(name for name in available_timezones() if "/" in name)):
        if all((get_utc_offsets_s(times_s[i], zone) == offsets[i]).all() for i in (probes, slice(None))):
            return zone
    return "UTC"
