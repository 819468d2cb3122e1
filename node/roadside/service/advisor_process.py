"""Runs the advisor service in a child process, so that its load and its crashes cannot delay the radio."""

import asyncio
import itertools
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.advisor.history.events import EventConflictError
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.lifecycle import start_logging
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.service.messages import Call, Failure, Request, Result, Warnings
from roadword.node.roadside.service.subprocesses import start_subprocess

NICENESS = 5
MAX_PENDING_CALLS = 24
MAX_LINE_BYTES = 1 << 27
MIN_BACKOFF_S, MAX_BACKOFF_S = 1.0, 300.0


class AdvisorProcessClient:
    """Exchanges JSON lines with the process, and restarts it with exponential backoff.

    With a `config_file`, the process also serves and queries the other sites.
    """

    def __init__(self, site_directory: Path, config_file: Path | None, health: Health) -> None:
        self.pid: int | None = None
        self._arguments = [site_directory, *([config_file] if config_file else [])]
        self._health = health
        self._writer: asyncio.StreamWriter | None = None
        self._pending: dict[int, asyncio.Future[Result | Failure]] = {}
        self._call_ids = itertools.count()
        self._warnings: dict[str, str] = {}

    async def call(self, request: Request, now_s: float | None = None) -> Any:
        """Return the response to `request` at the Unix time `now_s`, in JSON's types."""
        if not self._writer or len(self._pending) >= MAX_PENDING_CALLS:
            raise RoadwordError(f"the advisor is {'busy' if self._writer else 'starting'}; try again shortly")
        call = Call(next(self._call_ids), request, now_s)
        _write_message(self._writer, call)
        self._pending[call.id] = future = asyncio.get_running_loop().create_future()
        if isinstance(response := await future, Failure):
            raise (EventConflictError if response.is_conflict else RoadwordError)(response.message)
        return response.value

    async def run(self) -> None:
        """Supervise the process until cancelled."""
        loop, backoff_s = asyncio.get_running_loop(), MIN_BACKOFF_S
        while True:
            started_s = loop.time()
            with suppress(OSError):
                await self._run_process()
            self._health.set_warning("advisor", "its process exited; restarting it")
            was_stable = loop.time() - started_s > MAX_BACKOFF_S
            backoff_s = MIN_BACKOFF_S if was_stable else min(2 * backoff_s, MAX_BACKOFF_S)
            await asyncio.sleep(backoff_s)

    async def _run_process(self) -> None:
        parent_socket, child_socket = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=parent_socket, limit=MAX_LINE_BYTES)
        try:
            target, arguments = f"{__name__}:main", self._arguments
            async with start_subprocess(target, *arguments, niceness=NICENESS, stdin=child_socket) as process:
                child_socket.close()
                self.pid, self._writer = process.pid, writer
                while (line := await reader.readline()).endswith(b"\n"):
                    self._handle_message(msgspec.json.decode(line, type=Result | Failure | Warnings))
        finally:
            self.pid = self._writer = None
            child_socket.close()
            writer.close()
            for call_id in list(self._pending):
                self._handle_message(Failure(call_id, "the advisor has stopped; try again shortly"))

    def _handle_message(self, message: Result | Failure | Warnings) -> None:
        if isinstance(message, Warnings):  # the process has already logged them
            for key in self._warnings:
                self._health.warnings.pop(key, None)
            self._warnings = {f"sites: {component}": text for component, text in message.warnings.items()}
            self._health.warnings.update(self._warnings)
        elif not (future := self._pending.pop(message.id)).done():
            future.set_result(message)


def main(arguments: list[str]) -> None:
    """Run the child process. `arguments` are the site directory and an optional configuration file."""
    start_logging()
    try:
        asyncio.run(_serve_calls(*map(Path, arguments)))
    except RoadwordError as error:
        raise SystemExit(f"the advisor cannot start: {error}") from None


async def _serve_calls(site_directory: Path, config_file: Path | None = None) -> None:
    from roadword.node.roadside.controller import load_access, serve_site
    from roadword.node.roadside.controller.credentials import read_site_keys
    from roadword.node.roadside.service.advisor_service import open_advisor_service

    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0), limit=MAX_LINE_BYTES)
    health, controller_config = Health(), config_file
    try:
        if config_file:
            read_site_keys(load_access(config_file)[1])
    except RoadwordError:  # `run_site_server` reports it, and local advice continues
        controller_config = None

    async def handle_call(call: Call) -> None:
        try:
            _write_message(writer, Result(call.id, await service.call(call.request, call.now_s)))
        except (RoadwordError, OSError) as error:
            _write_message(writer, Failure(call.id, str(error), isinstance(error, EventConflictError)))

    async def send_warnings() -> None:
        while True:
            _write_message(writer, Warnings(health.warnings))
            await asyncio.sleep(1)

    async def run_site_server(file: Path) -> None:
        while True:
            try:
                await serve_site(site_directory, *load_access(file), health=health)
            except RoadwordError as error:
                health.set_warning("match", str(error))
            await asyncio.sleep(10)

    async with (
        open_advisor_service(site_directory, controller_config, health) as service,
        asyncio.TaskGroup() as group,
    ):
        jobs = (send_warnings(), run_site_server(config_file)) if config_file else ()
        tasks = [group.create_task(job) for job in jobs]
        while line := await reader.readline():
            group.create_task(handle_call(msgspec.json.decode(line, type=Call)))
        for task in tasks:
            task.cancel()


def _write_message(writer: asyncio.StreamWriter, message: msgspec.Struct) -> None:
    writer.write(msgspec.json.encode(message) + b"\n")
