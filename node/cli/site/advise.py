"""`roadword advise`: a site's problems, their likely causes, and recommended interventions."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from roadword.node.cli.options import FILE_TYPE, at_option, json_option
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import require_extra

if TYPE_CHECKING:
    from roadword.node.advisor.advice import Advice, Problem
    from roadword.node.advisor.history import Site

MAX_LISTED = 8
TITLES = {"congestion": "Congestion", "unusual": "Unusual traffic", "recurring": "Recurring jam"}


@click.command()
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@at_option
@click.option("--no-forecast", is_flag=True, help="List only current problems, which is faster.")
@json_option
def advise(directory: Path, at: str | None, no_forecast: bool, as_json: bool) -> None:
    """List a site's problems, their likely causes, and the interventions that helped in similar ones.

    \b
    Examples:
      roadword advise town
      roadword advise town --at 2024-03-13T08:15 --json
    """
    from roadword.node.advisor.history import Site

    with require_extra("roadside"):
        from roadword.node.advisor.advice import Advisor
        from roadword.node.advisor.advice.advisor import HORIZONS_S
        from roadword.node.advisor.forecast import Forecaster

    site = Site(directory)
    at_s = None if at is None else site.resolve_time_s(at)
    with show_progress("Matching the history"):
        advisor = Advisor(site, () if no_forecast else HORIZONS_S, Forecaster(site, keep=False))
        advice = advisor.advise(at_s)
    if as_json:
        click.echo(json.dumps(advice, indent=2))
        return
    lines = _format_summary(site, advice)
    if advice["status"] == "stale":
        lines.insert(1, "For advice as of that time, add --at last.")
    for problem in advice["problems"][:MAX_LISTED]:
        lines += ["", *_format_problem(site, advice, problem)]
    if len(advice["problems"]) > MAX_LISTED:
        lines += ["", f"And {len(advice['problems']) - MAX_LISTED} more problems; --json lists all."]
    problems = advice["problems"]
    if advice["status"] == "ok" and problems and not any(problem["recommendations"] for problem in problems):
        lines += ["", "Recommendations come from the log: record what is done with `roadword console`."]
    echo_lines(lines)


def echo_lines(lines: list[str]) -> None:
    """Print `lines` with control characters replaced, since names and causes are user input."""
    for line in lines:
        click.echo("".join(character if character.isprintable() else "?" for character in line))


def _format_summary(site: Site, advice: Advice) -> list[str]:
    lines = [advice["message"]] if advice["message"] else []
    if advice["as_of"]:
        states = Counter(sensor["state"] for sensor in advice["sensors"])
        counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
        lines.append(f"As of {advice['as_of']}. Sensors: {counts}")
    failed = [sensor for sensor in advice["sensors"] if sensor["state"] == "failed"]
    for reason in dict.fromkeys(sensor["reason"] for sensor in failed):
        names = [
            f"{street} ({s['variable']})" if (street := site.street_names.get(s["sensor"])) else s["variable"]
            for s in failed
            if s["reason"] == reason
        ]
        lines.append(f"Failed ({reason}): {format_names(names)}")
    return lines + (["No problems."] if advice["status"] == "ok" and not advice["problems"] else [])


def _format_readings(site: Site, advice: Advice, problem: Problem) -> list[str]:
    from roadword.node.advisor.advice.sensor_descriptions import format_reading

    names = set(problem["sensors"])
    rows = [
        f"{site.format_sensor(s['sensor'])}: {format_reading(s['variable'], s['value'], s['usual'])}"
        for s in advice["sensors"]
        if s["sensor"] in names
    ]
    return rows[:MAX_LISTED] + [f"and {len(rows) - MAX_LISTED} more"] * (len(rows) > MAX_LISTED)


def _format_problem(site: Site, advice: Advice, problem: Problem) -> list[str]:
    sensors = format_names(site.format_streets(problem["sensors"]))
    region = problem["region"]["name"]
    time_label = "forecast for" if problem["forecast"] else "since"
    basis = {
        "log": " (from the log)",
        "matches": f" ({problem['confidence']:.0%} of the matches' vote)",
        "calendar": " (from the calendar)",
        None: "",
    }
    lines = [
        f"{TITLES[problem['kind']]} {time_label} {problem['start']}  [{problem['id']}]",
        f"  {'Where':<11}{sensors}" + ("" if region in ("site", "unplaced") else f"; region: {region}"),
        f"  {'Cause':<11}{problem['cause']}{basis[problem['cause_from']]}",
    ]
    if problem["lost_vehicle_hours"]:
        lines.insert(2, f"  {'Lost':<11}{problem['lost_vehicle_hours']:,.1f} vehicle-hours so far")
    if problem["cause_from"] != "log":
        lines += [f"  {'':<11}not {entry['cause']}: {entry['reason']}" for entry in problem["ruled_out"]]
    matches = [
        f"{m['time']}  {m['similarity']:4.0%} alike  "
        + "; ".join(filter(None, (m["cause"], m["intervention"])))
        for m in problem["matches"]
    ]
    ranked = []
    for rank, entry in enumerate(problem["recommendations"], 1):
        saving = entry["saving"]
        direction = "less" if (saving or 0) > 0 else "more"
        effect = f", {abs(saving):.0%} {direction} than doing nothing" if saving else ""
        cases = f"{entry['cases']} case{'s' * (entry['cases'] > 1)}"
        cost = entry["expected_outcome"]
        ranked.append(f"{rank}. {entry['intervention']}: expected cost {cost:,g}{effect} ({cases})")
    lines[2:2] = _format_rows("Readings", _format_readings(site, advice, problem))
    return (
        lines
        + _format_rows("Matches", matches or ["none"])
        + _format_rows("Recommend", ranked or ["nothing"])
    )


def _format_rows(title: str, rows: list[str]) -> list[str]:
    return [f"  {'' if index else title:<11}{row}".rstrip() for index, row in enumerate(rows)]


def format_names(names: list[str]) -> str:
    """Join up to MAX_LISTED of `names`, and count the rest."""
    separator = "; " if any(" " in name for name in names) else ", "
    suffix = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return separator.join(names[:MAX_LISTED]) + suffix
