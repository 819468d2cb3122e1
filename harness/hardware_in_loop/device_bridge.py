"""Attaches a real device to the first vehicle of a process fleet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from roadword.harness.days import EPOCH_MS
from roadword.harness.fleets.messages import StepReply, StepRequest
from roadword.harness.fleets.processes import ProcessFleet
from roadword.harness.hardware_in_loop.gateway import Gateway
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.roads.position import GpsFix
from roadword.node.security.encryption import Keyring

DEVICE_INDEX = 0


@dataclass
class BridgeCounters:
    """The counters of a real-time run. The field names are the keys of its JSON output."""

    simulated_s: int = 0
    connected_s: int = 0
    frames_to_device: int = 0
    frames_from_device: int = 0
    frames_heard_by_fleet: int = 0  # receptions of the device's frames, summed over the nodes
    frames_refused: int = 0  # not sealed with this run's key
    most_late_s: float = 0.0

    def __str__(self) -> str:
        if not self.connected_s:
            return f"No device joined in {self.simulated_s:,} s."
        return (
            f"A device was connected for {self.connected_s:,} of {self.simulated_s:,} s. "
            f"Frames sent to it: {self.frames_to_device:,}; sent by it: {self.frames_from_device:,}; "
            f"receptions of those by nodes: {self.frames_heard_by_fleet:,}."
        )


class HardwareInLoopFleet:
    """The device gets the vehicle's position and radio.

    The vehicle's simulated node still plans the route, but does not transmit.
    """

    def __init__(
        self,
        fleet: ProcessFleet,
        gateway: Gateway,
        start_utc_ms: int,
        get_fix: Callable[[int], GpsFix | None],
    ) -> None:
        self.counters = BridgeCounters()
        self._fleet, self._gateway, self._get_fix = fleet, gateway, get_fix
        self._start_utc_ms = start_utc_ms
        self._keyring = Keyring([fleet.key])
        self._device_datagrams: set[bytes] = set()  # sent in the previous step

    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterator[tuple[int, StepReply]]:
        counters, gateway, fix = self.counters, self._gateway, self._get_fix(now_ms)
        gateway.send_position(self._start_utc_ms + now_ms, fix)
        counters.simulated_s += 1
        counters.connected_s += bool(gateway.device_host)
        datagrams = list(filter(self._is_authentic, gateway.receive()))
        is_attached = bool(gateway.device_host and fix)
        if is_attached:
            counters.frames_to_device += gateway.send(requests.setdefault(DEVICE_INDEX, StepRequest()).frames)
            counters.frames_from_device += len(datagrams)
        for request in requests.values():
            request.skew_ms += self._start_utc_ms - EPOCH_MS  # the device's clock shows real UTC
            counters.frames_heard_by_fleet += len(self._device_datagrams.intersection(request.frames))
        self._device_datagrams = set(datagrams)
        for index, reply in self._fleet.step(now_ms, requests):
            if is_attached and index == DEVICE_INDEX:
                reply.frames = [(len(datagram), datagram) for datagram in datagrams]
            yield index, reply

    def get_estimates_s(self, queries: dict[int, list[int]]) -> dict[int, list[float]]:
        return self._fleet.get_estimates_s(queries)

    def _is_authentic(self, datagram: bytes) -> bool:
        try:
            self._keyring.open(datagram)
        except InvalidFrameError:
            self.counters.frames_refused += 1
            return False
        return True
