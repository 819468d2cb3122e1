"""Reliable RPC between the harness and the node processes, over any datagram transport.

Requests and responses are fragmented into packets with sequence numbers, and sent by stop-and-wait for each
node. A node replies to a duplicate from its cache, so the harness can retransmit on a timeout.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Protocol

import msgspec

from roadword.node.common.errors import RoadwordError

FRAGMENT_BYTES = 8000  # fits a datagram on any system; a full window fits a socket buffer
WINDOW_PACKETS = 32  # in flight over all nodes; enough to saturate the cores
RETRANSMIT_INTERVAL_S = 0.25
TIMEOUT_S = 120.0


class Packet(msgspec.Struct, array_like=True, gc=False):
    sequence: int
    fragment: bytes
    has_more: bool  # whether another fragment of this message follows


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Packet).decode


class BusClient(Protocol):
    """A node's endpoint, created immediately before its process is forked."""

    port: int

    def serve(self, handle_packet: Callable[[bytes], bytes], parent_pipe: int) -> None:
        """Reply to packets until `parent_pipe` closes, which happens on any exit of the harness."""

    def close(self) -> None: ...


class BusServer(Protocol):
    """The harness's endpoint. It may lose or duplicate packets."""

    create_client: Callable[[int], BusClient]  # must be picklable

    @property
    def timeout_hint(self) -> str:
        """A suffix for the error message when a node times out."""

    def connect(self, ports: list[int]) -> None:
        """Register the clients' `ports`, in order of node index."""

    def send(self, node: int, packet: bytes) -> None:
        """Send `packet` to the node with index `node`."""

    def receive(self, timeout_s: float) -> Iterable[tuple[int, bytes]]:
        """Return (node index, packet) pairs. The result may be empty before `timeout_s` has elapsed."""

    def close(self) -> None: ...


def _split_message(message: bytes) -> deque[bytes]:
    return deque(message[start : start + FRAGMENT_BYTES] for start in range(0, len(message), FRAGMENT_BYTES))


class RpcClient:
    def __init__(self, server: BusServer, check_alive: Callable[[], None]) -> None:
        self._server = server
        self._check_alive = check_alive
        self._sequences = count()

    def call_nodes(self, requests: Mapping[int, bytes]) -> dict[int, bytes]:
        """Send `requests`, by node index, and return all the responses."""
        unsent = {node: _split_message(request) for node, request in requests.items()}
        responses: dict[int, list[bytes]] = {node: [] for node in requests}
        ready = deque(requests)
        in_flight: dict[int, Packet] = {}
        last_response_s, timeout_s = time.monotonic(), RETRANSMIT_INTERVAL_S
        while ready or in_flight:
            while ready and len(in_flight) < WINDOW_PACKETS:
                fragments = unsent[node := ready.popleft()]
                fragment = fragments.popleft() if fragments else b""
                in_flight[node] = Packet(next(self._sequences), fragment, bool(fragments))
                self._server.send(node, _encode(in_flight[node]))
            for node, datagram in self._server.receive(RETRANSMIT_INTERVAL_S):
                if node in in_flight and (reply := _decode(datagram)).sequence == in_flight[node].sequence:
                    del in_flight[node]
                    responses[node].append(reply.fragment)
                    if reply.has_more:
                        ready.append(node)
                    last_response_s, timeout_s = time.monotonic(), RETRANSMIT_INTERVAL_S
            if (elapsed_s := time.monotonic() - last_response_s) >= timeout_s:
                self._retransmit(in_flight, elapsed_s)
                timeout_s = elapsed_s + min(elapsed_s, 2.0)
        return {node: b"".join(fragments) for node, fragments in responses.items()}

    def _retransmit(self, in_flight: dict[int, Packet], elapsed_s: float) -> None:
        self._check_alive()
        for node, packet in in_flight.items():
            if elapsed_s > TIMEOUT_S:
                raise RoadwordError(f"node {node} timed out after {TIMEOUT_S:g} s{self._server.timeout_hint}")
            self._server.send(node, _encode(packet))


class RpcServer:
    """Reassembles requests, and passes each to `handler` exactly once."""

    def __init__(self, handler: Callable[[bytes], bytes]) -> None:
        self._handler = handler
        self._request_fragments: list[bytes] = []
        self._unsent: deque[bytes] = deque()
        self._last_response = Packet(-1, b"", False)

    def handle_packet(self, datagram: bytes) -> bytes:
        """Return the response packet to `datagram`. A duplicate receives the previous response."""
        packet = _decode(datagram)
        if packet.sequence > self._last_response.sequence:
            if packet.fragment:
                self._request_fragments.append(packet.fragment)
                if not packet.has_more:
                    self._unsent = _split_message(self._handler(b"".join(self._request_fragments)))
                    self._request_fragments.clear()
            fragment = self._unsent.popleft() if self._unsent else b""
            self._last_response = Packet(packet.sequence, fragment, packet.has_more or bool(self._unsent))
        return _encode(self._last_response)
