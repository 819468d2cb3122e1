"""Recent senders: the neighbour count, and a sliding window against replayed frames (as in RFC 4303)."""

from roadword.node.gossip.frames import Frame
from roadword.node.gossip.timestamp import NEVER

TIMEOUT_MS = 30_000
MAX_SKEW_S = 10  # under half of TIMEOUT_MS, so a frame is stale before its sender expires
MAX_NEIGHBOURS = 4096
WINDOW_SIZE = 64  # how far out of order a sender's frames may arrive


class NeighbourTable:
    def __init__(self) -> None:
        # By pseudonym, least recent first: the last reception time, the highest counter, and the window.
        self._entries: dict[int, tuple[int, int, int]] = {}
        self._oldest_ms = -NEVER  # a lower bound on the reception times

    def admit_frame(self, mono_ms: int, frame: Frame) -> bool:
        """Record the sender of `frame`. Return False if the frame was received before."""
        entries, counter = self._entries, frame.counter
        _, max_counter, window = entries.get(frame.pseudonym, (0, counter, 0))
        if counter > max_counter:
            window = window << min(counter - max_counter, WINDOW_SIZE) & (1 << WINDOW_SIZE) - 1
            max_counter = counter
        offset = max_counter - counter
        if offset >= WINDOW_SIZE or window >> offset & 1:
            return False
        if entries.pop(frame.pseudonym, None) is None and len(entries) >= MAX_NEIGHBOURS:
            del entries[next(iter(entries))]
        entries[frame.pseudonym] = (mono_ms, max_counter, window | 1 << offset)
        return True

    def count_neighbours(self, mono_ms: int) -> int:
        """Return the number of pseudonyms received within TIMEOUT_MS before `mono_ms`."""
        entries = self._entries
        while entries and self._oldest_ms < mono_ms - TIMEOUT_MS:
            self._oldest_ms = entries[pseudonym := next(iter(entries))][0]
            if self._oldest_ms < mono_ms - TIMEOUT_MS:
                del entries[pseudonym]
        return len(entries)
