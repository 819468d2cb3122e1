"""An inline fleet of enrolled nodes, which exchange sealed datagrams as devices do."""

from roadword.harness.fleets.enrollment import SimulatedOffice
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import FleetConfig, StepReply, StepRequest, create_reply
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.policy import Policy
from roadword.node.roads.routing import Router
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.vehicle import Node


class EnrolledFleet(InlineFleet):
    def __init__(self, config: FleetConfig, router: Router, policy: Policy) -> None:
        super().__init__(config, router, policy)
        office = self._office = SimulatedOffice(config, key := generate_key())
        self._exchanges = [
            office.create_exchange(index, 0, office.create_membership(index, Keyring([key])))
            for index in range(len(self.nodes))
        ]

    def _exchange_frames(self, index: int, node: Node, now: Timestamp, request: StepRequest) -> StepReply:
        exchange = self._exchanges[index]
        if request.installs_manifest:
            self._office.install_revocation(exchange.membership)
        if frames := exchange.open_datagrams(now.mono_ms, request.frames, node.counters):
            node.receive_frames(now, frames)
        node.receive_backhaul_frames(now, exchange.open_frames(request.backhaul_frames, b"", node.counters))
        output = self.run_timer(node, now)
        datagrams = exchange.create_datagrams(now.mono_ms, output.frames, node.counters)
        reply = create_reply(output, [(len(datagram), datagram) for datagram in datagrams])
        reply.next_timer_ms = min(reply.next_timer_ms, exchange.timer_ms)
        reply.manifest_version = exchange.membership.manifest.version
        return reply

    def _reboot_node(self, index: int, now: Timestamp, boot_ms: int) -> None:
        super()._reboot_node(index, now, boot_ms)
        stored = self._exchanges[index].membership
        self._exchanges[index] = self._office.create_exchange(index, self._boot_counts[index], stored)
