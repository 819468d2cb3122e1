"""Paces a node to a byte budget, through a price that scales its thresholds and its beacon period."""

import math

from roadword.node.gossip.settings import AntiEntropyParameters, Role

MAX_PRICE = 8.0


class Pacer:
    """The budget grows with time and with distance, because a vehicle meets new neighbours by driving.

    `price` is `min_price` within the budget, and doubles with each `doubling_bytes` of excess.
    """

    def __init__(self, parameters: AntiEntropyParameters, role: Role, is_paced: bool) -> None:
        self.price = parameters.min_price if is_paced else 1.0
        self.discount = min(self.price, 1.0)  # for thresholds that fall with spare budget, and never rise
        self._parameters, self._is_stationary, self._is_paced = parameters, role == Role.STATIONARY, is_paced
        self._excess_bytes = self._updated_s = 0.0

    def update_price(self, utc_s: float, speed_mps: float) -> float:
        """Add the budget since the last call, at `speed_mps`, and return the new `price`."""
        if not self._is_paced:
            return self.price
        parameters = self._parameters
        max_speed_mps = parameters.max_paced_speed_mps
        speed_mps = max_speed_mps if self._is_stationary else min(speed_mps, max_speed_mps)
        bytes_per_s = parameters.target_bytes_per_s + parameters.target_bytes_per_m * speed_mps
        self._excess_bytes = max(self._excess_bytes - bytes_per_s * max(utc_s - self._updated_s, 0), 0)
        self._updated_s = utc_s
        doublings = min(
            self._excess_bytes / parameters.doubling_bytes, math.log2(MAX_PRICE / parameters.min_price) + 1
        )
        self.price = min(parameters.min_price * math.exp2(doublings), MAX_PRICE)
        self.discount = min(self.price, 1.0)
        return self.price

    def add_bytes(self, byte_count: int) -> None:
        """Count a sent frame. At the highest price, the excess stops growing."""
        if self.price < MAX_PRICE:
            self._excess_bytes += byte_count
