"""Options, argument parsing and output shared by the forecasting commands."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.node.cli.options import FILE_TYPE, json_option
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.advisor.forecast import Forecast, Outlook
    from roadword.node.advisor.forecast.backtest import ErrorSummary
    from roadword.node.advisor.forecast.csv_export import ExportSummary
    from roadword.node.advisor.history import Site, TimeGrid


site_argument = click.argument("directory", metavar="SITE", type=FILE_TYPE)
horizon_option = click.option(
    "--horizon",
    "horizons",
    metavar="DURATION",
    multiple=True,
    help="How far ahead, up to 7d; repeat for more."
    "  [default: 15m, 30m and 1h, or on a coarser grid 1 to 3 steps]",
)
variable_option = click.option(
    "--variable",
    "patterns",
    metavar="NAME",
    multiple=True,
    help="A variable, a sensor, a quantity like speed, or a pattern like 'A*'; repeat for more."
    "  [default: all traffic variables]",
)
jobs_option = click.option(
    "--jobs", type=click.IntRange(1, 256), metavar="N", help="Threads.  [default: one for each CPU, up to 8]"
)


def common_options[F: Callable[..., Any]](command: F) -> F:
    """Add --variable, --jobs and --json to `command`."""
    return variable_option(jobs_option(json_option(command)))


def open_site(directory: Path) -> Site:
    """Open the site in `directory`. Raise RoadwordError if it has no readings."""
    from roadword.node.advisor.history import Site

    site = Site(directory)
    if not site.grid.steps:
        raise RoadwordError(f"{directory} has no readings yet; add some with 'roadword history import'")
    return site


def match_variables(site: Site, patterns: tuple[str, ...]) -> list[str] | None:
    """Return the variables that match `patterns` by name, sensor, glob or quantity; None without patterns."""
    from fnmatch import fnmatchcase

    names = []
    numeric = [v for v in site.variables if not (v.categorical or v.retired)]
    for pattern in patterns:
        matched = [v.name for v in site.variables if v.name == pattern] or [
            v.name for v in numeric if v.sensor == pattern or fnmatchcase(v.name.lower(), pattern.lower())
        ]
        matched = matched or [v.name for v in numeric if v.quantity == pattern.lower()]
        if not matched:
            raise RoadwordError(f"no variable or sensor matches {pattern!r}; see 'roadword history info'")
        names += matched
    return names or None


def parse_time_s(grid: TimeGrid, text: str | None) -> int | None:
    """Return the Unix time that `text` denotes on `grid`, or None if `text` is None."""
    return None if text is None else grid.parse_query_time_s(text)


def parse_horizons_s(grid: TimeGrid, texts: tuple[str, ...]) -> list[int] | None:
    """Parse the comma-separated durations in `texts` to seconds, with a note if `grid` rounds any."""
    from roadword.node.advisor.history.time_grid import format_duration, parse_duration_s

    horizons_s = [parse_duration_s(part) for text in texts for part in text.split(",")]
    if any(horizon_s % grid.step_s for horizon_s in horizons_s):
        step = format_duration(grid.step_s)
        click.echo(f"Note: horizons are rounded up to whole steps of {step}", err=True)
    return horizons_s or None


def print_forecasts(outlook: Outlook, site: Site, as_json: bool) -> None:
    """Print `outlook` as a table, or as JSON if `as_json`, with the times and street names of `site`."""
    grid = site.grid

    @cache
    def format_time(time_s: int | None) -> str | None:
        return None if time_s is None else grid.format(time_s)

    if as_json:
        times = {"at": format_time(outlook.at_s), "as_of": format_time(outlook.as_of_s)}
        forecasts = [_to_json(forecast, format_time) for forecast in outlook]
        click.echo(json.dumps(times | {"coverage": outlook.coverage, "forecasts": forecasts}))
        return
    click.echo(
        f"At {format_time(outlook.at_s)}, from data as of {format_time(outlook.as_of_s) or 'never'}."
        f" Intervals are meant to hold {outlook.coverage:.0%} of outcomes."
    )
    rows: list[tuple[str, ...]] = [
        ("street", "variable", "reading", "time", "ahead", "value", "interval", "usual", "matches", "closest")
    ]
    for forecast in outlook:
        street = site.street_names.get(site.variables[site.column(forecast.variable)].sensor, "-")
        rows.append(
            (street, forecast.variable, _format_reading(forecast, site), *_format_row(forecast, grid))
        )
    echo_table(rows if site.street_names else [row[1:] for row in rows])


def echo_table(rows: list[tuple[str, ...]]) -> None:
    """Print `rows` in left-aligned columns, escaping unprintable cells."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells))


