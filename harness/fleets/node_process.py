"""One node process: the daemon's NodeDriver, with simulated time and positions, and the bus as its radio."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from roadword.harness.fleets.enrollment import SimulatedOffice
from roadword.harness.fleets.messages import (
    ArrivalEstimate,
    FleetConfig,
    StepRequest,
    create_reply,
    get_arrival_estimate,
    get_timestamp,
)
from roadword.node.application import ApplicationEvent
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.gossip.timestamp import NEVER, Timestamp
from roadword.node.policy import Policy
from roadword.node.roads.routing import Router
from roadword.node.security.encryption import Keyring
from roadword.node.vehicle import Output


class StepCall(msgspec.Struct, array_like=True, tag=True):
    now_ms: int
    request: StepRequest


class EstimateCall(msgspec.Struct, array_like=True, tag=True):
    segments: list[int]


class RestartCall(msgspec.Struct, array_like=True, tag=True):
    now_ms: int
    skew_ms: int


type Call = StepCall | EstimateCall | RestartCall


class NodeResponse(msgspec.Struct, array_like=True):
    datagrams: list[bytes] = []
    route: list[int] | None = None
    next_timer_ms: int = 0
    estimates_s: list[float] = []
    examples: list[tuple[bytes, list[float]]] = []  # float32 features, and labels
    application_events: Sequence[ApplicationEvent] = ()
    arrival: ArrivalEstimate | None = None
    manifest_version: int = 0


encode_message = msgspec.msgpack.Encoder().encode
decode_call = msgspec.msgpack.Decoder(Call).decode
decode_response = msgspec.msgpack.Decoder(NodeResponse).decode


class SteppedClock:
    """A clock that advances only when `time` is assigned."""

    def __init__(self) -> None:
        self.time = get_timestamp(0)
        self._timer_ms = NEVER
        self._callback: Callable[[], object] = lambda: None

    def now(self) -> Timestamp:
        """Return the simulated time."""
        return self.time

    def set_timer(self, mono_ms: int, callback: Callable[[], object]) -> None:
        self._timer_ms, self._callback = mono_ms, callback

    def run_due_timer(self) -> None:
        """Call the timer's callback if its deadline has been reached."""
        if self._timer_ms <= self.time.mono_ms:
            self._callback()


class NodeProcess:
    """Handles the harness's calls, and implements the driver's Link."""

    def __init__(
        self, config: FleetConfig, index: int, router: Router, policy: Policy, key: bytes, directory: Path
    ) -> None:
        self._create_node = partial(config.create_node, index, router, policy)
        self._keyring = Keyring([key])
        self._index = index
        self._office = SimulatedOffice(config, key) if config.scenario.revocation else None
        self._membership = self._office.create_membership(index, self._keyring) if self._office else None
        self._database = directory / f"node-{index}.sqlite"
        self._clock = SteppedClock()
        self._response = NodeResponse()
        self._boot_count = 0
        self._driver = self._start_driver()

    def send(self, datagram: bytes) -> None:
        """Append `datagram` to the response to the current request."""
        self._response.datagrams.append(datagram)

    def handle_request(self, message: bytes) -> bytes:
        """Run the call encoded in `message`, and return the encoded response."""
        call, self._response = decode_call(message), NodeResponse()
        if isinstance(call, StepCall):
            self._run_step(call.now_ms, call.request)
        elif isinstance(call, RestartCall):
            self._clock.time = get_timestamp(call.now_ms, call.skew_ms)
            self._reboot_node(get_timestamp(0, call.skew_ms + call.now_ms))
        else:
            self._response.estimates_s = self._driver.node.travel_times_s.take(call.segments).tolist()
        return encode_message(self._response)

    def close(self) -> None:
        self._driver.close()

    def _start_driver(self) -> NodeDriver:
        node = self._create_node(self._boot_count, self._clock.time.mono_ms)
        driver = NodeDriver(node, self._keyring, self._database, self, self._clock)
        driver.observers.append(self._record_output)
        if self._office and self._membership:
            driver.security = exchange = self._office.create_exchange(
                self._index, self._boot_count, self._membership
            )
            self._membership = exchange.membership
        return driver

    def _reboot_node(self, boot_time: Timestamp) -> None:
        self._driver.close()
        if error := self._driver.store.error:  # an incomplete snapshot would change the results
            raise RoadwordError(error.partition(";")[0])
        self._boot_count += 1
        self._clock.time = boot_time
        self._driver = self._start_driver()

    def _run_step(self, now_ms: int, request: StepRequest) -> None:
        self._clock.time = get_timestamp(now_ms, request.skew_ms)
        if request.reboot:
            self._reboot_node(self._clock.time)
        request.apply_inputs(self._driver.node, self._clock.time)
        if request.installs_manifest and self._office and self._membership:
            self._office.install_revocation(self._membership)
        self._driver.schedule_timer()
        self._driver.receive_datagrams(*request.frames)
        for datagram in request.backhaul_frames:
            self._driver.receive_backhaul_datagram(datagram, b"")
        self._clock.run_due_timer()
        if request.destination is not None:
            self._response.arrival = get_arrival_estimate(self._driver.node)

    def _record_output(self, output: Output) -> None:
        reply = create_reply(output, [])
        self._response.route = reply.route
        self._response.next_timer_ms = min(reply.next_timer_ms, self._driver.security.timer_ms)
        self._response.manifest_version = self._membership.manifest.version if self._membership else 0
        self._response.application_events = reply.application_events
        self._response.examples = [(matrix.tobytes(), labels.tolist()) for matrix, labels in reply.examples]
