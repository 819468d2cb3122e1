"""Forecast errors on holidays and after scheduled events, with and without the calendar."""

import shutil
import tempfile
from pathlib import Path

import click
import numpy as np

from roadword.harness.scoring.forecasts.accuracy import score_forecasts
from roadword.harness.scoring.forecasts.datasets import (
    TRAIN_FRACTION,
    directory_options,
    open_site,
    print_table,
)
from roadword.node.advisor.forecast.calendar_settings import CalendarSettings, read_calendar, save_calendar
from roadword.node.advisor.forecast.model_cache import MAX_HORIZON_S, ModelCache
from roadword.node.advisor.forecast.settings import DEFAULTS
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints, format_duration
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions

GAME_CAUSE = "ball game"
AFTER_GAME_S = 1800


def score_targets(site: Site, name: str, targets: Ints, horizon_s: int) -> list[str]:
    """Return the horizon, MAE and coverage for variable `name` at the test steps among `targets`."""
    models = ModelCache(site, 1, DAY_S if horizon_s <= DAY_S else MAX_HORIZON_S)
    column, leads = site.column(name), models.to_leads([horizon_s], MAX_HORIZON_S)
    models.load_columns([column], leads)
    targets = targets[targets >= TRAIN_FRACTION * site.grid.steps]
    results = models.backtest(column, DEFAULTS, targets - leads[0], leads)[:, 0]
    scores = score_forecasts(site.values()[targets, column].astype(np.float64), results, {})
    return [format_duration(horizon_s), f"{scores['ours']:.4g}", f"{scores['covered']:.1%}"]


def _score_holidays(site: Site) -> list[list[str]]:
    days = site.grid.get_local_times_s() // DAY_S
    holidays = read_calendar(site, CalendarSettings("holiday")).holidays
    targets, rows = np.flatnonzero(np.isin(days, list(holidays))), []
    for source in ("none", "auto", "holiday"):
        save_calendar(site, holidays=source)
        scores = score_targets(site, "traffic_volume", targets, 15 * HOUR_S)
        rows.append(["I-94 holidays", f"`--holidays {source}`", *scores])
    save_calendar(site, holidays="auto")
    for horizon_s in (DAY_S, MAX_HORIZON_S):
        scores = score_targets(site, "traffic_volume", np.arange(site.grid.steps), horizon_s)
        rows.append(["I-94, all hours", "`--holidays auto`", *scores])
    return rows


def _score_games(site: Site) -> list[list[str]]:
    since_end_s = np.subtract.outer(site.grid.times_s(), [event.end_s or 0 for event in site.events])
    targets, rows = np.flatnonzero(((since_end_s > 0) & (since_end_s <= AFTER_GAME_S)).any(axis=1)), []
    for horizon_s in (900, 1800, 3600):
        for causes in ((), (GAME_CAUSE,)):
            save_calendar(site, scheduled=causes)
            scores = score_targets(site, "count", targets, horizon_s)
            rows.append(["Dodgers, after a game", "Scheduled" if causes else "Not scheduled", *scores])
    return rows


@click.command()
@directory_options
def main(data: Path, work: Path) -> None:
    """Print the errors on I-94's holidays, and in the half hour after each Dodgers game."""
    with tempfile.TemporaryDirectory() as directory:
        i94, dodgers = (
            Path(shutil.copytree(open_site(source, data, work).directory, Path(directory, source)))
            for source in ("I-94", "Dodgers")
        )
        import_files([data / "sensors/dodgers/Dodgers.events"], dodgers, ImportOptions(cause=GAME_CAUSE))
        rows = _score_holidays(Site(i94)) + _score_games(Site(dodgers))
    print_table(["Targets", "Calendar", "Horizon", "MAE", "Coverage"], rows)


if __name__ == "__main__":
    main()
