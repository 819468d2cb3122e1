"""Linux's first-frame rule in OCB mode (net/mac80211/ocb.c)."""

from collections import defaultdict

INACTIVITY_LIMIT_MS = 240_000


class StationTables:
    """A node drops a frame from a sender that is not in its station table, and then adds that sender."""

    def __init__(self) -> None:
        self._expiry_ms: defaultdict[int, dict[int, int]] = defaultdict(dict)  # by sender, then receiver

    def filter_receivers(self, now_ms: int, sender: int, receivers: list[int]) -> list[int]:
        """Record that `receivers` decoded a frame from `sender`, and return those that pass it on."""
        expiry_ms = self._expiry_ms[sender]
        accepting = [receiver for receiver in receivers if now_ms <= expiry_ms.get(receiver, -1)]
        expiry_ms.update(dict.fromkeys(receivers, now_ms + INACTIVITY_LIMIT_MS))
        return accepting
