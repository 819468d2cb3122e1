"""The inline fleet runs all nodes in this process. It skips encryption, but counts its overhead."""

from collections.abc import Iterator

from roadword.harness.fleets.messages import (
    FleetConfig,
    StepReply,
    StepRequest,
    create_reply,
    get_arrival_estimate,
    get_timestamp,
)
from roadword.node.gossip.frames import SEAL_BYTES, compute_encoded_size
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.policy import Policy
from roadword.node.roads.routing import Router
from roadword.node.vehicle import Node, Output


class InlineFleet:
    def __init__(self, config: FleetConfig, router: Router, policy: Policy) -> None:
        self._config, self._router, self._policy = config, router, policy
        self._boot_counts = [0] * config.scenario.node_count
        self.nodes = [config.create_node(index, router, policy) for index in range(len(self._boot_counts))]

    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterator[tuple[int, StepReply]]:
        true_now = get_timestamp(now_ms)
        for index, request in requests.items():
            now = get_timestamp(now_ms, request.skew_ms) if request.skew_ms else true_now
            if request.reboot:
                self._reboot_node(index, now, now.mono_ms)
            node = self.nodes[index]
            request.apply_inputs(node, now)
            reply = self._exchange_frames(index, node, now, request)
            if request.destination is not None:
                reply.arrival = get_arrival_estimate(node)
            yield index, reply

    def restart_nodes(self, now_ms: int, skews_ms: list[int]) -> None:
        """Stop each node at `now_ms` plus its skew, and restore it from its snapshot at simulated time 0."""
        for index, skew_ms in enumerate(skews_ms):
            self._reboot_node(index, get_timestamp(now_ms, skew_ms), 0)

    def run_timer(self, node: Node, now: Timestamp) -> Output:
        """Run the timer of `node`. Subclasses override this to inspect the output."""
        return node.handle_timer(now)

    def get_estimates_s(self, queries: dict[int, list[int]]) -> dict[int, list[float]]:
        return {
            index: self.nodes[index].travel_times_s.take(segments).tolist()
            for index, segments in queries.items()
        }

    def _exchange_frames(self, index: int, node: Node, now: Timestamp, request: StepRequest) -> StepReply:
        """Deliver the frames of `request` to `node`, whose index is `index`, and run its timer."""
        if request.frames:
            node.receive_frames(now, request.frames)
        if request.backhaul_frames:
            node.receive_backhaul_frames(now, request.backhaul_frames)
        output = self.run_timer(node, now)
        frames = output.frames
        return create_reply(
            output, [(compute_encoded_size(f) + SEAL_BYTES, f) for f in frames] if frames else []
        )

    def _reboot_node(self, index: int, now: Timestamp, boot_ms: int) -> None:
        self._boot_counts[index] += 1
        boot_count = self._boot_counts[index]
        node = self._config.create_node(index, self._router, self._policy, boot_count, boot_ms)
        node.restore_snapshot(self.nodes[index].create_snapshot(now))
        self.nodes[index] = node
