"""Sends requests to many sites concurrently, and records the sites that fail to respond."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.site_registry import SiteRegistry
from roadword.node.roadside.controller.transport import Reassembler, SiteTransport

MALFORMED_RESPONSE = f"it sent {m.MALFORMED_MESSAGE}"


@dataclass
class CallContext:
    """The state of one controller call, which may have several rounds before `deadline_s`."""

    started_s: float
    deadline_s: float
    sites: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # the reason, by site
    sent_bytes: int = 0
    received_bytes: int = 0

    def get_summary(self) -> dict[str, Any]:
        """Return the fields that every result has."""
        return {
            "complete": not self.missing,
            "missing": [{"site": site, "reason": reason} for site, reason in sorted(self.missing.items())],
            "elapsed_ms": round((asyncio.get_running_loop().time() - self.started_s) * 1000, 1),
            "sent_bytes": self.sent_bytes,
            "received_bytes": self.received_bytes,
        }

    def create_error(self, error: object) -> RoadwordError:
        """Return an error with the text of `error` and up to five missing sites."""
        details = [f"; {site!r} is missing: {reason}" for site, reason in sorted(self.missing.items())[:5]]
        return RoadwordError(str(error) + "".join(details))


class ScatterGather:
    def __init__(self, transport: SiteTransport) -> None:
        self.transport, self.registry = transport, SiteRegistry(transport)
        self._pending: dict[bytes, tuple[asyncio.Future[bytes], Reassembler, CallContext]] = {}
        self._response_topic = transport.get_topic("reply", transport.client_id)
        transport.subscribe(transport.get_topic("hello", None), self.registry.handle_announcement)
        transport.subscribe(self._response_topic, self._handle_message)

    async def wait_for_echo(self) -> None:
        """Wait for a message to this client, which the broker queues behind the retained announcements."""
        await self._send_and_wait(self._response_topic, b"", CallContext(0, 0))

    async def run_round[R](
        self,
        context: CallContext,
        requests: Mapping[str, m.Request],
        response_type: type[R],
        *,
        is_last: bool = False,
        specs: Mapping[str, m.BinningSpec] = MappingProxyType({}),
    ) -> dict[str, R]:
        """Send `requests`, by site, and return the timely responses of `response_type`.

        The timeout is the time until the deadline, or half of it unless this round `is_last`.
        """
        now_s = asyncio.get_running_loop().time()
        timeout_s = max(context.deadline_s - now_s, 0) / (1 if is_last else 2)
        tasks = {
            site: asyncio.create_task(self._call_site(context, site, request, timeout_s, specs.get(site)))
            for site, request in requests.items()
            if site not in context.missing
        }
        responses: dict[str, R] = {}
        try:
            if tasks:
                await asyncio.wait(tasks.values(), timeout=timeout_s)
            for site, task in tasks.items():
                response = task.result() if task.done() else m.ErrorResponse("no answer in time")
                if isinstance(response, response_type):
                    responses[site] = response
                else:
                    context.missing[site] = getattr(response, "reason", MALFORMED_RESPONSE)
        finally:
            for task in tasks.values():
                task.cancel()
        return responses

    async def _call_site(
        self,
        context: CallContext,
        site: str,
        request: m.Request,
        timeout_s: float,
        spec: m.BinningSpec | None,
    ) -> m.Response:
        entry = self.registry.entries[site]

        async def send_request(request: m.Request) -> m.Response:
            data = msgspec.msgpack.encode(
                m.RequestEnvelope(entry.announcement.ticket, self.transport.client_id, timeout_s, request)
            )
            if len(data) > m.MAX_REQUEST_BYTES:
                return m.ErrorResponse(f"the request exceeds {m.MAX_REQUEST_BYTES >> 20} MB")
            try:
                data = await self._send_and_wait(self.transport.get_topic("ask", site), data, context)
                return cast(m.Response, m.decode_message(data, m.Response))
            except m.MessageRejectedError as error:
                return m.ErrorResponse(f"it sent {error}")

        if not isinstance(request, m.BinnedRequest):
            return await send_request(request)
        if entry.spec_digest == request.spec_digest:
            response = await send_request(request)
            if not (isinstance(response, m.ErrorResponse) and response.needs_spec):
                return response
        entry.spec_digest = request.spec_digest
        return await send_request(replace(request, spec=spec))

    async def _send_and_wait(self, topic: str, data: bytes, context: CallContext) -> bytes:
        request_id, future = secrets.token_bytes(16), asyncio.Future[bytes]()
        self._pending[request_id] = future, Reassembler(m.MAX_RESPONSE_BYTES), context
        try:
            sent_bytes = await self.transport.send_message(topic, request_id, data)
            context.sent_bytes += sent_bytes
            return await future
        finally:
            del self._pending[request_id]

    def _handle_message(self, topic: str, payload: bytes) -> None:
        with suppress(m.MessageRejectedError):
            fragment = self.transport.open_fragment(topic, payload)
            if fragment.id in self._pending:
                future, reassembler, context = self._pending[fragment.id]
                context.received_bytes += len(topic) + len(payload)
                if (data := reassembler.add_fragment(fragment)) is not None and not future.done():
                    future.set_result(data)
