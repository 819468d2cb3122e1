import json

import pytest
from click.testing import CliRunner
from support.site_import import read_columns, read_files

from roadword.node.advisor.history import Reading
from roadword.node.cli.main import main

READINGS = "time,A:speed,A:count,B:speed\n2024-03-13 08:00,1,2,3\n2024-03-13 09:00,4,5,6\n"


def run_delete(site, *arguments):
    result = CliRunner().invoke(main, ["history", "delete", str(site.directory), *arguments, "--json"])
    site.refresh()
    return json.loads(result.stdout) if result.exit_code == 0 else result.stderr


def test_a_bad_import_is_undone(import_texts):
    expected = import_texts(READINGS)
    site = import_texts("time,A:speed,V1,V2\n2026-03-13 08:00,7,8,9", allow_gap=True)
    before = read_files(site.directory)
    assert run_delete(site, "--from", "2025-01-01", "--dry-run")["steps"] == 17_519
    assert read_files(site.directory) == before
    assert run_delete(site, "--variable", "V*") == {"values": 2, "variables": 2, "steps": 0, "events": 0}
    assert run_delete(site, "--from", "2025-01-01")["values"] == 1
    assert (site.grid, site.variables, read_columns(site)) == (
        expected.grid,
        expected.variables,
        read_columns(expected),
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--variable", "A"], {"B:speed": [3, 6]}),
        (["--until", "2024-03-13T08:00"], {"A:speed": [4], "A:count": [5], "B:speed": [6]}),
        (
            ["--variable", "*:speed", "--from", "2024-03-13T08:01"],
            {"A:speed": [1, None], "A:count": [2, 5], "B:speed": [3, None]},
        ),
        (["--variable", "*"], {}),
    ],
)
def test_only_the_selection_is_deleted_and_the_site_stays_writable(import_texts, arguments, expected):
    site = import_texts(READINGS)
    run_delete(site, *arguments)
    assert read_columns(site) == expected
    assert site.append([Reading(site.grid.parse("2024-03-13T10:00"), "C:speed", 9)]) == 1
    assert read_columns(import_texts(READINGS))["A:speed"] == [1, 4, None]


def test_events_are_deleted_by_period(import_texts):
    site = import_texts(READINGS, "start,cause\n2024-03-13 08:00,crash\n2024-03-13 09:00,fog\n")
    assert run_delete(site, "--events", "--from", "2024-03-13T09:00")["events"] == 1
    assert ([event.cause for event in site.events], site.grid.steps) == (["crash"], 2)


def test_an_empty_or_unknown_selection_is_rejected(import_texts):
    site = import_texts(READINGS)
    assert "Specify --from" in run_delete(site)
    assert "no variable or sensor matches 'C'" in run_delete(site, "--variable", "C")
