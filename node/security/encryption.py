"""Authenticated encryption of frames with the fleet key (XChaCha20-Poly1305)."""

from collections import Counter
from collections.abc import Sequence

from nacl.exceptions import CryptoError
from nacl.secret import Aead
from nacl.utils import random

from roadword.node.gossip.frames import (
    MAX_SEALED_BYTES,
    SEAL_BYTES,
    Frame,
    InvalidFrameError,
    decode_frame,
    encode_frame,
)


def generate_key() -> bytes:
    """Return a random AEAD key."""
    return random(Aead.KEY_SIZE)


class Keyring:
    """Seals with the first key and opens with any, so that a fleet can change keys gradually."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self.open_counts: Counter[bytes] = Counter()  # shows when an old key is no longer used
        self.set_keys(keys)

    def set_keys(self, keys: Sequence[bytes]) -> None:
        """Replace the keys with `keys`, preserving the open counts of those that remain."""
        self.keys = list(keys)
        self.open_counts = Counter({key: self.open_counts[key] for key in keys})
        self._ciphers = [Aead(key) for key in keys]

    def seal(self, frame: Frame, context: bytes = b"") -> bytes:
        """Return `frame` encoded and sealed, with `context` as associated data."""
        return self.seal_bytes(encode_frame(frame), context)

    def open(self, datagram: bytes, context: bytes = b"") -> Frame:
        """Return the frame sealed in `datagram` with `context`, or raise `InvalidFrameError`."""
        if not SEAL_BYTES < len(datagram) <= MAX_SEALED_BYTES:
            raise InvalidFrameError("frame_wrong_size")
        return decode_frame(self.open_bytes(datagram, context))

    def seal_bytes(self, plaintext: bytes, context: bytes) -> bytes:
        """Encrypt `plaintext` with the associated data `context`, which binds it to one message type."""
        return bytes(self._ciphers[0].encrypt(plaintext, context))

    def open_bytes(self, sealed: bytes, context: bytes) -> bytes:
        """Decrypt `sealed` with any key and the associated data `context`. Raises InvalidFrameError."""
        if len(sealed) <= SEAL_BYTES:
            raise InvalidFrameError("frame_wrong_size")
        for key, cipher in zip(self.keys, self._ciphers, strict=True):
            try:
                plaintext = cipher.decrypt(sealed, context)
            except CryptoError:
                continue
            self.open_counts[key] += 1
            return plaintext
        raise InvalidFrameError("frame_bad_seal")