def print_summary(
    summary: ExportSummary,
    row_name: str,
    output: Path,
    as_json: bool,
    errors: list[ErrorSummary] | None = None,
) -> None:
    """Print the `summary` of an export to `output`. `row_name` is the plural noun for its rows."""
    if as_json:
        scores = {} if errors is None else {"errors": [error._asdict() for error in errors]}
        click.echo(json.dumps(summary._asdict() | {"output": str(output)} | scores))
        return
    skipped = f" Left out for stale or too little data: {summary.left_out:,}." if summary.left_out else ""
    click.echo(f"Wrote {summary.rows:,} {row_name} to {output}.{skipped}")
    if errors:
        header = ("quantity", "ahead", "forecasts", "mean error", "persistence", "in interval")
        echo_table([header, *map(_format_errors, errors)])


def _format_errors(errors: ErrorSummary) -> tuple[str, ...]:
    from roadword.node.advisor.history.time_grid import format_duration

    return (
        errors.quantity + ", congested" * errors.congested,
        format_duration(round(errors.horizon_min * 60)),
        f"{errors.forecast_count:,}",
        _format_number(errors.error),
        _format_number(errors.persistence_error),
        f"{errors.coverage:.0%}",
    )


def _format_number(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 100 else f"{round(number, 4) + 0.0:.3g}"


def _round_value(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.7g}")


def _to_json(forecast: Forecast, format_time: Any) -> dict[str, Any]:
    return {
        "variable": forecast.variable,
        "horizon_min": forecast.horizon_s / 60,
        "time": format_time(forecast.time_s),
        "as_of": format_time(forecast.as_of_s),
        **{name: _round_value(getattr(forecast, name)) for name in ("value", "low", "high", "usual")},
        "match_count": forecast.match_count,
        "matches": [format_time(time_s) for time_s in forecast.matches_s],
        "reason": forecast.reason,
    }


def _format_reading(forecast: Forecast, site: Site) -> str:
    """Return the latest reading that `forecast` is based on, or a dash."""
    if forecast.as_of_s is None:
        return "-"
    column = site.column(forecast.variable)
    step = site.find_last_reading([column], site.grid.step_at(forecast.as_of_s))
    return _format_number(float(site.values()[step, column])) if step >= 0 else "-"


def _format_row(forecast: Forecast, grid: TimeGrid) -> tuple[str, ...]:
    from roadword.node.advisor.history.time_grid import format_duration

    def format_minute(time_s: int) -> str:
        return grid.format(time_s)[:16].replace("T", " ")

    target = format_minute(forecast.time_s)
    horizon = format_duration(forecast.horizon_s) if forecast.horizon_s else "now"
    if forecast.reason:
        last = f"last read {format_minute(forecast.as_of_s)}" if forecast.as_of_s else "no reading yet"
        return target, horizon, "-", "-", "-", "-", f"{forecast.reason}; {last}"
    value, low, high, baseline = (
        _format_number(number)
        for number in (forecast.value or 0, forecast.low or 0, forecast.high or 0, forecast.usual or 0)
    )
    closest = format_minute(forecast.matches_s[0])
    return target, horizon, value, f"{low} to {high}", baseline, str(forecast.match_count), closest
