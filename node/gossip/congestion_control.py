"""When a node may broadcast, and how much: the paper's Good Citizen rule, as docs/protocol.md derives it."""

import math

from roadword.node.gossip.frames import LINK_BYTES, MAX_PAYLOAD_BYTES, OVERHEAD_BYTES
from roadword.node.gossip.settings import GossipSettings

MIN_PERIOD_S = 1.0
MAX_PERIOD_S = 30.0


def compute_airtime_us(sealed_bytes: int, bit_rate_mbps: float) -> int:
    """Return the 802.11p airtime: a 40 us preamble, then 8 us symbols for the frame and 22 extra bits."""
    return 40 + 8 * math.ceil((22 + 8 * (sealed_bytes + LINK_BYTES)) / (8 * bit_rate_mbps))


def compute_contact_s(range_m: float, speed_mps: float) -> float:
    """Return how long two oncoming vehicles stay within `range_m`, clamped to the range of a period."""
    return min(max(range_m / max(speed_mps, 1e-3), MIN_PERIOD_S), MAX_PERIOD_S)


class AirtimeBudget:
    """A token bucket of airtime, which refills at this node's fraction of the channel."""

    def __init__(self, settings: GossipSettings, mono_ms: int) -> None:
        self._settings = settings
        self._refill_ms = mono_ms
        self._credit_us = 0.0

    def refill(self, mono_ms: int, neighbour_count: int) -> None:
        """Add the airtime up to `mono_ms`, on a channel that `neighbour_count` other nodes use."""
        fraction = min(self._settings.channel_share / (neighbour_count + 1), self._settings.duty_cycle)
        added_us = fraction * (mono_ms - self._refill_ms) * 1e3
        self._credit_us = min(self._credit_us + added_us, fraction * MAX_PERIOD_S * 1e6)
        self._refill_ms = mono_ms

    def get_available_bytes(self) -> int:
        """Return the largest payload that one frame may carry; negative if not even a header fits."""
        bit_count = (self._credit_us - 40) // 8 * 8 * self._settings.bit_rate_mbps - 22
        return min(int(bit_count // 8) - OVERHEAD_BYTES, MAX_PAYLOAD_BYTES)

    def consume(self, payload_bytes: int) -> None:
        """Subtract the airtime of a frame with `payload_bytes`."""
        sealed_bytes = payload_bytes + OVERHEAD_BYTES - LINK_BYTES
        self._credit_us -= compute_airtime_us(sealed_bytes, self._settings.bit_rate_mbps)
