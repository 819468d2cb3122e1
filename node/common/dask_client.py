"""Connection to a user's Dask scheduler."""

from typing import Any

from roadword.node.common.errors import RoadwordError, require_extra

CONNECT_TIMEOUT_S = 10.0


def connect_scheduler(scheduler: str) -> Any:
    """Return a `distributed.Client` for the address `scheduler`. The caller must close it."""
    with require_extra("cluster"):
        import distributed
    # Allocate before __init__: a client that fails to connect delays exit by a minute unless closed.
    client: Any = object.__new__(distributed.Client)
    try:
        client.__init__(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        client.close()
        raise RoadwordError(
            f"no Dask scheduler at {scheduler} (expected tcp://HOST:PORT): {error}"
        ) from error
    return client
