"""`roadword history`: import, describe, export, delete and repair a site's sensor history."""

import gc
import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.node.cli.options import FILE_TYPE, json_option, out_option
from roadword.node.cli.progress import show_progress

if TYPE_CHECKING:
    from roadword.node.advisor.importing.sources import FileReport

MAX_LISTED, MAX_LISTED_COLUMNS = 20, 6
GC_THRESHOLD = 200_000  # allocations between collections


@click.group()
def history() -> None:
    """Import, describe, export, delete and repair a site's sensor history.

    A SITE is a directory, which the first import creates.

    \b
    Examples:
      roadword history import counts.csv --into town
      roadword history info town
      roadword history export town -o town.csv
    """


@history.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, type=FILE_TYPE)
@click.option("--into", "directory", type=FILE_TYPE, metavar="SITE", required=True, help="Site directory.")
@click.option("--dry-run", is_flag=True, help="Show the schema and sample rows, and change nothing.")
@click.option("--schema", type=FILE_TYPE, metavar="FILE", help="A TOML file that states columns; remembered.")
@click.option("--timezone", metavar="ZONE", help="Time zone of the files' local times, and of a new site.")
@click.option("--site-timezone", metavar="ZONE", help="A new site's time zone, if the files have another.")
@click.option("--step", metavar="DURATION", help="A new site's step, such as 5m.  [default: inferred]")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Field order of dates.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in 1,234 or 1.234.")
@click.option("--encoding", metavar="NAME", help="Text encoding.  [default: UTF-8]")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@click.option(
    "--kind",
    type=click.Choice(["readings", "positions", "adjacency", "events"]),
    help="The type of the files.  [default: inferred from their columns]",
)
@click.option("--time-column", metavar="COLUMN", help="The column of times.")
@click.option(
    "--sensor-column", metavar="COLUMN", multiple=True, help="A column that names each row's sensor."
)
@click.option("--sensor", metavar="NAME", help="The sensor that the files come from.")
@click.option("--name", metavar="NAME", help="The variable's name, for a file with one series.")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="Exclude a column, by heading or number.")
@click.option("--categorical", metavar="COLUMN", multiple=True, help="Read a column's numbers as labels.")
@click.option(
    "--quantity",
    metavar="[COLUMN=]KIND",
    multiple=True,
    help="The quantity, where names do not imply it: speed, count, journey_time, queue or occupancy.",
)
@click.option("--missing", metavar="VALUE", multiple=True, help="A missing-value marker; 'none' keeps -1.")
@click.option("--duplicates", type=click.Choice(["last"]), help="Of rows that disagree, use the last.")
@click.option("--allow-gap", is_flag=True, help="Accept times far from the rest of the history.")
@click.option("--cause", default="", metavar="TEXT", help="The default cause of events.")
@click.option("--retire", metavar="NAME", multiple=True, help="Retire a sensor or variable; keep its data.")
@click.option(
    "--limit-mb",
    type=click.FloatRange(0.001, 1e7),
    metavar="MB",
    help="The size above which the oldest steps are evicted.  [default: 2048]",
)
@json_option
def run_import(
    files: tuple[Path, ...], directory: Path, step: str | None, as_json: bool, **options: Any
) -> None:
    """Add readings, positions, adjacency or events to a site.

    FILE is CSV (also .gz), Parquet or .xlsx, long or wide. A failed import changes nothing, and a repeated
    one adds nothing.

    \b
    Examples:
      roadword history import counts.csv --into town --timezone Europe/London
      roadword history import counts.csv --into town --schema counts.toml --dry-run
      roadword history import detectors.csv --into town --quantity speed
      roadword history import positions.csv events.csv --into town
      roadword history import --into town --retire loop7
    """
    if not (files or options["retire"] or options["limit_mb"]):
        raise click.UsageError("Specify at least one FILE, --retire or --limit-mb.")
    _reduce_load_time(click.get_current_context())
    from roadword.node.advisor.history import parse_duration_s
    from roadword.node.advisor.importing.importer import import_files
    from roadword.node.advisor.importing.options import ImportOptions

    step_s = parse_duration_s(step) if step else None
    with show_progress("Importing") as progress:
        summary = import_files(files, directory, ImportOptions(step_s=step_s, **options), progress)
    for report in summary.files if not as_json else ():
        for line in _format_report(report, options["dry_run"]):
            click.echo("".join(character if character.isprintable() else "?" for character in line))
    for note in summary.notes[:MAX_LISTED]:
        click.echo(f"Note: {note}", err=True)
    if len(summary.notes) > MAX_LISTED:
        click.echo(f"and {len(summary.notes) - MAX_LISTED:,} more notes; --json lists all", err=True)
    if as_json:
        click.echo(json.dumps(asdict(summary), indent=2))
    elif summary.changed or options["dry_run"]:
        action = "Would update" if options["dry_run"] else "Updated"
        click.echo(
            f"{action} {directory}. Values added: {summary.added:,}, corrected: {summary.corrected:,}. "
            f"New variables: {summary.new_variables:,}, events: {summary.new_events:,}."
        )
    else:
        click.echo(f"Nothing new for {directory}.")


