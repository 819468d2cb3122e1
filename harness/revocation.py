"""Starts a scenario's revocation, and measures how fast its manifest spreads."""

import math
from collections import defaultdict

from roadword.harness.fleets.messages import StepReply, StepRequest
from roadword.harness.scenario import Revocation

TARGET_FRACTION = 0.95


class RevocationTracker:
    def __init__(self, revocation: Revocation, node_count: int) -> None:
        self._start_ms = round(revocation.minute * 60_000) if revocation.revoked else math.inf
        self._target_count = math.ceil(TARGET_FRACTION * node_count)
        self._delays_ms: dict[int, float] = {}  # until each node switched, by node index, in that order

    def update_requests(self, now_ms: int, requests: defaultdict[int, StepRequest]) -> None:
        """Offer the manifest to node 0 in each step until it has it, since the node may be off."""
        if now_ms >= self._start_ms and not self._delays_ms:
            requests[0].installs_manifest = True

    def record_reply(self, now_ms: int, index: int, reply: StepReply) -> None:
        """Record when node `index` first replies with the new manifest's version."""
        if reply.manifest_version > 1:
            self._delays_ms.setdefault(index, max(now_ms - self._start_ms, 0))

    def get_counts(self) -> dict[str, int]:
        """Return the number of switched nodes and, if it was reached, the time to TARGET_FRACTION."""
        delays_ms = list(self._delays_ms.values())
        counts = {"switched_nodes": len(delays_ms)}
        if len(delays_ms) >= self._target_count:
            counts["switched_95_s"] = round(delays_ms[self._target_count - 1] / 1000)
        return counts
