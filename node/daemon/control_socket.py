"""The control socket for `status`, `reload` and `fleet apply`: one JSON line in each direction.

Only the daemon's user and root can connect, regardless of the HTTP settings.
"""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.monitoring.health import Health

MAX_REQUEST_BYTES = 1 << 20  # holds the largest manifest

type Handler = Callable[[dict[str, Any]], Awaitable[Any]]


class DaemonNotRunningError(RoadwordError):
    pass


@contextmanager
def _open_short_path(path: Path) -> Iterator[str]:
    """Yield an equivalent of `path` within the 107-byte limit on socket paths."""
    descriptor = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{path.name}"
    finally:
        os.close(descriptor)


@asynccontextmanager
async def serve_commands(path: Path, handlers: Mapping[str, Handler], health: Health) -> AsyncIterator[None]:
    """Serve `handlers`, by command name, on the socket `path`. A bind failure is only a warning."""

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            try:
                request = json.loads(await asyncio.wait_for(reader.readline(), 10))
                handler = handlers[request["command"]]
            except ValueError, KeyError, TypeError, RecursionError:
                reply: dict[str, Any] = {"error": "the running node does not support this request"}
            else:
                try:
                    reply = {"result": await handler(request)}
                except RoadwordError as error:
                    reply = {"error": str(error)}
            writer.write(json.dumps(reply).encode() + b"\n")
            await writer.drain()
        writer.close()

    with ExitStack() as exit_stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The server unlinks its socket by this path, so the path must outlive it.
            server = await asyncio.start_unix_server(
                handle_connection, exit_stack.enter_context(_open_short_path(path)), limit=MAX_REQUEST_BYTES
            )
            exit_stack.callback(_remove_socket, path)
            exit_stack.callback(server.close)
            path.chmod(0o600)
        except OSError as error:  # a full or read-only disk must not stop the radio
            health.set_warning(
                "control", f"cannot create {path}: {error.strerror}; `roadword status` will not work"
            )
        yield


def _remove_socket(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def send_command(path: Path, command: str, timeout_s: float = 10, **fields: object) -> Any:
    """Send `command` and `fields` to the socket `path`, and return the daemon's result."""
    try:
        with socket.socket(socket.AF_UNIX) as connection, _open_short_path(path) as name:
            connection.settimeout(timeout_s)
            connection.connect(name)
            connection.sendall(json.dumps({"command": command, **fields}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
    except (FileNotFoundError, ConnectionError) as error:
        raise DaemonNotRunningError("the node is not running") from error
    except PermissionError as error:
        raise RoadwordError(f"{path}: permission denied; run this as root or as the node's user") from error
    except TimeoutError as error:
        raise RoadwordError(f"the node did not respond within {timeout_s:g} s") from error
    if not line:
        raise DaemonNotRunningError("the node stopped before it responded")
    if "error" in (reply := json.loads(line)):
        raise RoadwordError(reply["error"])
    return reply["result"]
