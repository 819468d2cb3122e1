"""The process fleet: one daemon process per node."""

import json
import os
import pickle
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from roadword.harness.fleets.broker import EmbeddedBroker
from roadword.harness.fleets.broker_url import parse_broker_url
from roadword.harness.fleets.bus import BusServer, RpcClient
from roadword.harness.fleets.messages import FleetConfig, StepReply, StepRequest
from roadword.harness.fleets.node_process import (
    Call,
    EstimateCall,
    NodeResponse,
    RestartCall,
    StepCall,
    decode_response,
    encode_message,
)
from roadword.harness.fleets.subprocesses import start_module
from roadword.harness.fleets.udp import UdpBusServer
from roadword.harness.scenario import is_in_intervals
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import ExampleBatch
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.security.encryption import generate_key

EXIT_TIMEOUT_S = 30.0


class ProcessFleet:
    def __init__(self, config: FleetConfig, bus_name: str = "udp") -> None:
        """Start the nodes. `bus_name` is `udp`, `mqtt` for an embedded broker, or a broker's URL."""
        if not hasattr(os, "fork"):
            raise RoadwordError("the process fleet needs fork(), which this system lacks; use --fleet inline")
        from roadword.harness.fleets.resource_limits import reserve_resources

        reserve_resources(config.scenario.node_count, embedded_broker=bus_name == "mqtt")
        self.key = generate_key()  # unique to the run, so that no real fleet accepts its frames
        self.broker: EmbeddedBroker | None = None
        self._outages, self._in_outage = config.scenario.faults.broker_outage, False
        self._feature_count = len(load_policy(config.policy).load_features(config.scenario.node))
        with ExitStack() as stack:
            server = stack.enter_context(closing(self._open_bus(bus_name, stack)))
            self._fork_server = start_module("roadword.harness.fleets.fork_server")
            assert self._fork_server.stdin and self._fork_server.stdout
            self._parent_pipe, self._status_pipe = self._fork_server.stdin, self._fork_server.stdout
            stack.callback(self._stop_nodes)
            with suppress(BrokenPipeError):
                pickle.dump((config, self.key, server.create_client), self._parent_pipe)
            if not (line := self._read_status()).startswith("{"):
                raise RoadwordError(line)
            registry = json.loads(line)
            self.pids: list[int] = registry["pids"]
            server.connect(registry["ports"])
            self._rpc_client = RpcClient(server, self._check_alive)
            self.get_estimates_s(
                {index: [] for index in range(len(self.pids))}
            )  # waits until all nodes respond
            self.close = stack.pop_all().close

    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterator[tuple[int, StepReply]]:
        was_in_outage, self._in_outage = self._in_outage, is_in_intervals(self._outages, now_ms)
        if self.broker and self._in_outage and not was_in_outage:
            self.broker.restart()
        responses = self._call_nodes({i: StepCall(now_ms, request) for i, request in requests.items()})
        for index, response in responses.items():
            frames = [(len(datagram), datagram) for datagram in response.datagrams]
            examples = [self._decode_batch(*batch) for batch in response.examples]
            events, arrival = response.application_events, response.arrival
            reply = StepReply(frames, response.route, response.next_timer_ms, examples, events, arrival)
            reply.manifest_version = response.manifest_version
            yield index, reply

    def restart_nodes(self, now_ms: int, skews_ms: list[int]) -> None:
        """Stop each node at `now_ms` plus its skew, and restore it from its database at simulated time 0."""
        self._call_nodes({index: RestartCall(now_ms, skew_ms) for index, skew_ms in enumerate(skews_ms)})

    def get_estimates_s(self, queries: dict[int, list[int]]) -> dict[int, list[float]]:
        responses = self._call_nodes({index: EstimateCall(segments) for index, segments in queries.items()})
        return {index: response.estimates_s for index, response in responses.items()}

    def measure_pss_mb(self) -> float | None:
        """Return the mean proportional set size of the node processes in MB, or None outside Linux."""
        self._check_alive()
        if sys.platform != "linux":
            return None
        totals = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.pids)
        return fmean(map(int, re.findall(r"^Pss:\s+(\d+) kB", totals, re.M))) * 1024 / 1e6

    def _open_bus(self, bus_name: str, stack: ExitStack) -> BusServer:
        if bus_name == "udp":
            return UdpBusServer()
        from roadword.harness.fleets.mqtt import MqttBusServer

        if bus_name != "mqtt":
            return MqttBusServer(parse_broker_url(bus_name), self.key)
        self.broker = stack.enter_context(closing(EmbeddedBroker()))
        return MqttBusServer(self.broker.address, self.key)

    def _call_nodes(self, calls: Mapping[int, Call]) -> dict[int, NodeResponse]:
        responses = self._rpc_client.call_nodes({i: encode_message(call) for i, call in calls.items()})
        return {index: decode_response(response) for index, response in responses.items()}

    def _decode_batch(self, features: bytes, labels: list[float]) -> ExampleBatch:
        matrix = np.frombuffer(features, np.float32).reshape(len(labels), self._feature_count)
        return ExampleBatch(matrix, np.array(labels))

    def _stop_nodes(self) -> None:
        with suppress(BrokenPipeError):
            self._parent_pipe.close()
        self._status_pipe.close()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            self._fork_server.wait(EXIT_TIMEOUT_S)
        if self._fork_server.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(self._fork_server.pid, signal.SIGKILL)
            self._fork_server.wait()

    def _check_alive(self) -> None:
        if select.select([self._status_pipe], [], [], 0)[0]:
            raise RoadwordError(self._read_status())
        if self.broker:
            self.broker.check_alive()

    def _read_status(self) -> str:
        return self._status_pipe.readline().decode().strip() or "the fork server died"