class _PandasBlocker:
    """An import hook. Arrow loads pandas if it is installed, only to test whether a value is a Series."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _reduce_load_time(context: click.Context) -> None:
    """Speed up the loading of modules, which dominates a small import, until `context` closes."""
    context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(GC_THRESHOLD)
    sys.meta_path.insert(0, _PandasBlocker)
    context.call_on_close(partial(sys.meta_path.remove, _PandasBlocker))


def _format_report(report: FileReport, has_sample: bool) -> list[str]:
    def format_names(names: list[str]) -> str:
        if len(names) <= MAX_LISTED_COLUMNS:
            return ", ".join(names)
        return f"{', '.join(names[:3])}, ..., {names[-1]} ({len(names):,} columns)"

    skipped = ", ".join(f"{count:,} {reason}" for reason, count in report.rows_skipped.items())
    rows = [(role, format_names(names)) for role, names in report.columns.items()]
    rows += [("ignored", f"{format_names(names)}: {reason}") for reason, names in report.ignored.items()]
    counts = f"{report.rows_read:,} read, {report.rows_stored:,} stored"
    rows.append(("rows", f"{counts}; skipped: {skipped}" if skipped else counts))
    rows += [("" if index else "sample", text) for index, text in enumerate(report.sample) if has_sample]
    title = f"{report.path}: {report.kind}" + ", with the site's remembered schema" * report.is_remembered
    return [title, *(f"  {name:<14}{text}" for name, text in rows)]


@history.command("delete")
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@click.option(
    "--variable",
    "patterns",
    metavar="NAME",
    multiple=True,
    help="A variable, a sensor, or a pattern like 'A1*'.",
)
@click.option("--from", "since", metavar="TIME", help="The first time to delete, in the site's time zone.")
@click.option("--until", metavar="TIME", help="The last time to delete.")
@click.option("--events", is_flag=True, help="Delete the events that start in the period, and no readings.")
@click.option("--dry-run", is_flag=True, help="Count what would be deleted, and change nothing.")
@json_option
def delete_history(
    directory: Path,
    patterns: tuple[str, ...],
    since: str | None,
    until: str | None,
    events: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete a period, variables, or a period of some variables. This is permanent.

    \b
    Examples:
      roadword history delete town --from 2042-01-01 --dry-run
      roadword history delete town --variable 'V[0-9]*' --variable loop7
      roadword history delete town --variable A1:speed --from 2024-03-13 --until 2024-03-13T23:59
    """
    if not (patterns or since or until) or (patterns and events):
        raise click.UsageError("Specify --from, --until or --variable; --events takes only a period.")
    from roadword.node.advisor.history import Site
    from roadword.node.advisor.history.deletion import delete_events, delete_readings

    grid = Site(directory).grid
    from_s, until_s = (grid.parse_query_time_s(text) if text else None for text in (since, until))
    if from_s is not None and until_s is not None and from_s > until_s:
        raise click.UsageError(f"--from {since} is after --until {until}.")
    if events:
        summary = delete_events(directory, from_s, until_s, dry_run)
    else:
        summary = delete_readings(directory, patterns, from_s, until_s, dry_run)
    counts = ", ".join(f"{name}: {count:,}" for name, count in asdict(summary).items())
    text = f"{'Would delete' if dry_run else 'Deleted'} from {directory}. {counts.capitalize()}."
    click.echo(json.dumps(asdict(summary), indent=2) if as_json else text)


