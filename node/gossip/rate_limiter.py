"""Token buckets, each stored as the time at which it is full again (the generic cell rate algorithm)."""

from roadword.node.gossip.neighbour_table import MAX_NEIGHBOURS


class TokenBucket:
    """Refills at `rate_hz` tokens a second, up to `burst`. The last withdrawal may overdraw it."""

    def __init__(self, rate_hz: float, burst: float) -> None:
        self._rate_hz, self._burst = rate_hz, burst
        self._full_s = 0.0

    def has_tokens(self, utc_s: float) -> bool:
        """Return whether `try_consume` would succeed at `utc_s`."""
        return self._full_s - utc_s <= self._burst / self._rate_hz

    def try_consume(self, token_count: float, utc_s: float) -> bool:
        """Take `token_count` tokens and return True, unless the bucket is overdrawn at `utc_s`."""
        if not self.has_tokens(utc_s):
            return False
        self._full_s = max(self._full_s, utc_s) + token_count / self._rate_hz
        return True


class PerSenderRateLimiter:
    """One token bucket of `rate_hz` and `burst` for each pseudonym."""

    def __init__(self, rate_hz: float, burst: float) -> None:
        self._rate_hz, self._burst = rate_hz, burst
        self._full_s: dict[int, float] = {}  # by pseudonym, least recent first

    def get_available_tokens(self, pseudonym: int, utc_s: int) -> float:
        """Return the tokens that `pseudonym` has at `utc_s`."""
        refill_s = self._full_s.get(pseudonym, 0) - utc_s
        return self._burst - refill_s * self._rate_hz if refill_s > 0 else self._burst

    def consume_token(self, pseudonym: int, utc_s: int) -> None:
        """Take one token from `pseudonym`."""
        full_s = self._full_s
        full_s[pseudonym] = max(full_s.pop(pseudonym, 0), utc_s) + 1 / self._rate_hz
        if len(full_s) > MAX_NEIGHBOURS:
            del full_s[next(iter(full_s))]

    def remove_expired(self, utc_s: float) -> None:
        """Free the buckets that are full at `utc_s`."""
        self._full_s = {pseudonym: full_s for pseudonym, full_s in self._full_s.items() if full_s > utc_s}
