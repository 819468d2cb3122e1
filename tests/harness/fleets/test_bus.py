import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.harness.fleets import bus


class UnreliableBusServer:
    """Drops, duplicates and reorders packets in both directions."""

    timeout_hint = ""

    def __init__(self, rng, rpc_servers):
        self._rng, self._rpc_servers, self._in_flight = rng, rpc_servers, []

    def send(self, node, packet):
        self._in_flight += [(self._rpc_servers[node], node, packet)] * self._rng.choice((0, 1, 1, 2))

    def receive(self, timeout_s):
        if not self._in_flight:
            return []
        rpc_server, node, packet = self._in_flight.pop(self._rng.randrange(len(self._in_flight)))
        return [(node, rpc_server.handle_packet(packet))] * self._rng.choice((0, 1, 1, 2))


@given(st.lists(st.binary(min_size=1, max_size=30), min_size=1, max_size=4), st.randoms(use_true_random=True))
def test_each_request_is_handled_exactly_once_on_an_unreliable_bus(messages, rng):
    handled = []
    rpc_servers = [bus.RpcServer(lambda call: handled.append(call) or call[::-1] * 2) for _ in range(2)]
    rpc_client = bus.RpcClient(UnreliableBusServer(rng, rpc_servers), lambda: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bus, "FRAGMENT_BYTES", 7)
        patch.setattr(bus, "RETRANSMIT_INTERVAL_S", 0)
        for message in messages:
            assert rpc_client.call_nodes({0: message, 1: message}) == dict.fromkeys((0, 1), message[::-1] * 2)
    assert sorted(handled) == sorted(messages * 2)
