"""Packs reports into frames, under a rotating pseudonym and within the airtime budget."""

from roadword.node.gossip.congestion_control import AirtimeBudget
from roadword.node.gossip.frames import SENDER_FEATURE_BYTES, Frame
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.gossip.reports import REPORT_STRUCT, Report
from roadword.node.gossip.settings import GossipSettings


class FrameBuilder:
    def __init__(self, settings: GossipSettings, map_tag: int, seed: bytes, mono_ms: int) -> None:
        self.pseudonyms = (-1, -1)  # the current one, and the previous one whose echoes may still arrive
        self.map_tag = map_tag
        self._budget = AirtimeBudget(settings, mono_ms)
        self._lifetime_s = settings.peer.min_pseudonym_lifetime_s, settings.peer.max_pseudonym_lifetime_s
        self._random = RandomStream(seed, "pseudonyms")
        self._rotation_ms = mono_ms
        self._counter = 0

    def advance_clock(self, mono_ms: int, neighbour_count: int) -> None:
        """Refill the airtime budget up to `mono_ms`, and change the pseudonym if it has expired."""
        self._budget.refill(mono_ms, neighbour_count)
        if mono_ms >= self._rotation_ms:
            self.pseudonyms = (self._random.draw_bits() >> 32, self.pseudonyms[0])
            self._rotation_ms = mono_ms + round(1000 * self._random.draw_uniform(*self._lifetime_s))
            self._counter = 0

    def build_frames(
        self,
        reports: list[Report],
        sender_features: bytes,
        flood: bool,
        digest: bytes,
        utc_s: int,
        location: tuple[int, int],
    ) -> list[Frame]:
        """Return frames for the longest prefix of `reports` that the budget covers.

        `location` is the segment id and the speed to disclose. On a slow radio, `digest` is dropped first.
        """
        frames = []
        report_bytes = REPORT_STRUCT.size + SENDER_FEATURE_BYTES * bool(sender_features)
        while reports or digest:
            available_bytes = self._budget.get_available_bytes()
            if len(digest) + report_bytes * bool(reports) > available_bytes:
                digest = b""
            report_count = max(min((available_bytes - len(digest)) // report_bytes, len(reports)), 0)
            if not (report_count or digest):
                break
            self._budget.consume(report_count * report_bytes + len(digest))
            header = (utc_s, self.pseudonyms[0], self._counter, flood, *location)
            map_tag, feature_end = 0 if self._counter else self.map_tag, report_count * SENDER_FEATURE_BYTES
            frames.append(
                Frame(*header, reports[:report_count], digest, map_tag, sender_features[:feature_end])
            )
            self._counter += 1
            reports, sender_features, digest = reports[report_count:], sender_features[feature_end:], b""
        return frames
