"""UDP broadcast on one named interface, which may appear, disappear or change its address."""

import asyncio
import errno
import fcntl
import re
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import yield_to_timer
from roadword.node.daemon.config import RadioConfig
from roadword.node.daemon.monitoring.health import Health
from roadword.node.gossip.frames import MAX_SEALED_BYTES

# Frames stay in the kernel's buffer for this long, so that a busy channel is processed in batches.
BATCH_INTERVAL_S = 0.05
MAX_CPU_FRACTION = 0.2  # above it the receiver pauses, and the kernel drops any overflow
MAX_PAUSE_S = 2.0
MAX_BATCH_DATAGRAMS = 512
BUFFER_BYTES = 1 << 20
# In OCB mode, Linux drops frames from an unknown sender until a work queue has added it to the station table
# (net/mac80211/ocb.c). So an empty datagram, the primer, precedes each burst of frames by this long.
PRIMER_DELAY_S = 0.01
SYSFS_NET_DIRECTORY = Path("/sys/class/net")
_ALIAS_PATTERN = re.compile(r"roadword mode=(adhoc|ocb) bit_rate_mbps=(\d+(?:\.\d+)?)")
_SIOCGIFFLAGS, _SIOCGIFADDR, _SIOCGIFNETMASK, _SIOCGARP = 0x8913, 0x8915, 0x891B, 0x8954
_UP_AND_RUNNING, _BROADCAST_WITHOUT_ARP = 0x1 | 0x40, 0x2 | 0x80


class Interface(NamedTuple):
    device_index: int  # changes when the adapter is plugged in again
    broadcast: str
    is_undeliverable: bool  # its broadcasts have a unicast MAC address
    wifi_mode: str | None  # "adhoc" or "ocb"
    bit_rate_mbps: float | None  # of broadcasts


def _read_wifi_settings(name: str) -> tuple[str, float] | tuple[None, None]:
    """Return the mode and the bit rate that radio-setup stored in the alias of the interface `name`."""
    with suppress(OSError):
        if match := _ALIAS_PATTERN.match((SYSFS_NET_DIRECTORY / name / "ifalias").read_text("latin-1")):
            return match[1], float(match[2])
    return None, None


