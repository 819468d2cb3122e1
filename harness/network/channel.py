"""The radio channel: a channel model, followed by random loss and OCB's first-frame rule."""

from collections import Counter
from typing import Any

import numpy as np

from roadword.harness.network.channel_model import ChannelModel
from roadword.harness.network.disc import DiscModel
from roadword.harness.network.fading import FadingModel, LoadedDiscModel
from roadword.harness.network.ocb import StationTables
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.frames import LINK_BYTES
from roadword.node.plugins.plugin_import import guard_class, load_object
from roadword.node.roads.network import Floats, RoadMap


def load_model_class(scenario: Scenario) -> type[ChannelModel]:
    """Return the class that `channel.model` names."""
    match (spec := scenario.channel.model).strip().lower():
        case "disc":
            return LoadedDiscModel if scenario.channel.background.vehicles_per_km else DiscModel
        case "fading":
            return FadingModel
        case "urban":
            from roadword.harness.network.urban import UrbanModel  # imports osmium

            return UrbanModel
    description = f"channel.model {spec}"
    user_class, file = load_object(description, spec, None)
    return guard_class(user_class, ChannelModel, description, file)  # type: ignore[type-abstract]


class Channel:
    """`air_bytes` is the total of all datagrams sent, with their headers."""

    def __init__(self, scenario: Scenario, roads: RoadMap, seed: int) -> None:
        self._settings = scenario.channel
        self._rng = create_generator(seed, "channel")
        self.model = load_model_class(scenario)(scenario, roads, self._rng)
        self.counts: Counter[str] = self.model.counts
        self.counts.update(frames_sent=0, frames_delivered=0, frames_lost=0, frames_collided=0)
        self.air_bytes = 0
        self._stations = StationTables() if self._settings.ocb else None

    def deliver_frames(
        self, now_ms: int, senders: list[int], sizes: list[int], positions_m: Floats
    ) -> list[list[int]]:
        """Return the receivers of each frame of the step at `now_ms`, from its sender and size in bytes."""
        primer_senders = list(dict.fromkeys(senders)) if self._stations and self._settings.primer else []
        primer_count = len(primer_senders)
        senders, sizes = primer_senders + senders, [0] * primer_count + sizes
        self.air_bytes += sum(sizes) + LINK_BYTES * len(sizes)
        receivers = self.model.deliver_frames(now_ms, senders, sizes, positions_m)
        if ":" in self._settings.model:
            receivers = self._validate_receivers(receivers, senders, len(positions_m))
        if self._settings.loss:
            is_received = self._rng.random(sum(map(len, receivers))) >= self._settings.loss
            self.counts["frames_lost"] += len(is_received) - int(is_received.sum())
            flags = iter(is_received.tolist())
            receivers = [[node for node in nodes if next(flags)] for nodes in receivers]
        if self._stations:
            decoded_count = sum(map(len, receivers[primer_count:]))
            receivers = [
                self._stations.filter_receivers(now_ms, sender, nodes)
                for sender, nodes in zip(senders, receivers, strict=True)
            ][primer_count:]
            self.counts["primers_sent"] += primer_count
            self.counts["frames_unknown_sender"] += decoded_count - sum(map(len, receivers))
        self.counts["frames_sent"] += len(receivers)
        self.counts["frames_delivered"] += sum(map(len, receivers))
        return receivers

    def _validate_receivers(self, result: Any, senders: list[int], node_count: int) -> list[list[int]]:
        """Convert the `result` of a user's model to sorted lists without the sender, or raise."""
        try:
            arrays = [np.asarray(list(nodes)) for nodes, _ in zip(result, senders, strict=True)]
            is_valid = all(
                nodes.ndim == 1 and nodes.dtype.kind in "iu" and 0 <= nodes.min() <= nodes.max() < node_count
                for nodes in arrays
                if nodes.size
            )
        except TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise RoadwordError(
                f"channel.model {self._settings.model}: deliver_frames must return {len(senders)} lists of "
                f"node indexes from 0 to {node_count - 1}, got {' '.join(repr(result).split()):.60}"
            )
        return [sorted({*nodes.tolist()} - {sender}) for nodes, sender in zip(arrays, senders, strict=True)]
