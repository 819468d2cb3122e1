"""Splitting of a byte stream into lines, in bounded memory."""

from collections import Counter


class LineBuffer:
    def __init__(self, max_bytes: int, counts: Counter[str]) -> None:
        self._max_bytes = max_bytes
        self._counts = counts
        self._remainder = b""

    def feed(self, data: bytes) -> list[bytes]:
        """Append `data` and return the completed lines.

        A line longer than `max_bytes` is truncated to its suffix, because noise may precede a message.
        """
        *lines, remainder = (self._remainder + data).replace(b"\r", b"\n").split(b"\n")
        if len(remainder) > self._max_bytes:
            self._counts["overlong"] += 1
        self._remainder = remainder[-self._max_bytes :]
        return [line[-self._max_bytes :] for line in lines if line]
