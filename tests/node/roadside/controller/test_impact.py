"""Impact analysis and the `match` commands, on simulated incidents."""

import asyncio
import json

import numpy as np
import pytest
from click.testing import CliRunner

from roadword.node.advisor.history import TimeGrid
from roadword.node.cli.main import main

DAY_STEPS = 288
INCIDENT_STEPS = [
    day * DAY_STEPS + step
    for day, step in [(2, 150), (7, 30), (9, 200), (13, 170), (15, 60), (20, 230), (26, 140)]
]


@pytest.fixture
async def congested_city(city):
    """An incident at sensor 0 reaches sensor 2 after 20 minutes. The daily rush hour is equally slow."""
    city.grid = TimeGrid(1_700_006_400, 300, 28 * DAY_STEPS)
    city.values = np.random.default_rng(2).normal(60, 3, (28 * DAY_STEPS, 6)).astype(np.float32)
    city.values[np.isin(np.arange(28 * DAY_STEPS) % DAY_STEPS, range(90, 110))] -= 40
    for step in INCIDENT_STEPS:
        city.values[step - 2 : step + 1, 0] -= 40
        city.values[step + 4 : step + 8, 2] -= 25
    columns_by_site = {"north": [0, 1], "south": [2, 3], "far": [4, 5]}
    await city.start_sites(
        {name: city.write_partition(0, 28 * DAY_STEPS, columns) for name, columns in columns_by_site.items()}
    )
    return city


async def test_impact_finds_only_the_true_effect(congested_city):
    result = await congested_city.controller.impact(
        "north", at=congested_city.grid.get_time_s(INCIDENT_STEPS[-1]), deadline_s=60
    )
    assert [symptom["sensor"] for symptom in result["problem"]] == ["s/0#"]
    assert (
        sorted(congested_city.grid.step_at(episode["time_s"]) for episode in result["episodes"])
        == INCIDENT_STEPS[:-1]
    )
    south, far = result["impacts"]
    [effect] = south["effects"]
    assert (effect["sensor"], effect["horizon_min"], effect["worse"], effect["episodes"]) == (
        "s/2#",
        30,
        6,
        6,
    )
    assert effect["change"] == pytest.approx(-25, abs=3)
    assert far == {"site": "far", "episodes": 6, "effects": []} and result["complete"]
    rush = await congested_city.controller.impact(
        "north", at=congested_city.grid.get_time_s(22 * DAY_STEPS + 100), deadline_s=60
    )
    assert rush["problem"] == rush["episodes"] == []


async def test_match_commands(congested_city):
    async def run_command(*arguments, status=0):
        environment = {"ROADWORD_CONFIG": str(congested_city.cluster.config)}
        deadline = ["--deadline", "60"] * (arguments[0] in ("sites", "ask", "impact"))
        result = await asyncio.to_thread(
            CliRunner().invoke, main, ["match", *arguments, *deadline], env=environment
        )
        assert result.exit_code == status and isinstance(result.exception, SystemExit | None), result.output
        return result.output

    query_time = congested_city.grid.format(congested_city.grid.get_time_s(INCIDENT_STEPS[-1]))
    assert "8,064 steps" in await run_command("sites")
    assert congested_city.get_matches(
        json.loads(await run_command("ask", "--at", query_time, "--json"))
    ) == congested_city.search_reference(INCIDENT_STEPS[-1])
    assert "100.00%" in await run_command("ask", "--value", "s/0#:speed=20")
    assert "after 30 min, s/2#:speed -2" in await run_command("impact", "north", "--at", query_time)
    for arguments, message in [
        (["key"], "a key already exists"),
        (["ask", "--at", "noon"], "is not a time"),
        (["ask", "--at", "2001-01-01"], "no readings at that time"),
        (["ask", "--value", "s/0#:speed=fast"], "must be a number"),
        (["ask", "--value", "x=1", "--value", "x=2"], "occurs twice"),
        (["ask", "--site", "west"], "Missing: west"),
        (["ask", "-k", "0"], "k must be"),
        (["impact", "west"], "no site is named"),
        (["impact", "north", "--sensor", "x"], "no traffic sensor named"),
    ]:
        assert message in await run_command(*arguments, status=1)
