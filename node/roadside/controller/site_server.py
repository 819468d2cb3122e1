"""The server at each site: it announces the site, admits requests, and handles them on a worker thread."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.controller import impact
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.site_index import SiteIndex
from roadword.node.roadside.controller.transport import Reassembler, SiteTransport, validate_site_name

log = logging.getLogger(__name__)

RATE_PER_S = 20.0
BURST_S = 5  # the token bucket's capacity, in seconds of the rate
MAX_PENDING_REQUESTS = 32
REFRESH_INTERVAL_S = 1.0
TICKET_INTERVAL_S = 30.0
VALID_TICKET_COUNT = 3
MAX_REQUESTS_PER_TICKET = 100_000  # requests under one ticket


async def serve_site(
    directory: str | Path,
    mqtt: MqttConfig,
    paths: Paths,
    *,
    name: str | None = None,
    health: Health | None = None,
    scheduler: str | None = None,
    rate_per_s: float = RATE_PER_S,
) -> None:
    """Serve the site in `directory` until cancelled, as `name` (default: the [mqtt] name).

    Raises RoadwordError if it cannot start. Later errors become warnings in `health`.
    """
    name, health = validate_site_name(mqtt.name if name is None else name), health or Health()
    loop, executor = asyncio.get_running_loop(), ThreadPoolExecutor(1, "site")
    try:
        transport = await loop.run_in_executor(executor, SiteTransport, mqtt, paths, health)
        index = await loop.run_in_executor(executor, SiteIndex, Path(directory), scheduler)
        try:
            await SiteServer(name, transport, index, executor, health, AdmissionControl(rate_per_s)).run()
        finally:
            executor.submit(index.close)
    finally:
        executor.shutdown(wait=False)


class AdmissionControl:
    """Replay protection by ticket and request id, and a token bucket of `rate_per_s`."""

    def __init__(self, rate_per_s: float) -> None:
        self._seen: dict[bytes, set[bytes]] = {}  # request ids, by ticket
        self._rate_per_s, self._capacity = rate_per_s, max(rate_per_s * BURST_S, 3)
        self._tokens, self._refilled_s = self._capacity, time.monotonic()
        self.renew_ticket()

    def renew_ticket(self) -> None:
        """Issue a new ticket, and expire the oldest beyond `VALID_TICKET_COUNT`."""
        self.ticket, self.renewed_s = secrets.token_bytes(16), time.monotonic()
        self._seen[self.ticket] = set()
        if len(self._seen) > VALID_TICKET_COUNT:
            del self._seen[next(iter(self._seen))]

    def admit_request(self, ticket: bytes, request_id: bytes) -> bool:
        """Return whether the request is within the rate limit. Raises MessageRejectedError on a replay."""
        seen = self._seen.get(ticket)
        if seen is None or request_id in seen:
            raise m.MessageRejectedError("a replayed or expired request")
        if len(seen) >= MAX_REQUESTS_PER_TICKET:
            raise m.MessageRejectedError(f"a request beyond {MAX_REQUESTS_PER_TICKET:,} for one ticket")
        seen.add(request_id)
        now_s = time.monotonic()
        tokens = min(self._tokens + (now_s - self._refilled_s) * self._rate_per_s, self._capacity)
        self._tokens, self._refilled_s = tokens - (tokens >= 1), now_s
        return tokens >= 1


class SiteServer:
    def __init__(
        self,
        name: str,
        transport: SiteTransport,
        index: SiteIndex,
        executor: Executor,
        health: Health,
        admission: AdmissionControl,
    ) -> None:
        self._name, self._transport, self._index = name, transport, index
        self._executor, self._health, self._admission = executor, health, admission
        self._reassembler = Reassembler(m.MAX_REQUEST_BYTES)
        self._admitted_tasks: set[asyncio.Task[None]] = set()
        self._rejected_tasks: set[asyncio.Task[None]] = set()
        self._catalogue_digest = m.compute_digest(index.catalogue_response.compressed)

    async def run(self) -> None:
        """Serve requests until cancelled or a job ends, then announce that the site has stopped."""
        self._transport.subscribe(self._transport.get_topic("ask", self._name), self._handle_message)
        jobs = self._transport.run(), self._announce_changes(), self._refresh_index()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in (*tasks[1:], *self._admitted_tasks, *self._rejected_tasks):
                task.cancel()
            try:
                with suppress(TimeoutError):  # spares controllers a timeout
                    await asyncio.wait_for(self._send_announcement("stopped"), 1)
            finally:
                tasks[0].cancel()
            await asyncio.wait(tasks, timeout=1)

    async def _announce_changes(self) -> None:
        announced = None
        while True:
            if time.monotonic() - self._admission.renewed_s > TICKET_INTERVAL_S:
                self._admission.renew_ticket()
                self._health.set_warning("match requests", None)
            state = self._transport.connection_count, self._admission.ticket, self._catalogue_digest
            if state != announced and self._transport.connected.is_set():
                await self._send_announcement("serving")
                if not announced:
                    log.info("serving the site %r", self._name)
                announced = state
            await asyncio.sleep(0.2)

    async def _send_announcement(self, state: Literal["serving", "stopped"]) -> None:
        announcement = m.Announcement(state, self._admission.ticket, self._catalogue_digest)
        await self._transport.announce_site(self._name, announcement)

    async def _refresh_index(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_INTERVAL_S)
            try:
                await self._run_in_executor(self._index.refresh)
                self._catalogue_digest = m.compute_digest(self._index.catalogue_response.compressed)
                self._health.set_warning("match", None)
            except (RoadwordError, OSError) as error:
                self._health.set_warning("match", str(error))

    def _handle_message(self, topic: str, payload: bytes) -> None:
        try:
            fragment = self._transport.open_fragment(topic, payload)
            if (data := self._reassembler.add_fragment(fragment)) is None:
                return
            envelope: m.RequestEnvelope = m.decode_message(data, m.RequestEnvelope)
            admitted = self._admission.admit_request(envelope.ticket, fragment.id)
            admitted &= len(self._admitted_tasks) < MAX_PENDING_REQUESTS
        except m.MessageRejectedError as error:
            self._health.set_warning("match requests", f"dropped {error}")
            return
        tasks = self._admitted_tasks if admitted else self._rejected_tasks
        if not admitted:
            self._health.set_warning("match requests", "rejected requests above the rate limit")
        if len(tasks) < 8 * MAX_PENDING_REQUESTS:
            task = asyncio.create_task(self._send_response(fragment.id, envelope, admitted))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    async def _send_response(self, request_id: bytes, envelope: m.RequestEnvelope, admitted: bool) -> None:
        deadline_s = time.monotonic() + envelope.timeout_s
        response: m.Response | None = m.ErrorResponse("too many requests")
        if admitted:
            response = await self._run_in_executor(lambda: self._handle_request(envelope.request, deadline_s))
        if response:
            topic = self._transport.get_topic("reply", envelope.client_id)
            await self._transport.send_message(topic, request_id, msgspec.msgpack.encode(response))

    def _handle_request(self, request: m.Request, deadline_s: float) -> m.Response | None:
        if time.monotonic() > deadline_s:
            return None
        try:
            match request:
                case m.GetCatalogueRequest():
                    return self._index.catalogue_response
                case m.FindEpisodesRequest():
                    return impact.find_episodes(self._index.site, request)
                case m.GetEffectsRequest():
                    return impact.find_effects(self._index.site, request)
                case _:
                    return self._index.handle_request(request)
        except RoadwordError as error:
            return m.ErrorResponse(str(error)[:500])
        except ValueError, IndexError:
            return m.ErrorResponse("the request does not match its variables")

    async def _run_in_executor[T](self, job: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, job)
