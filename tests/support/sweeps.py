"""A small sweep file, with its map and ranker."""

from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map

SWEEP = """
base = "accident"
map = "town.map"
vehicles = [3, 5]
minutes = 1
seeds = 2
policies = ["none", "paper:mine.py:Newest"]
"""
RANKER = "class Newest:\n    def score(self, candidates):\n        return -candidates['age_s']\n"


def write_sweep_file(directory):
    save_map(generate_city(blocks=6), directory / "town.map")
    (directory / "mine.py").write_text(RANKER)
    (directory / "fleet.toml").write_text(SWEEP)
    return directory / "fleet.toml"
