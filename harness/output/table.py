"""Prints results as terminal tables."""

from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from roadword.harness.output.comparison import Comparison
from roadword.harness.output.key_result import build_headline, describe_coverage
from roadword.harness.output.metric_formats import ARRIVAL_ERROR, PATH_DIFFERENCE, MetricFormat, format_count
from roadword.harness.results import METRICS, Experiment

_METRIC_COLUMN_WIDTH = 15.5  # characters, for a difference with its interval
_MIN_POLICY_WIDTH = 14


def print_table(experiment: Experiment, console: Console) -> None:
    """Print the means of `experiment`, the differences from its baseline, and its headline."""
    comparison = Comparison(experiment)
    days = experiment.runs[0].days
    metrics = [metric for metric in comparison.metrics if days or metric is not ARRIVAL_ERROR]
    if console.width < _MIN_POLICY_WIDTH + _METRIC_COLUMN_WIDTH * len(metrics) and len(metrics) > len(
        METRICS
    ):
        metrics = [metric for metric in metrics if metric is not PATH_DIFFERENCE]
    to_text = partial(render_plain_text, console)

    def format_policy(policy: str) -> Text:
        """Break a name that exceeds the column width after the protocol, instead of within a word."""
        protocol, colon, ranker = policy.partition(":")
        if ranker and len(policy) > console.width - _METRIC_COLUMN_WIDTH * len(metrics):
            return to_text(protocol + colon) + "\n" + to_text(f" {ranker}")
        return to_text(policy)

    def format_difference(policy: str, metric: MetricFormat) -> Text:
        difference = comparison.compute_difference(policy, metric.key)
        text = metric.format_change(difference)
        return to_text(f"{text}*", "bold") if difference.is_significant else to_text(f"{text} ")

    vehicles = format_count(experiment.runs[0].vehicles, "vehicle")
    seeds = format_count(len(comparison.seeds), "seed")
    period = f", {format_count(len(days), 'day')}" if days else ""
    if warmup_count := sum(day.is_warmup for day in days):
        period += f" ({warmup_count} of warm-up)"
    title = to_text(f"{experiment.name} on {experiment.map_name}: {vehicles}, {seeds}{period}", "bold")
    console.print(title, "", to_text("Means (lower is better)", "bold"), sep="\n")
    table = _create_metric_table(metrics)
    for policy in comparison.policies:
        means = (metric.format_number(comparison.compute_mean(policy, metric.key)) for metric in metrics)
        table.add_row(to_text(policy), *map(to_text, means))
    console.print(table)
    if days and (coverage := describe_coverage(comparison)):
        console.print(to_text(coverage))
    if not comparison.others:
        return

    suffix = ", with 95% intervals (* leaves out zero)" if len(comparison.seeds) > 1 else ""
    console.print("", to_text(f"Difference from {comparison.baseline}{suffix}", "bold"), sep="\n")
    table = _create_metric_table(metrics)
    for policy in comparison.others:
        table.add_row(format_policy(policy), *(format_difference(policy, metric) for metric in metrics))
    console.print(table)
    headline = build_headline(comparison)
    console.print("", to_text(headline.finding, "bold"), to_text(headline.evidence), sep="\n")


def render_plain_text(console: Console, text: str, style: str = "") -> Text:
    """Return untrusted `text` without markup, control codes or characters that `console` cannot encode."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if console.options.ascii_only:
        text = text.replace(" ± ", "+/-").replace("“", '"').replace("”", '"')
    printable = "".join(character if character.isprintable() else "?" for character in text)
    return Text(printable.encode(console.encoding, "replace").decode(console.encoding), style)


def create_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _create_metric_table(metrics: list[MetricFormat]) -> Table:
    table = create_table()
    table.add_column("Policy", overflow="fold")  # long names wrap, so that no number is truncated
    for metric in metrics:
        table.add_column(f"{metric.name}\n{metric.unit}", justify="right", no_wrap=True)
    return table
