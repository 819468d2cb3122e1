"""The points that a driver or a dispatcher chooses, and the file that stores them."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError

log = logging.getLogger(__name__)

MAX_STOP_COUNT = 25  # each costs a route search, which blocks the event loop


class Point(Struct, frozen=True, forbid_unknown_fields=True):
    lat: Annotated[float, Meta(ge=-90, le=90)]
    lon: Annotated[float, Meta(ge=-180, le=180)]


class Stop(Point, frozen=True):
    name: Annotated[str, Meta(max_length=500)] = ""


class StopList(Struct, forbid_unknown_fields=True):
    stops: Annotated[list[Stop], Meta(max_length=MAX_STOP_COUNT)]


class StoredTrip(StopList):
    """`ended_segment_id` is a destination that the node's snapshot may still hold after the trip's end."""

    ended_segment_id: int | None = None
    format: Literal[1] = 1


def load_trip(path: Path) -> StoredTrip | None:
    """Return the trip in `path`, or None if the file is absent or unusable."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=StoredTrip)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        log.warning("%s is unusable, so only the next stop is restored: %s", path, error)
        return None


def save_trip(path: Path, trip: StoredTrip) -> None:
    """Write `trip` to `path`. A failure is only logged, because guidance works without the file."""
    try:
        with open_atomic(path) as file:
            file.write(msgspec.json.encode(trip))
    except (OSError, RoadwordError) as error:
        log.warning("the stops will not survive a restart: %s", error)
