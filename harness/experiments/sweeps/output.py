"""Writes a sweep's results as JSON, CSV, an HTML page and terminal tables."""

from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from roadword.harness.experiments.sweeps.curves import Curve, build_curves, compute_vehicles_per_km
from roadword.harness.experiments.sweeps.plots import lay_out_plots
from roadword.harness.experiments.sweeps.robustness import assess_robustness
from roadword.harness.experiments.sweeps.runner import SweepResult
from roadword.harness.output.comparison import FREE_FLOW
from roadword.harness.output.csv_export import build_run_rows
from roadword.harness.output.html import format_settings, get_map_credit, render_template
from roadword.harness.output.json_export import FORMAT, summarize_experiment
from roadword.harness.output.key_result import Headline
from roadword.harness.output.metric_formats import REGRET, TRIP
from roadword.harness.output.table import create_table, render_plain_text
from roadword.harness.output.writer import write_files

_UNLIMITED_WIDTH = 10_000  # characters; shrinking a table to the terminal's width would split its numbers


def summarize_sweep(sweep: SweepResult) -> dict[str, Any]:
    """Return the results.json document of `sweep`: an experiment summary and the axis values per point."""
    points = [
        {"values": values, "vehicles_per_km": compute_vehicles_per_km(experiment)}
        | summarize_experiment(experiment)
        for values, experiment in sweep.points
    ]
    robustness = assess_robustness(sweep)
    return {
        "format": FORMAT,
        "version": points[0]["version"],
        "name": sweep.name,
        "wall_s": sweep.wall_s,
        "axes": sweep.axes,
        "reused_runs": sweep.reused_count,
        **({"robustness": robustness.serialize()} if robustness else {}),
        "points": points,
    }


def build_sweep_rows(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one row per point, policy and seed of the summary `document`, with the axes as first columns."""
    return [
        point["values"] | row | point["values"] | {"vehicles_per_km": point["vehicles_per_km"]}
        for point in document["points"]
        for row in build_run_rows(point)
    ]


def write_sweep(sweep: SweepResult, output_directory: Path) -> Path:
    """Write the result files of `sweep` to `output_directory`, and return the path of the HTML page."""
    document = summarize_sweep(sweep)
    html = _render_page(sweep, document)
    return write_files(output_directory, document, html, build_sweep_rows(document), sweep.points)


def print_sweep(sweep: SweepResult, console: Console) -> None:
    """Print a table and a headline for each curve of `sweep`, and for its robustness if that applies."""
    for curve in build_curves(sweep):
        title = ", ".join(filter(None, (sweep.name, curve.fixed_values)))
        _print_section(console, title, _format_table(curve), curve.build_headline())
    if robustness := assess_robustness(sweep):
        _print_section(console, f"{sweep.name}, every cell", robustness.format_table(), robustness.headline)


def _print_section(console: Console, title: str, cells_by_row: list[list[str]], headline: Headline) -> None:
    to_text = partial(render_plain_text, console)
    console.print(to_text(title, "bold"))
    header, *rows = cells_by_row
    table = create_table()
    for name, *cells in zip(header, *rows, strict=True):  # headers wrap, and numbers do not
        width = min(max(map(len, [*cells, *name.split()])), 20)
        table.add_column(to_text(name), justify="right", overflow="fold", width=width)
    for row in rows:
        table.add_row(*map(to_text, row))
    table.width = console.measure(table, options=console.options.update_width(_UNLIMITED_WIDTH)).maximum
    console.print(table, crop=False)
    console.print(to_text(headline.finding, "bold"), to_text(headline.evidence), "", sep="\n")


def _format_table(curve: Curve) -> list[list[str]]:
    """Return the header row, followed by one row per point of `curve`."""
    points = curve.points
    columns = [[curve.title, *(point.label for point in points)]]
    if curve.axis != "vehicles":
        columns.append(["Vehicles", *(f"{point.vehicle_count:,}" for point in points)])
    columns.append(["Per km of road", *(f"{point.vehicles_per_km:.2g}" for point in points)])
    metric, baselines = curve.metric, () if curve.metric is REGRET else (FREE_FLOW,)
    for policy in dict.fromkeys((*baselines, curve.control, curve.treatment)):
        means = (point.comparison.compute_mean(policy, metric.key) for point in points)
        columns.append([f"{metric.name} of {policy}, s", *map(REGRET.format_number, means)])
    if curve.treatment != curve.control:
        columns.append(["Saved", *(point.format_reduction() for point in points)])
        columns.append(
            [f"Change in {metric.name.lower()}, s", *(REGRET.format_change(point.regret) for point in points)]
        )
    if curve.treatment != curve.control and metric is REGRET:
        columns.append(["Change per trip, s", *(TRIP.format_change(point.trip) for point in points)])
    return [list(row) for row in zip(*columns, strict=True)]


def _render_page(sweep: SweepResult, document: dict[str, Any]) -> str:
    curves, points = build_curves(sweep), document["points"]
    rows = [format_settings(point["scenario"]) for point in points]
    keys = dict.fromkeys(key for row in rows for key in row)
    map_names = list(dict.fromkeys(point["map"]["name"] for point in points))
    return render_template(
        "sweep.html",
        summary=points[0],
        map_names=map_names,
        robustness=assess_robustness(sweep),
        point_count=len(points),
        sections=[
            (curve, curve.build_headline(), lay_out_plots(curve), _format_table(curve)) for curve in curves
        ],
        settings={key: " | ".join(dict.fromkeys(row.get(key, "default") for row in rows)) for key in keys},
        credit=get_map_credit(map_names),
    )
