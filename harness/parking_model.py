"""Rebuilds the shipped `parking` ranker: `python -m roadword.harness.parking_model`.

Fleets on generated cities label the reports that they receive, under a heuristic ranker. No result is
reported on these maps or seeds.
"""

import tempfile
from pathlib import Path

import numpy as np

from roadword.harness.experiments.experiment import run_experiment, save_examples
from roadword.harness.scenario import load_scenario
from roadword.models.training import train_model
from roadword.node.cli.progress import show_progress
from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map
from roadword.node.traffic.label_functions import DEFAULT_GOAL

FEATURES = [
    "parking.report",
    "parking.available",
    "log_age_s",
    "log_news_s",
    "log_held_s",
    "log_quiet_s",
    "log_airings",
    "log_free_flow_s",
]
FIRST_SEED = 1001
WORLDS = (  # the city's seed and blocks per side, vehicles, occupancy, mean stay in minutes
    (21, 14, 45, 0.97, 120),
    (22, 20, 50, 0.985, 360),
)


class HeuristicRanker:
    """Prefers recent reports of free spaces that were rarely transmitted."""

    def score(self, candidates: Candidates) -> Column:
        scores = 2 * candidates["parking.available"] - candidates["age_s"] / 120 - candidates["log_airings"]
        return np.where(candidates["parking.report"], scores, -5.0)


def rebuild_model(output: Path, work_directory: Path) -> None:
    """Write the model to `output`, and its examples and maps to `work_directory`."""
    ranker = "roadword.harness.parking_model:HeuristicRanker"
    examples, map_path = work_directory / "generated-parking.csv", work_directory / "city.map"
    for seed, (city_seed, blocks, vehicles, occupancy, stay_minutes) in enumerate(WORLDS, FIRST_SEED):
        save_map(generate_city(city_seed, blocks), map_path)
        scenario = load_scenario(
            "parking",
            map=str(map_path),
            vehicles=vehicles,
            minutes=8,
            policies=[f"roadword:{ranker}"],
            seeds=1,
            first_seed=seed,
            parking={"occupancy": occupancy, "stay_minutes": stay_minutes},
            node={"goal": DEFAULT_GOAL, "applications": {"parking": {}}},
        )
        with show_progress(f"Simulating parking on seed {seed}") as progress:
            save_examples(run_experiment(scenario, progress=progress), examples)
    train_model([examples], output, "neural", FEATURES, 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        rebuild_model(SHIPPED_MODELS / "parking.onnx", Path(directory))
