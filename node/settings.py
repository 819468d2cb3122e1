"""The `[node]` table of a scenario or a device configuration."""

from typing import Any

from msgspec import field

from roadword.node.gossip.settings import GossipSettings
from roadword.node.traffic.parameters import TrafficParameters


class NodeSettings(GossipSettings, frozen=True):
    traffic: TrafficParameters = TrafficParameters()
    applications: dict[str, dict[str, Any]] = field(default_factory=dict)  # parameters, by name or class
