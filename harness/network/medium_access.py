"""CSMA/CA for broadcasts, with the timing of 802.11p's best-effort access category on a 10 MHz channel."""

import heapq
import random
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

SLOT_US = 13
AIFS_US = 32 + 6 * SLOT_US
CONTENTION_WINDOW_SLOTS = 16
CCA_US = 8  # the time to detect a preamble, so frames that start in one slot collide
ENERGY_DETECTION_DB = 20.0  # above the sensing threshold, a frame is sensed even if its preamble was missed

# (link index, node index, whether energy detection applies), for the sender and each node that can sense
type SensedLinks = Iterable[tuple[int, int, bool]]


class Medium:
    """The carrier-sense and receiver state of each node. `busy_us` is each node's total busy time."""

    def __init__(self, node_count: int, rng: np.random.Generator) -> None:
        self.busy_us = [0] * node_count
        self._idle_from_us = [-AIFS_US] * node_count
        self._transmit_end_us = [-AIFS_US] * node_count
        self._lock_start_us = [-AIFS_US] * node_count  # of the frame that the node receives or sends
        self._lock_end_us = [-AIFS_US] * node_count
        self._draw_uniform = random.Random(int(rng.integers(2**62))).random  # faster than NumPy for scalars

    def schedule_frames(
        self,
        senders: list[int],
        ready_us: list[int],
        airtimes_us: list[int],
        deadline_us: int,
        get_links: Callable[[int], SensedLinks],
    ) -> tuple[list[int], list[int]]:
        """Transmit each frame after its `ready_us`, once its sender has sensed an idle channel.

        Return each frame's start time, or -1 if it could not start by `deadline_us`, and the indexes of the
        links whose node missed the preamble because it was occupied with another frame.
        """
        attempts = sorted(zip(ready_us, range(len(senders)), strict=True))  # a heap
        undetected: deque[int] = deque()  # frames that started less than CCA_US ago
        starts_us = [-1] * len(senders)
        missed_links: list[int] = []
        while attempts or undetected:
            if undetected and (not attempts or starts_us[undetected[0]] + CCA_US <= attempts[0][0]):
                start_us = starts_us[frame := undetected.popleft()]
                missed_links += self._sense_frame(start_us, start_us + airtimes_us[frame], get_links(frame))
                continue
            time_us, frame = heapq.heappop(attempts)
            sender = senders[frame]
            free_us = max(self._idle_from_us[sender], self._transmit_end_us[sender]) + AIFS_US
            if time_us >= free_us:
                starts_us[frame], self._transmit_end_us[sender] = time_us, time_us + airtimes_us[frame]
                undetected.append(frame)
            elif free_us < deadline_us:
                backoff_us = SLOT_US * int(CONTENTION_WINDOW_SLOTS * self._draw_uniform())
                heapq.heappush(attempts, (free_us + backoff_us, frame))
        return starts_us, missed_links

    def _sense_frame(self, start_us: int, end_us: int, links: SensedLinks) -> list[int]:
        """Update the nodes of `links`, and return the indexes of the links that missed the preamble."""
        idle_from_us, lock_start_us, lock_end_us = self._idle_from_us, self._lock_start_us, self._lock_end_us
        missed_links = []
        for link, node, is_strong in links:
            if lock_end_us[node] <= start_us:
                lock_start_us[node], lock_end_us[node] = start_us, end_us
            elif abs(start_us - lock_start_us[node]) < CCA_US:  # the stronger frame may capture the receiver
                lock_end_us[node] = max(lock_end_us[node], end_us)
            else:
                missed_links.append(link)
                if not is_strong:
                    continue
            if end_us > idle_from_us[node]:
                self.busy_us[node] += end_us - max(idle_from_us[node], start_us)
                idle_from_us[node] = end_us
        return missed_links
