"""Network faults: delayed frames, duplicated frames and partitions."""

from collections import defaultdict
from typing import Any

from roadword.harness.fleets.messages import STEP_MS
from roadword.harness.scenario import Scenario, is_in_intervals
from roadword.harness.seeding import create_generator

type Deliveries = list[tuple[Any, list[int]]]  # (frame, receiver indexes)


class NetworkFaults:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self._faults = scenario.faults
        self._rng = create_generator(seed, "deliveries")
        self._halves = (create_generator(seed, "partition").permutation(scenario.node_count) % 2).tolist()
        self._delayed: defaultdict[int, Deliveries] = defaultdict(list)  # by the step before their arrival

    def apply_faults(self, now_ms: int, senders: list[int], deliveries: Deliveries) -> Deliveries:
        """Return the next step's deliveries, from the channel's `deliveries` at `now_ms`."""
        if is_in_intervals(self._faults.partitions, now_ms):
            halves = self._halves
            deliveries = [
                (frame, [receiver for receiver in receivers if halves[receiver] == halves[sender]])
                for sender, (frame, receivers) in zip(senders, deliveries, strict=True)
            ]
        if self._faults.delay_share or self._faults.duplicate_share:
            deliveries = [
                (frame, self._delay_and_duplicate(now_ms, frame, receivers))
                for frame, receivers in deliveries
            ]
        return deliveries + self._delayed.pop(now_ms, [])

    def _delay_and_duplicate(self, now_ms: int, frame: Any, receivers: list[int]) -> list[int]:
        faults, on_time = self._faults, []
        draws = self._rng.random((len(receivers), 4)).tolist()
        for receiver, (delay_draw, delay, duplicate_draw, copy_delay) in zip(receivers, draws, strict=True):
            if delay_draw < faults.delay_share:
                self._schedule_delivery(now_ms, 1 + int(delay * faults.max_delay_s), frame, receiver)
            else:
                on_time.append(receiver)
            if duplicate_draw < faults.duplicate_share:
                self._schedule_delivery(now_ms, int(copy_delay * (faults.max_delay_s + 1)), frame, receiver)
        return on_time

    def _schedule_delivery(self, now_ms: int, step_count: int, frame: Any, receiver: int) -> None:
        self._delayed[now_ms + step_count * STEP_MS].append((frame, [receiver]))
