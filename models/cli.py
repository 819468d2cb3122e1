"""`roadword train`."""

import json
from pathlib import Path

import click

from roadword.node.cli.options import json_option, out_option
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import require_extra

KINDS = ("naive-bayes", "logistic", "svm", "neural", "tree", "boosting")


@click.command()
@click.argument("examples", nargs=-1, required=True, type=click.Path(path_type=Path))
@out_option("The model to write. Its model card is written to MODEL.md.", "MODEL.onnx")
@click.option(
    "--model",
    "kind",
    type=click.Choice(KINDS, case_sensitive=False),
    default="boosting",
    show_default=True,
    help="One of the paper's five classifiers, or gradient boosting.",
)
@click.option("--features", metavar="A,B", help="The feature columns to train on.  [default: all]")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="S",
    help="Seeds the folds and the fitting.  [default: 0]",
)
@json_option
def train(
    examples: tuple[Path, ...], output: Path, kind: str, features: str | None, seed: int, as_json: bool
) -> None:
    """Fit a ranker to recorded examples, and export it as ONNX.

    EXAMPLES are CSV files from simulations or nodes. The result shows how well the model ranks for
    held-out vehicles, and the importance of each feature.

    \b
    Examples:
      roadword simulate incidents --examples examples.csv
      roadword train examples.csv -o mine.onnx
      roadword train examples.csv -o small.onnx --model logistic --features age_s,distance_s
      roadword simulate incidents --policy roadword --policy roadword:mine.onnx
    """
    with require_extra("train"):
        from roadword.models.model_card import format_summary
        from roadword.models.training import train_model

    feature_names = None if features is None else features.lower().replace(",", " ").split()
    with show_progress(f"Training {kind}") as progress:
        summary = train_model(examples, output, kind, feature_names, seed, progress)
    click.echo(json.dumps(summary, indent=2) if as_json else "\n".join(format_summary(summary)))
    click.echo(f"Wrote {output} and {summary['card']}", err=as_json)
