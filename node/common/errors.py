"""The user-facing error type."""

from collections.abc import Iterator
from contextlib import contextmanager


class RoadwordError(Exception):
    """An error that the user can correct. The message is one line that states the cause."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block into a RoadwordError that names the install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"install it with: make install EXTRAS={extra}, or pip install '.[{extra}]'"
        raise RoadwordError(f"this needs the '{extra}' extra, for {error.name}; {hint}") from error
