"""Random numbers that depend only on a seed and a purpose.

They come from a keyed hash, so a listener cannot link one vehicle's report ids or pseudonyms.
"""

from hashlib import blake2b


class RandomStream:
    """A counter-mode generator. Streams with different values of `purpose` are independent."""

    def __init__(self, seed: bytes, purpose: str) -> None:
        key = blake2b(seed + purpose.encode(), digest_size=32).digest()
        self._keyed_hash = blake2b(key, digest_size=8)  # copying a hash is faster than creating one
        self._index = 0

    def get_bits_at(self, index: int) -> int:
        """Return the 64 bits at `index`, without advancing the stream."""
        hasher = self._keyed_hash.copy()
        hasher.update(index.to_bytes(16, signed=True))
        return int.from_bytes(hasher.digest())

    def draw_bits(self) -> int:
        """Return the next 64 bits."""
        self._index += 1
        return self.get_bits_at(self._index)

    def draw_uniform(self, low: float, high: float) -> float:
        """Return the next number, uniformly distributed from `low` to `high`."""
        return low + (high - low) * self.draw_bits() / 2**64
