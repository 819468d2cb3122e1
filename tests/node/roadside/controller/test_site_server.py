"""Request validation and admission control at a site, on a broker that the test starts."""

import asyncio
import threading

import msgspec
import pytest

from roadword.harness.bench.polling import wait_until
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.controller import SITES_KEY, Controller, load_access
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.credentials import read_site_keys
from roadword.node.roadside.controller.messages import MessageRejectedError
from roadword.node.roadside.controller.site_index import SiteIndex
from roadword.node.roadside.controller.site_server import VALID_TICKET_COUNT, AdmissionControl, serve_site
from roadword.node.roadside.controller.transport import Fragment, Reassembler, SiteTransport
from roadword.node.security.encryption import Keyring


class RawClient:
    """Sends arbitrary requests to the site "a", and stores the responses."""

    def __init__(self, city, config=None):
        self.city, self.responses = city, []
        self.transport = SiteTransport(*load_access(config or city.cluster.config), Health())
        self.transport.subscribe(
            self.transport.get_topic("reply", self.transport.client_id), self._handle_message
        )

    def _handle_message(self, get_topic, payload):
        fragment = self.transport.open_fragment(get_topic, payload)
        self.responses.append((fragment.id, msgspec.msgpack.decode(fragment.data, type=m.Response)))

    async def send_request(self, request_id, request=None, ticket=None):
        ticket = ticket or self.city.controller.registry.entries["a"].announcement.ticket
        data = msgspec.msgpack.encode(
            m.RequestEnvelope(ticket, self.transport.client_id, 60, request or m.GetCatalogueRequest())
        )
        await self.transport.send_message(self.transport.get_topic("ask", "a"), request_id, data)

    async def get_answered_ids(self):
        """Wait until all requests are processed, and return the ids that received a response."""
        await self.send_request(b"last")
        await asyncio.to_thread(wait_until, lambda: b"last" in dict(self.responses))
        return [request_id for request_id, _ in self.responses[:-1]]

    async def __aenter__(self):
        self.task = asyncio.create_task(self.transport.run())
        await self.transport.connected.wait()
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        await asyncio.wait([self.task])


async def test_request_is_answered_once(city):
    await city.start_sites({"a": city.write_partition()})
    async with RawClient(city) as client:
        await client.send_request(b"1")
        await client.send_request(b"1")
        await client.send_request(b"2", ticket=b"of an earlier run")
        assert await client.get_answered_ids() == [b"1"]
    assert "replayed" in city.health["a"].warnings["match requests"]


def test_ticket_expires():
    admission = AdmissionControl(10)
    ticket = admission.ticket
    for number in range(VALID_TICKET_COUNT):
        assert admission.admit_request(ticket, bytes([number]))
        admission.renew_ticket()
    with pytest.raises(MessageRejectedError):
        admission.admit_request(ticket, b"new")


async def test_oversized_and_invalid_requests(city):
    await city.start_sites({"a": city.write_partition()})
    await city.match()
    spec_digest = city.controller.registry.entries["a"].spec_digest
    async with RawClient(city) as client:
        await client.send_request(
            b"k", m.SearchRequest(spec_digest=spec_digest, bins=bytes(6), k=10**9, spans=[])
        )
        await client.send_request(b"big", m.FindEpisodesRequest(0, ["x" * 2 * m.MAX_REQUEST_BYTES], 1, 1))
        await client.send_request(
            b"span",
            m.SearchRequest(spec_digest=spec_digest, bins=bytes(6), k=1, spans=[m.Span(0, 2**33, False)]),
        )
        await client.send_request(
            b"bins", m.SearchRequest(spec_digest=spec_digest, bins=b"\x63" * 6, k=1, spans=[])
        )
        assert await client.get_answered_ids() == [b"span", b"bins"]
    assert all(isinstance(response, m.ErrorResponse) for _, response in client.responses[:2])
    assert "oversized" in city.health["a"].warnings["match requests"]
    assert city.get_matches(await city.match()) == city.search_reference(1199)


def test_partial_messages_are_bounded():
    reassembler = Reassembler(100_000)
    for number in range(100):
        reassembler.add_fragment(Fragment(1, bytes([number]), 0, 2, b"a"))
    assert reassembler.add_fragment(Fragment(1, bytes([99]), 1, 2, b"b")) == b"ab"
    with pytest.raises(MessageRejectedError):
        reassembler.add_fragment(Fragment(1, bytes([0]), 1, 2, b"b"))


async def test_rate_limit(city):
    await city.start_sites({"a": city.write_partition()}, rate_per_s=0.001)
    results = [await city.match() for _ in range(3)]  # the first takes two requests
    assert [result["complete"] for result in results] == [True, True, False]
    assert results[2]["missing"] == [{"site": "a", "reason": "too many requests"}]


async def test_messages_under_another_key_are_rejected(city):
    other = city.cluster.write_config(city.cluster.directory / "other")
    await city.start_sites({"a": city.write_partition()})
    await city.start_sites({"stranger": city.write_partition()}, config=other)
    result = await city.match()
    assert result["answered"] == ["a"] and "another key" in result["missing"][0]["reason"]
    async with RawClient(city, other) as client:
        await client.send_request(b"1")
        await asyncio.to_thread(
            wait_until, lambda: "another key" in city.health["a"].warnings.get("match requests", "")
        )
    assert not client.responses


async def test_fleet_key_is_rejected(city):
    mqtt, paths = load_access(city.cluster.config)
    paths.get_secret_path("fleet.key").write_text(paths.get_secret_path(SITES_KEY).read_text())
    with pytest.raises(RoadwordError, match="this is the fleet's key"):
        Controller(mqtt, paths)
    paths.get_secret_path(SITES_KEY).unlink()
    with pytest.raises(RoadwordError, match="roadword match key"):
        await serve_site(city.write_partition(), mqtt, paths)


async def test_search_does_not_block_event_loop(city, monkeypatch):
    await city.start_sites({"a": city.write_partition()})
    entered, release, handle = threading.Event(), threading.Event(), SiteIndex.handle_request
    monkeypatch.setattr(
        SiteIndex, "handle_request", lambda *args: entered.set() or (release.wait(30) and handle(*args))
    )
    task = asyncio.create_task(city.match())
    await asyncio.to_thread(wait_until, entered.is_set)
    assert not task.done()
    release.set()
    assert city.get_matches(await task) == city.search_reference(1199)


async def test_site_with_newer_format_is_reported_missing(city):
    await city.start_sites({"a": city.write_partition()})
    keyring = Keyring(read_site_keys(load_access(city.cluster.config)[1]))
    async with RawClient(city) as client:
        get_topic, fragment = (
            client.transport.get_topic("hello", "next"),
            msgspec.msgpack.encode([2, b"", 0, 1, b"?", "added"]),
        )
        await client.transport.publish(get_topic, keyring.seal_bytes(fragment, get_topic.encode()))
    await asyncio.to_thread(wait_until, lambda: "next" in city.controller.registry.get_names())
    result = await city.match()
    assert result["answered"] == ["a"] and "newer Roadword" in result["missing"][0]["reason"]
