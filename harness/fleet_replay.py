"""Replays traces as one fleet, at their recorded times, through the simulated radio channel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from roadword.harness.network.channel import Channel
from roadword.harness.scenario import Scenario
from roadword.node.gossip.frames import SEAL_BYTES, Frame, encode_frame
from roadword.node.policy import Policy
from roadword.node.replay.trace_player import TOTALS, TracePlayer
from roadword.node.replay.traces import Trace
from roadword.node.roads.routing import Router

STEP_MS = 1000
INACTIVE_GAP_MS = 120_000  # a vehicle whose next fix is later than this neither sends nor receives


def replay_fleet(
    traces: Sequence[Trace],
    router: Router,
    policy: Policy,
    progress: Callable[[float], None] = lambda done: None,
) -> dict[str, int]:
    """Replay `traces` under `policy`, and return the summed counters.

    Each node runs from the first fix of its trace to the last.
    """
    channel, totals = Channel(Scenario(), router.roads, seed=1), Counter(dict.fromkeys(TOTALS, 0))
    pending = sorted(((trace.fixes[0][0], i) for i, trace in enumerate(traces) if trace.fixes), reverse=True)
    players: list[TracePlayer] = []
    inboxes: defaultdict[TracePlayer, list[Frame]] = defaultdict(list)
    now_ms, fix_count = 0, sum(len(trace.fixes) for trace in traces)
    finished_fix_count = 0
    while pending or players:
        next_ms = min([player.due_ms for player in players] + [start_ms for start_ms, _ in pending[-1:]])
        now_ms = now_ms + STEP_MS if inboxes else max(now_ms + STEP_MS, next_ms)
        while pending and pending[-1][0] <= now_ms:
            index = pending.pop()[1]
            players.append(TracePlayer(traces[index], router, policy, index, totals))
        active = [player for player in players if player.due_ms - now_ms < INACTIVE_GAP_MS]
        transmissions = [
            (sender, frame)
            for sender, player in enumerate(active)
            if player.due_ms <= now_ms or player in inboxes
            for frame in player.advance(now_ms, inboxes.get(player, ()))
        ]
        inboxes.clear()
        if transmissions:
            positions_m = router.roads.project([(player.fix.lon, player.fix.lat) for player in active])
            sizes = [len(encode_frame(frame)) + SEAL_BYTES for _, frame in transmissions]
            senders = [sender for sender, _ in transmissions]
            receivers = channel.deliver_frames(now_ms, senders, sizes, positions_m)
            for (_, frame), frame_receivers in zip(transmissions, receivers, strict=True):
                for receiver in frame_receivers:
                    inboxes[active[receiver]].append(frame)
        progress((finished_fix_count + sum(player.played for player in players)) / fix_count)
        finished_fix_count += sum(player.played for player in players if player.finished)
        players = [player for player in players if not player.finished]
    return {**totals, **channel.counts}
