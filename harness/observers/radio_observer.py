"""Measures the radio during the measured minutes of one day."""

from collections.abc import Set
from typing import Any

import numpy as np

from roadword.harness.network.channel_model import ChannelModel
from roadword.harness.network.delivery_histogram import DeliveryHistogram
from roadword.harness.observers.dissemination import DisseminationObserver
from roadword.node.roads.network import Floats

BUSY_INTERVAL_MS = 60_000


class RadioObserver:
    """`busy_rows` holds the start in seconds and the mean busy ratio of each interval."""

    def __init__(self, model: ChannelModel, start_utc_ms: int) -> None:
        self._model = model
        self.delivery = DeliveryHistogram(model.max_distance_m)
        self.dissemination = DisseminationObserver(model.roads, model.scenario, start_utc_ms)
        self.busy_rows: list[list[float]] = []
        self.interval_end_ms = BUSY_INTERVAL_MS
        self._interval_start_ms = self._absent_ms = 0
        self._busy_us = 0.0

    def record_frames(
        self,
        now_ms: int,
        senders: list[int],
        frames: list[Any],
        receivers: list[list[int]],
        positions_m: Floats,
        key: bytes | None,
    ) -> None:
        """Process the `frames` of the step at `now_ms`. With a `key`, they are sealed datagrams."""
        self.delivery.record_frames(senders, receivers, positions_m)
        is_readable = key or not isinstance(frames[0], bytes)
        if is_readable and not self._model.scenario.revocation:  # the keys of enrolled nodes change
            self.dissemination.record_frames(now_ms, senders, frames, receivers, key)

    def end_interval(self, now_ms: int, absent_ms: int, absent: Set[int], positions_m: Floats) -> None:
        """Append the busy ratio up to `now_ms`. `absent_ms` is the vehicles' total time off the road."""
        present_ms = len(positions_m) * (now_ms - self._interval_start_ms) - (absent_ms - self._absent_ms)
        if present_ms > 0:
            ratio = (self._model.busy_us - self._busy_us) / (1000 * present_ms)
            if len(absent) < len(positions_m):
                ratio += self._model.get_background_busy_ratio(np.delete(positions_m, list(absent), axis=0))
            self.busy_rows.append([self._interval_start_ms / 1000, min(float(ratio), 1.0)])
        self._interval_start_ms, self._absent_ms, self._busy_us = now_ms, absent_ms, self._model.busy_us
        self.interval_end_ms = (now_ms // BUSY_INTERVAL_MS + 1) * BUSY_INTERVAL_MS
