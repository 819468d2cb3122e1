"""A channel between stationary nodes on a line, and the code examples of its manual page."""

import re
from pathlib import Path

import numpy as np

from roadword.harness.network.channel import Channel
from roadword.harness.scenario import load_scenario
from roadword.node.roads.sketch import sketch_map

STREET = sketch_map({1: (-1000, 0), 2: (1000, 0)}, two_way=[(1, 2)])


def create_channel(bit_rate_mbps=6, vehicles=10, **settings):
    scenario = load_scenario(
        "accident", vehicles=vehicles, channel=settings, node={"bit_rate_mbps": bit_rate_mbps}
    )
    return Channel(scenario, STREET, 1)


def create_positions(*east_m):
    return np.array([(east, 0.0) for east in east_m])


def write_examples(directory):
    """Write the Python examples of docs/channel.md to one file, and return its path."""
    page = (Path(__file__).parents[2] / "docs" / "channel.md").read_text("utf-8")
    (path := directory / "mine.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    return path