@history.command("export")
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@out_option("The CSV file to write.")
def export_history(directory: Path, output: Path) -> None:
    """Write the history as CSV: a time column, then a column per variable.

    \b
    Examples:
      roadword history export town -o town.csv
    """
    from roadword.node.advisor.history import Site
    from roadword.node.advisor.history.export import export_csv

    site = Site(directory)
    with show_progress("Exporting") as progress:
        export_csv(site, output, progress)
    click.echo(f"Wrote {site.grid.steps:,} steps to {output}.", err=True)


@history.command("info")
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@json_option
def describe_history(directory: Path, as_json: bool) -> None:
    """Describe a site: its period, sensors, events and variables.

    \b
    Examples:
      roadword history info town
      roadword history info town --json
    """
    from roadword.node.advisor.history import Site
    from roadword.node.advisor.history.export import summarize_site
    from roadword.node.advisor.history.time_grid import format_duration

    summary = summarize_site(Site(directory))
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    variables, steps = summary["variables"], summary["steps"]
    rows = {
        "period": "{start} to {end} ({timezone})".format_map(summary) if steps else "no readings yet",
        "steps": f"{steps:,} of {format_duration(summary['step_s'])}",
        "sensors": (
            "{sensors:,}; {positions:,} positions, {street_names:,} street names, "
            "{adjacent_pairs:,} adjacent pairs"
        ).format_map(summary),
        "events": f"{summary['events']:,}",
        "size": "{size_mb:,.1f} MB of at most {limit_mb:g}".format_map(summary),
    }
    if summary["evictions"]:
        rows["evicted"] = f"{summary['evicted_steps']:,} steps in all; last {summary['evictions'][-1]}"
    rows["variables"] = f"{len(variables):,}"
    click.echo(directory)
    for name, value in rows.items():
        click.echo(f"  {name:<11}{value}")
    for variable in variables[:MAX_LISTED]:
        kind = variable["quantity"] if variable["labels"] is None else f"{len(variable['labels'])} labels"
        name = variable["name"] if variable["name"].isprintable() else repr(variable["name"])
        retired = " (retired)" if variable["retired"] else ""
        click.echo(f"    {variable['readings'] / max(1, steps):>4.0%} filled  {kind:<13} {name}{retired}")
    if len(variables) > MAX_LISTED:
        click.echo(f"    and {len(variables) - MAX_LISTED:,} more; --json lists all")


@history.command("repair")
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@json_option
def repair_history(directory: Path, as_json: bool) -> None:
    """Recover what is intact in a damaged site.

    Damaged steps become missing, and a lost site.json is restored from its copy. The original files are
    kept in SITE/damaged-N.

    \b
    Examples:
      roadword history repair town
    """
    from roadword.node.advisor.history.repair import repair_site

    result = repair_site(directory)
    if as_json:
        click.echo(json.dumps(asdict(result), indent=2))
    elif result.originals_directory is None:
        click.echo(f"{directory} is intact.")
    else:
        restored = " Restored site.json." if result.manifest_restored else ""
        click.echo(
            f"Repaired {directory}.{restored} Damaged steps, now missing: {result.cleared_steps:,}. "
            f"The original files are in {result.originals_directory}."
        )
