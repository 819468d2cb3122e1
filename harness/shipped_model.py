"""Fits the estimator's parameters and trains the ranker: `python -m roadword.harness.shipped_model`.

Fleets drive in generated worlds and on measured traffic, under a heuristic ranker and the search's initial
parameters. The ranker is trained on the examples that they label, and the parameters are fitted to what their
nodes received. Neither depends on an earlier result of this command.
"""

import tempfile
from pathlib import Path

import click
from msgspec.structs import replace

from roadword.harness.experiments.experiment import open_examples, plan_experiment
from roadword.harness.fitting.search import INITIAL_VALUES, create_parameters, fit_parameters, format_values
from roadword.harness.fitting.traces import Trace, record_trace
from roadword.harness.fitting.worlds import generate_worlds
from roadword.harness.routing.router_factory import create_shared_router
from roadword.harness.scenario import MAX_VEHICLES, Scenario, load_scenario
from roadword.models.training import train_model
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS
from roadword.node.settings import NodeSettings
from roadword.node.traffic.label_functions import DEFAULT_GOAL

FEATURES = [
    "log_age_s",
    "log_delay_s",
    "log_free_flow_s",
    "log_news_s",
    "log_held_s",
    "log_airings",
    "highway",
    "wanted",
    "summary",
]
FIRST_SEED = 1001
RANKER = "roadword.harness.shipped_model:HeuristicRanker"
MAX_EXAMPLES_PER_RUN = 30_000  # so that a long run does not outweigh the others


class HeuristicRanker:
    """Prefers reports that recently caused a large correction, and those that a neighbour requested."""

    def score(self, candidates: Candidates) -> Column:
        staleness = 0.9 * candidates["log_held_s"] + 0.3 * candidates["log_airings"]
        scores: Column = candidates["log_news_s"] - staleness + 3 * candidates["wanted"] - 2
        return scores


def simulate_worlds(worlds: list[Scenario], examples: Path) -> list[Trace]:
    """Run each of `worlds`, and append its examples to the file `examples`."""
    settings, traces = NodeSettings(goal=DEFAULT_GOAL, traffic=create_parameters(INITIAL_VALUES)), []
    with show_progress("Simulating") as progress, open_examples(examples, settings) as writer:
        for seed, world in enumerate(worlds, FIRST_SEED):
            plan = plan_experiment(replace(world, node=settings, policies=("roadword",)), {})
            trace, result = record_trace(create_shared_router(plan.roads), plan.scenario, RANKER, seed)
            traces.append(trace)
            stride = sum(len(batch.labels) for batch in result.examples.values()) // MAX_EXAMPLES_PER_RUN + 1
            for index, (matrix, labels) in result.examples.items():
                writer.write(matrix[::stride], labels[::stride], seed * MAX_VEHICLES + index)
            progress(len(traces) / len(worlds))
    return traces


def rebuild_model(
    output_directory: Path, measured: list[Scenario], world_count: int, directory: Path
) -> None:
    """Write roadword.onnx, its card and roadword.toml. `directory` holds the intermediate files."""
    worlds, examples = generate_worlds(world_count, directory) + measured, directory / "training-worlds.csv"
    traces = simulate_worlds(worlds, examples)
    with show_progress("Fitting the estimator") as progress:
        values = fit_parameters(
            [group for group in (traces[:world_count], traces[world_count:]) if group], progress
        )
    train_model([examples], output_directory / "roadword.onnx", "neural", FEATURES, 0)
    (output_directory / "roadword.toml").write_text(format_values(values))


@click.command()
@click.argument("scenarios", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--worlds", type=click.IntRange(1, 1000), default=10, show_default=True, help="Generated worlds."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=SHIPPED_MODELS,
    help="The output directory.  [default: the shipped models]",
)
def main(scenarios: tuple[Path, ...], worlds: int, out: Path) -> None:
    """Fit the estimator and train the ranker, on generated worlds and on SCENARIOS with measured traffic."""
    try:
        with tempfile.TemporaryDirectory() as directory:
            rebuild_model(out, list(map(load_scenario, scenarios)), worlds, Path(directory))
    except RoadwordError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote roadword.onnx, roadword.md and roadword.toml to {out}")


if __name__ == "__main__":
    main()
