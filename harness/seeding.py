"""Random streams keyed by seed and purpose, so that all policies get common random numbers."""

import zlib

import numpy as np


def create_generator(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """Return an independent generator for `seed`, `purpose` and `keys`."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *keys])


def derive_seed(seed: int, *keys: object) -> bytes:
    """Return the seed of a node or a RandomStream for `seed` and `keys`."""
    return "".join(f"{key}/" for key in (seed, *keys)).encode()
