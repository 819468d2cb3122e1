from roadword.node.gossip.ranking.rankers import AgeRanker
from roadword.node.gossip.strategies.flooding import FloodingStrategy


def test_flood_advances_one_hop_per_step_and_once_per_peer(gossip):
    hosts = {name: gossip.create_host(FloodingStrategy) for name in "abcd"}
    neighbours = {"a": "b", "b": "acd", "c": "bd", "d": "bc"}
    hosts["a"].publish_report(gossip.create_report(0), 1)
    transmissions, in_flight = [], {}
    for second in range(1, 8):
        for name, host in hosts.items():
            host.receive_frames(
                [frame for other in neighbours[name] for frame in in_flight.get(other, [])], second
            )
        in_flight = {name: host.transmit_frames(second) for name, host in hosts.items()}
        transmissions += [(second, name) for name, frames in in_flight.items() for _ in frames]
    assert transmissions == [(1, "a"), (2, "b"), (3, "c"), (3, "d")]


def test_only_recent_flooded_reports_are_forwarded_in_one_frame(gossip):
    host = gossip.create_host(FloodingStrategy)
    recent, old = [gossip.create_report(0), gossip.create_report(1)], gossip.create_report(2, time_s=-600)
    floods = [gossip.create_frame([report], flood=True) for report in [*recent, old]]
    host.receive_frames([*floods, gossip.create_frame([gossip.create_report(3)])], 1)
    assert [frame.reports for frame in host.transmit_frames(1)] == [recent]


def test_peer_keeps_the_top_200_and_broadcasts_the_top_10(gossip):
    host = gossip.create_host(FloodingStrategy, AgeRanker())
    reports = [gossip.create_report(age_s, time_s=-age_s) for age_s in range(1, 1000)]
    host.receive_frames([gossip.create_frame(reports[start::37]) for start in range(37)], 0)
    assert 15_000 <= host.peer.broadcast_ms <= 30_000
    assert [frame.reports for frame in host.transmit_frames(30)] == [reports[:10]]
    assert sorted(host.peer.database.reports) == reports[:200]
