"""Outputs the reproduction as JSON, as a self-contained HTML page, and to the terminal."""

import re
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from roadword.harness.output.html import get_map_credit, render_template
from roadword.harness.output.json_export import FORMAT, summarize_experiment
from roadword.harness.output.table import create_table, render_plain_text
from roadword.harness.output.writer import write_files
from roadword.harness.reproduce import claim_checks
from roadword.harness.reproduce.claim_checks import (
    NOT_REPRODUCED,
    REPRODUCED,
    UNCLEAR,
    ClaimCheck,
    check_claims,
)
from roadword.harness.reproduce.experiment import VEHICLE_COUNTS, Reproduction
from roadword.harness.reproduce.tables import build_tables

VERDICT_RULE = (
    f"An accuracy reproduces when ours is within {100 * claim_checks.ACCURACY_MARGIN:.0f} points; a count or "
    "coefficient, when the paper's lies between the 5th and 95th percentiles of our draws, and those agree "
    "in sign; a win, when its 95% interval excludes zero. A range from fewer than "
    f"{claim_checks.MIN_DRAWS_TO_REFUTE} draws refutes nothing. Our copy of the paper lacks its "
    "dissemination figures."
)


def build_document(reproduction: Reproduction) -> dict[str, Any]:
    """Return `reproduction` as the content of results.json."""
    regions = zip(reproduction.region_maps, VEHICLE_COUNTS, reproduction.mean_trips_s, strict=True)
    return {
        "format": FORMAT,
        "version": version("roadword"),
        "seed": reproduction.seed,
        "epochs": reproduction.epochs,
        "draws": reproduction.draws,
        "regions": [
            {
                "name": region_map.name,
                "sha256": region_map.roads.digest,
                "usable_segments": len(region_map.roads.largest_component),
                "vehicles": vehicles,
                "mean_trip_s": trip_s,
            }
            for region_map, vehicles, trip_s in regions
        ],
        "findings": list(map(asdict, check_claims(reproduction))),
        "learning": asdict(reproduction.learning),
        "dissemination": summarize_experiment(reproduction.experiment) if reproduction.experiment else None,
    }


def write_report(reproduction: Reproduction, output_directory: Path) -> Path:
    """Write the JSON and HTML reports of `reproduction` to `output_directory`; return the HTML path."""
    return write_files(output_directory, build_document(reproduction), _render_html(reproduction), [])


def print_report(reproduction: Reproduction, console: Console) -> None:
    """Print the tables and verdicts of `reproduction` to `console`."""
    render_text = partial(render_plain_text, console)

    def format_cell(content: str) -> Text:
        """Return `content` with a line break before any parenthesized range."""
        return Text("\n").join(map(render_text, re.split(r" (?=\()", content)))

    def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
        table = create_table()
        is_wide = sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)) > console.width
        for name in header:
            table.add_column(name, overflow="fold")
        for row in rows:
            table.add_row(*map(format_cell, row) if is_wide else map(render_text, row))
        console.print(render_text(title, "bold"), table, "")

    for table in build_tables(reproduction):
        print_table(table.title, table.header, table.rows)
    checks = check_claims(reproduction)
    rows = [[check.claim, check.verdict] for check in checks]
    print_table(_format_headline(checks), ["The paper's claim", "Verdict"], rows)


def _format_headline(checks: list[ClaimCheck]) -> str:
    verdicts = [check.verdict for check in checks]
    counts = map(verdicts.count, (REPRODUCED, NOT_REPRODUCED, UNCLEAR))
    return "The paper's {} claims: {} reproduced, {} not reproduced, {} unclear".format(len(checks), *counts)


def _render_html(reproduction: Reproduction) -> str:
    checks = check_claims(reproduction)
    return render_template(
        "reproduction.html",
        headline=_format_headline(checks),
        checks=checks,
        classes={REPRODUCED: "yes", NOT_REPRODUCED: "no", UNCLEAR: "unclear"},
        rule=VERDICT_RULE,
        tables=build_tables(reproduction),
        region_maps=reproduction.region_maps,
        seed=reproduction.seed,
        summary={"version": version("roadword")},
        credit=get_map_credit(region_map.name for region_map in reproduction.region_maps),
    )
