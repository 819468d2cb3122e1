import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from support.synthetic_sites import SiteFactory

from roadword.node.cli.main import main


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def factory(tmp_path):
    return SiteFactory(tmp_path)


@pytest.fixture
def directory(factory):
    series = factory.generate_series(days=10, sensors=2)
    series["s0:speed"][900:] = np.nan
    series['=odd, "100%":speed'] = series["s1:speed"] + 1
    series["temp"] = np.arange(970.0) % 7  # ends after the traffic
    return factory.create_site(series).directory


def test_forecast_shows_values_and_reasons(directory):
    text = run_command("forecast", directory, "--variable", "s0").stdout
    assert "as of 2024-01-10T23:45:00" in text
    assert "stale data; last read 2024-01-10 08:45" in text
    assert "s1:" not in text
    assert "2024-01-11 00:45  1h" in text
    assert "temp" not in run_command("forecast", directory).stdout
    assert run_command("forecast", directory, "--variable", "Count").stdout.count(":count") == 6
    document = json.loads(
        run_command("forecast", directory, "--variable", "*:COUNT", "--horizon", "20m", "--json").stdout
    )
    assert [(f["variable"], f["horizon_min"], f["time"]) for f in document["forecasts"]] == [
        (name, 30, "2024-01-11T00:15:00") for name in ("s0:count", "s1:count")
    ]


def test_backtest_agrees_with_forecast(directory, tmp_path):
    output = tmp_path / "out.csv"
    result = run_command(
        "backtest",
        directory,
        "--from",
        "2024-01-10",
        "--until",
        "2024-01-10T23:45",
        "--horizon",
        "15m",
        "1h",
        "--out",
        output,
        "--json",
    )
    rows = read_csv(output)
    assert list(rows[0]) == [
        "time",
        "variable",
        "horizon_min",
        "forecast",
        "target_time",
        "actual",
        "persistence",
    ]
    summary = json.loads(result.stdout)
    errors = summary.pop("errors")[0]
    assert summary == {"rows": 96 * 10 - 112, "left_out": 112, "output": str(output)}
    assert len(rows) == 96 * 10 - 112
    speeds = [
        row for row in rows if row["actual"] and row["horizon_min"] == "15" and "count" not in row["variable"]
    ]
    assert (errors["quantity"], errors["horizon_min"], errors["forecast_count"]) == ("speed", 15, len(speeds))
    for key, column in (("error", "forecast"), ("persistence_error", "persistence")):
        expected = np.mean([abs(float(row[column]) - float(row["actual"])) for row in speeds])
        assert errors[key] == pytest.approx(expected, rel=1e-4)
    assert (rows[-1]["target_time"], rows[-1]["actual"]) == ("2024-01-11T00:45:00", "")
    origin = "2024-01-10T07:00:00"
    live = json.loads(
        run_command("forecast", directory, "--at", origin, "--horizon", "15m,1h", "--json").stdout
    )["forecasts"]
    origin_rows = [row for row in rows if row["time"] == origin]
    assert [float(row["forecast"]) for row in origin_rows] == pytest.approx(
        [f["value"] for f in live], rel=1e-5
    )
    assert (origin_rows[-1]["variable"], origin_rows[-1]["horizon_min"]) == ('\'=odd, "100%":speed', "60")


def test_calendar_keeps_the_setting_that_is_omitted(directory):
    assert json.loads(run_command("calendar", directory, "--json").stdout)["holidays"] is None
    assert "2024-01-15 Martin Luther King" in run_command("calendar", directory, "--holidays", "US").stdout
    stored = json.loads(run_command("calendar", directory, "--scheduled", "match", "--json").stdout)
    assert (stored["holidays"], stored["scheduled"]) == ("US", ["match"])
    assert (
        json.loads(run_command("calendar", directory, "--scheduled", "", "--json").stdout)["scheduled"] == []
    )


def test_fill_imputes_one_step_or_period(directory, tmp_path):
    assert "Nothing is missing" in run_command("fill", directory, "--at", "2024-01-05").stdout
    (last,) = json.loads(run_command("fill", directory, "--json").stdout)["forecasts"]
    assert (
        "Wrote 60 estimates"
        in run_command("fill", directory, "--until", "last", "-o", tmp_path / "out.csv").stdout
    )
    row = read_csv(tmp_path / "out.csv")[-1]
    assert (row["time"], row["variable"]) == (last["time"], "s0:speed")
    assert float(row["estimate"]) == pytest.approx(last["value"], rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("forecast SITE --at yesterday", "yesterday"),
        ("forecast SITE --at 0001-01-01", "0001-01-01"),
        ("forecast SITE --horizon soon", "soon"),
        ("forecast SITE --horizon 8d", "at most 7d"),
        ("calendar SITE --holidays Atlantis", "Atlantis"),
        ("calendar SITE --holidays US-ZZ", "US-ZZ"),
        ("forecast SITE --variable s7", "no variable or sensor"),
        ("forecast SITE --coverage 90", "from 0.5 to 0.95"),
        ("backtest SITE --from 2030-01-01 --out SITE/x.csv", "runs from 2024-01-01"),
        ("backtest SITE --from 2024-01-09 --out SITE/site.json", "overwrite"),
    ],
)
def test_invalid_input_prints_one_line_error(factory, arguments, message):
    directory = factory.create_site({"speed": np.ones(999)}).directory
    result = run_command(*(argument.replace("SITE", str(directory)) for argument in arguments.split()))
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
