"""The interface of a channel model."""

from abc import ABC, abstractmethod
from collections import Counter

import numpy as np

from roadword.harness.scenario import Scenario
from roadword.node.roads.network import Floats, RoadMap


class ChannelModel(ABC):
    """Determines which nodes receive each frame. One instance serves one day of one run.

    `rng` must be its only source of randomness. A model adds to `busy_us` the time for which nodes sense the
    channel as busy, summed over the nodes. Its `counts` are added to the run's results.
    """

    def __init__(self, scenario: Scenario, roads: RoadMap, rng: np.random.Generator) -> None:
        self.scenario, self.settings, self.roads, self.rng = scenario, scenario.channel, roads, rng
        self.max_distance_m = 2 * scenario.node.range_m  # up to which delivery is measured
        self.busy_us = 0.0
        self.counts: Counter[str] = Counter()
        self.initialize_state()

    def initialize_state(self) -> None:  # noqa: B027
        """Create the model's own attributes."""

    @abstractmethod
    def deliver_frames(
        self, now_ms: int, senders: list[int], sizes: list[int], positions_m: Floats
    ) -> list[list[int]]:
        """Return the node indexes that receive each frame of the step that starts at `now_ms`.

        `sizes` are UDP payloads in bytes. `positions_m` has an (east, north) row for each node.
        """

    def get_background_busy_ratio(self, positions_m: Floats) -> float:
        """Return the mean busy ratio at `positions_m` that is due to transmitters other than the nodes."""
        return 0.0
