"""The bus over loopback UDP."""

import select
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from roadword.harness.fleets.bus import FRAGMENT_BYTES, BusClient

LOOPBACK = "127.0.0.1"
MAX_DATAGRAM_BYTES = FRAGMENT_BYTES + 64


def _create_loopback_socket() -> socket.socket:
    endpoint = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    endpoint.bind((LOOPBACK, 0))
    return endpoint


class UdpBusClient:
    def __init__(self, server_port: int, index: int) -> None:
        self._socket = _create_loopback_socket()
        self._socket.connect((LOOPBACK, server_port))  # filters out datagrams from other peers
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]

    def serve(self, handle_packet: Callable[[bytes], bytes], parent_pipe: int) -> None:
        while parent_pipe not in select.select([self._socket.fileno(), parent_pipe], [], [])[0]:
            # The harness will retransmit, or has exited and closed the pipe.
            with suppress(BlockingIOError, ConnectionRefusedError):
                self._socket.send(handle_packet(self._socket.recv(MAX_DATAGRAM_BYTES)))

    def close(self) -> None:
        self._socket.close()


class UdpBusServer:
    timeout_hint = ""

    def __init__(self) -> None:
        self._socket = _create_loopback_socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.create_client: Callable[[int], BusClient] = partial(UdpBusClient, self._socket.getsockname()[1])
        self._addresses: list[tuple[str, int]] = []
        self._node_indexes: dict[tuple[str, int], int] = {}

    def connect(self, ports: list[int]) -> None:
        self._addresses = [(LOOPBACK, port) for port in ports]
        self._node_indexes = {address: node for node, address in enumerate(self._addresses)}

    def send(self, node: int, packet: bytes) -> None:
        self._socket.sendto(packet, self._addresses[node])

    def receive(self, timeout_s: float) -> list[tuple[int, bytes]]:
        if self._socket.gettimeout() != timeout_s:
            self._socket.settimeout(timeout_s)
        try:
            packet, address = self._socket.recvfrom(MAX_DATAGRAM_BYTES)
        except TimeoutError:
            return []
        return [(self._node_indexes.get(address, -1), packet)]

    def close(self) -> None:
        self._socket.close()
