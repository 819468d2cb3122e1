"""The layer between a node's frames and the radio's datagrams, with no I/O."""

from collections import Counter
from collections.abc import Iterable

from roadword.node.gossip.frames import Frame, InvalidFrameError
from roadword.node.gossip.timestamp import NEVER
from roadword.node.security.encryption import Keyring


class LinkSecurity:
    """Seals and opens frames with a shared key. Call `create_datagrams` again by `timer_ms`."""

    def __init__(self, keyring: Keyring) -> None:
        self.keyring = keyring

    @property
    def timer_ms(self) -> int:
        """The monotonic time at which this layer has datagrams of its own to send."""
        return NEVER

    @property
    def has_key(self) -> bool:
        """Whether other nodes can open what `keyring` seals."""
        return True

    def create_datagrams(self, mono_ms: int, frames: Iterable[Frame], counters: Counter[str]) -> list[bytes]:
        """Return the datagrams to broadcast at `mono_ms`, including the sealed `frames`."""
        return [self.keyring.seal(frame) for frame in frames]

    def open_datagrams(self, mono_ms: int, datagrams: Iterable[bytes], counters: Counter[str]) -> list[Frame]:
        """Return the frames in the radio's `datagrams`, and add each error to `counters`."""
        return self.open_frames(datagrams, b"", counters)

    def open_frames(self, datagrams: Iterable[bytes], context: bytes, counters: Counter[str]) -> list[Frame]:
        """Return the frames that were sealed with the associated data `context`, and count each error."""
        frames = []
        for datagram in datagrams:
            try:
                frames.append(self.keyring.open(datagram, context))
            except InvalidFrameError as error:
                counters["frame_old_key" if self._open_old_frame(datagram, context) else error.args[0]] += 1
        return frames

    def _open_old_frame(self, datagram: bytes, context: bytes) -> Frame | None:
        """Return the frame in `datagram` if the previous key sealed it. It must not be delivered."""
        return None
