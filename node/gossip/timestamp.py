"""The time that a caller passes to a node."""

from msgspec import Struct

NEVER = 1 << 62  # the deadline of a timer that is not set


class Timestamp(Struct, frozen=True, array_like=True, gc=False):
    """Monotonic time for timers, and Unix time for reports. `utc_ms` is None until the clock is trusted."""

    mono_ms: int
    utc_ms: int | None
