"""The service lifecycle: logging, signals, systemd notifications and task supervision."""

import asyncio
import fcntl
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.allocator import defer_imports, tune_allocator

log = logging.getLogger(__name__)

Job = Coroutine[Any, Any, None]
CHECK_INTERVAL_S = 1.0
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class Service(Protocol):
    async def open_resources(self, exit_stack: AsyncExitStack) -> Iterable[Job]:
        """Acquire files and sockets on `exit_stack`, and return the coroutines to run."""

    def run_periodic_checks(self) -> str:
        """Run the once-a-second checks, and return a line for `systemctl status`."""

    async def reload(self) -> object:
        """Reload the service. Called on SIGHUP."""


class _JournalFormatter(logging.Formatter):
    """The journal adds the time, and reads each line's priority from its prefix."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 2)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def start_logging() -> None:
    """Log to standard error, in the journal's format if that is where it goes."""
    stream = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_JournalFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def notify_systemd(message: str) -> None:
    """Send `message` to NOTIFY_SOCKET, if it is set."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and lock it against a second daemon."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise RoadwordError(
                f"{directory}: another `roadword run` is using this state directory"
            ) from error
        yield
    finally:
        os.close(descriptor)


def run_service(create_service: Callable[[], Service]) -> None:
    """Run the result of `create_service` until SIGTERM or SIGINT.

    A failed task ends the process, and systemd restarts it.
    """
    os.umask(0o077)  # the state reveals where the vehicle has been
    start_logging()
    tune_allocator()
    defer_imports()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the service can reload
    try:
        asyncio.run(run_until_stopped(create_service()))
    except* RoadwordError as errors:
        raise errors.exceptions[0] from None


async def run_until_stopped(service: Service) -> None:
    """Run the jobs of `service` until SIGTERM or SIGINT, and reload it on SIGHUP."""
    loop = asyncio.get_running_loop()
    stop, hangup = asyncio.Event(), asyncio.Event()
    for signal_number, event in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup):
        loop.add_signal_handler(signal_number, event.set)
    async with AsyncExitStack() as exit_stack:
        jobs = await service.open_resources(exit_stack)
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(job)
                for job in (*jobs, _run_checks(service), _handle_reloads(service, hangup))
            ]
            await asyncio.sleep(0)
            notify_systemd("READY=1")
            log.info("ready")
            await stop.wait()
            notify_systemd("STOPPING=1")
            while not all(task.done() for task in tasks):
                for task in tasks:
                    task.cancel()  # repeated, since a library's timeout can suppress a cancellation
                await asyncio.wait(tasks, timeout=1)
    log.info("stopped")


async def _run_checks(service: Service) -> None:
    """Notify the watchdog from the event loop, so that a blocked loop causes a restart."""
    period_s = min(CHECK_INTERVAL_S, int(os.environ.get("WATCHDOG_USEC") or 10**9) / 3e6)
    previous_line = None
    while True:
        line = service.run_periodic_checks()
        notify_systemd(
            "WATCHDOG=1" if line == previous_line else f"WATCHDOG=1\nSTATUS={' '.join(line.splitlines())}"
        )
        previous_line = line
        await asyncio.sleep(period_s)


async def _handle_reloads(service: Service, hangup: asyncio.Event) -> None:
    while True:
        await hangup.wait()
        hangup.clear()
        with suppress(RoadwordError):  # the service has logged it, and is unchanged
            await service.reload()
