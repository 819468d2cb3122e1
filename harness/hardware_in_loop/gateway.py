"""Emulates a device's environment: gpsd on a TCP port, and a radio peer on the same UDP port."""

import ipaddress
import json
import socket
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from roadword.node.common.errors import RoadwordError
from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.config import parse_address
from roadword.node.gossip.frames import MAX_SEALED_BYTES
from roadword.node.roads.position import GpsFix

MAX_FRAMES_PER_STEP = 200  # more than a node's airtime budget allows


class Gateway:
    """A non-blocking server for the device that connected last."""

    def __init__(self, listen: str) -> None:
        with ExitStack() as stack:
            try:
                host, port = parse_address(listen, 1)
                if ipaddress.IPv4Address(host).is_unspecified:
                    raise ValueError("expected the specific address at which the device reaches this machine")
                self._gpsd = stack.enter_context(socket.create_server((host, port if ":" in listen else 0)))
                self.address: tuple[str, int] = self._gpsd.getsockname()
                self._radio = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                self._radio.bind(self.address)
                with socket.socket(type=socket.SOCK_DGRAM) as probe:  # the device may run on this machine
                    probe.bind((host, 0))
                    self.device_port: int = probe.getsockname()[1]
            except (ValueError, OSError) as error:
                cause = getattr(error, "strerror", None) or error
                raise RoadwordError(f"--listen {listen}: {cause}") from error
            stack.pop_all()
        self._gpsd.setblocking(False)
        self._radio.setblocking(False)
        self._client: socket.socket | None = None
        self.device_host: str | None = None  # while one is connected

    def send_position(self, utc_ms: int, fix: GpsFix | None) -> None:
        """Accept any new device, and send it `fix` at `utc_ms` as a gpsd TPV report."""
        with suppress(BlockingIOError, ConnectionAbortedError):
            client, (host, _) = self._gpsd.accept()
            self._disconnect_client()
            client.setblocking(False)
            self._client, self.device_host = client, host
        report: dict[str, object] = {"class": "TPV", "mode": 3 if fix else 1, "time": format_iso_time(utc_ms)}
        if fix:
            report |= {"lat": fix.lat, "lon": fix.lon, "speed": fix.speed_mps}
        if self._client:
            try:
                self._client.send(json.dumps(report).encode() + b"\n")
            except OSError:
                self._disconnect_client()

    def send(self, datagrams: Iterable[bytes]) -> int:
        """Send `datagrams` to the device, and return the number sent."""
        sent_count = 0
        for datagram in datagrams:
            with suppress(OSError):
                self._radio.sendto(datagram, (self.device_host, self.device_port))
                sent_count += 1
        return sent_count

    def receive(self) -> list[bytes]:
        """Return the device's pending datagrams, at most `MAX_FRAMES_PER_STEP`."""
        datagrams: list[bytes] = []
        with suppress(OSError):
            while len(datagrams) < MAX_FRAMES_PER_STEP:
                datagrams.append(self._radio.recv(MAX_SEALED_BYTES + 1))
        return datagrams

    def close(self) -> None:
        self._disconnect_client()
        self._gpsd.close()
        self._radio.close()

    def _disconnect_client(self) -> None:
        if self._client:
            self._client.close()
        self._client = self.device_host = None