def find_interface(name: str) -> Interface:
    """Return the state of the interface `name`. Raises RoadwordError if it is unusable."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:

        def query_interface(request: int, struct_format: str) -> int:
            response = fcntl.ioctl(probe, request, struct.pack("16s24x", name.encode()))
            return int(struct.unpack_from(struct_format, response)[0])

        try:
            if (flags := query_interface(_SIOCGIFFLAGS, "16xH")) & _UP_AND_RUNNING != _UP_AND_RUNNING:
                raise RoadwordError(f"{name} is down")
            address, netmask = (
                query_interface(_SIOCGIFADDR, "!20xI"),
                query_interface(_SIOCGIFNETMASK, "!20xI"),
            )
            device_index = socket.if_nametoindex(name)
        except OSError as error:
            cause = "has no IPv4 address" if error.errno == errno.EADDRNOTAVAIL else "does not exist"
            raise RoadwordError(f"{name} {cause}") from error
        host_mask = netmask ^ 0xFFFFFFFF
        # A /31 or a /32 has no broadcast address of its own.
        broadcast = (address | host_mask if host_mask > 1 else 0xFFFFFFFF).to_bytes(4)
        # With ARP off, Linux sends a broadcast to the sender's own MAC, unless its table has an entry.
        if is_undeliverable := flags & _BROADCAST_WITHOUT_ARP == _BROADCAST_WITHOUT_ARP:
            with suppress(OSError):
                fcntl.ioctl(
                    probe, _SIOCGARP, struct.pack("H2x4s44x16s", socket.AF_INET, broadcast, name.encode())
                )
                is_undeliverable = False
    return Interface(device_index, socket.inet_ntoa(broadcast), is_undeliverable, *_read_wifi_settings(name))


def get_broadcast_warning(config: RadioConfig, interface: Interface) -> str | None:
    """Return a warning if no node can receive the broadcasts of `interface`."""
    if config.peers or not interface.is_undeliverable:
        return None
    name = config.interface
    return (
        f"{name} has ARP off, so no node receives its frames; restart roadword-radio@{name}, or turn ARP on"
    )


def limit_bit_rate(name: str, bit_rate_mbps: float) -> float:
    """Return `bit_rate_mbps`, or the rate at which the interface `name` broadcasts if that is lower."""
    return min(_read_wifi_settings(name)[1] or bit_rate_mbps, bit_rate_mbps)


class Radio:
    def __init__(self, config: RadioConfig, health: Health) -> None:
        self.counts: Counter[str] = Counter()
        self.interface: Interface | None = None
        self._config = config
        self._peers = config.get_peer_addresses()
        self._health = health
        self._socket: socket.socket | None = None
        self._readable = asyncio.Event()
        self._send_error: str | None = None
        self._burst: list[bytes] = []  # the datagrams that wait for PRIMER_DELAY_S

    def send(self, datagram: bytes) -> None:
        """Send `datagram` or drop it. Nothing is retried, because a late frame is useless."""
        if not (self.interface and self.interface.wifi_mode == "ocb"):
            self._transmit_datagram(datagram)
            return
        if not self._burst:
            self.counts["primers_sent"] += 1
            self._transmit_datagram(b"")
            asyncio.get_running_loop().call_later(PRIMER_DELAY_S, self._transmit_burst)
        self._burst.append(datagram)

    def _transmit_burst(self) -> None:
        for datagram in self._burst:
            self._transmit_datagram(datagram)
        self._burst.clear()

    def _transmit_datagram(self, datagram: bytes) -> None:
        if not (self._socket and self.interface):
            self.counts["send_failed"] += 1
            return
        self._send_error = None
        for target in self._peers or [(self.interface.broadcast, self._config.port)]:
            try:
                self.counts["bytes_sent"] += self._socket.sendto(datagram, target)
            except OSError as error:
                self.counts["send_failed"] += 1
                self._send_error = f"cannot send to {target[0]}: {error.strerror}"

    def update_interface(self) -> None:
        """Open or reopen the socket to match the interface's current state."""
        try:
            interface = find_interface(self._config.interface)
            if interface != self.interface:
                self.close()
                self._open_socket()
                self.interface = interface
            self._health.set_warning(
                "radio", self._send_error or get_broadcast_warning(self._config, interface)
            )
        except (RoadwordError, OSError) as error:
            self.close()
            port = f"cannot use UDP port {self._config.port}: " if isinstance(error, OSError) else ""
            self._health.set_warning("radio", f"{port}{error}; waiting for it")

    async def run(self, receive: Callable[..., None]) -> None:
        """Call `receive` with each batch of datagrams."""
        loop = asyncio.get_running_loop()
        while True:
            await self._readable.wait()
            self._readable.clear()
            if not (udp_socket := self._socket):
                continue
            loop.remove_reader(udp_socket)
            started_s = time.thread_time()
            receive(*self._read_datagrams(udp_socket))
            await yield_to_timer()
            cpu_s = time.thread_time() - started_s
            await asyncio.sleep(min(max(cpu_s / MAX_CPU_FRACTION - cpu_s, BATCH_INTERVAL_S), MAX_PAUSE_S))
            if udp_socket is self._socket:
                loop.add_reader(udp_socket, self._readable.set)

    def close(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
        self._socket = self.interface = self._send_error = None

    def _open_socket(self) -> None:
        self._socket = udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        udp_socket.setblocking(False)
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 64 if self._peers else 1)
        if not self._peers:
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # A socket bound to the interface's address would receive no broadcasts.
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self._config.interface.encode())
        udp_socket.bind(("", self._config.port))
        asyncio.get_running_loop().add_reader(udp_socket, self._readable.set)

    def _read_datagrams(self, udp_socket: socket.socket) -> list[bytes]:
        datagrams: list[bytes] = []
        with suppress(OSError):
            while len(datagrams) < MAX_BATCH_DATAGRAMS:
                datagrams.append(udp_socket.recv(MAX_SEALED_BYTES + 1))
        self.counts["datagrams_received"] += len(datagrams)
        return [datagram for datagram in datagrams if datagram]  # without primers
