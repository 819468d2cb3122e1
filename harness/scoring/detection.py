"""Scores the detector on NAB, Dodgers and Aarhus: `python -m roadword.harness.scoring.detection DATA`."""

import csv
import json
import tempfile
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from roadword.harness.scoring import detection_aarhus, detection_nab, detection_z_score
from roadword.harness.scoring.forecasts.datasets import open_site
from roadword.node.advisor.advice import incident_tracker
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import DetectorSettings
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.advisor.seasonal import get_weekday

WARM_UP_S = 28 * DAY_S
BEFORE_END_S, AFTER_END_S = 3600, 5400  # the detection window around a game's end
DATA_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)


class DodgersScore(NamedTuple):
    games: int
    detected: int
    detected_by_start: int  # by an alarm that also began inside the window
    others_per_week: float


type FlagFunction = Callable[[Site], NDArray[np.bool_]]


def flag_alarms(site: Site, settings: DetectorSettings | None = None) -> NDArray[np.bool_]:
    """Return a mask of the steps at which the single-sensor `site` is in alarm."""
    tracker = SensorStateTracker(site, settings)
    tracker.advance(site.grid.steps - 1)
    return incident_tracker.is_alarm(tracker.states[: site.grid.steps, 0])


def detect_alarms_s(site: Site, flag_steps: FlagFunction = flag_alarms) -> Ints:
    """Return the start and end time of each alarm that `flag_steps` raises at `site`."""
    intervals = incident_tracker.find_intervals(flag_steps(site), site.grid.step_s)
    return site.grid.start_s + np.array(intervals, np.int64).reshape(-1, 2) * site.grid.step_s


def score_nab(
    data: Path, temp_directory: Path, flag_steps: FlagFunction = flag_alarms
) -> dict[str, tuple[float, int, int, int]]:
    """Return, by NAB file: the raw score, windows detected, false alarms and window count."""
    directory, scores = data / "sensors/nab", {}
    for key, windows in json.loads((directory / "combined_windows.json").read_text()).items():
        if key.startswith("realTraffic/"):
            path = directory / Path(key).name
            if not (temp_directory / path.stem).exists():
                import_files([path], temp_directory / path.stem, ImportOptions(name=path.stem, step_s=300))
            with path.open() as file:
                times = np.array([row["timestamp"] for row in csv.DictReader(file)], "datetime64[s]")
            # Assign an alarm to the last row within its step.
            starts = detect_alarms_s(Site(temp_directory / path.stem), flag_steps)[:, 0].astype(
                "datetime64[s]"
            )
            rows = times.searchsorted(starts, "right") - 1
            limits = times.searchsorted(np.array(windows, "datetime64[s]")).tolist()
            score = detection_nab.compute_raw_score(rows.tolist(), [(a, b) for a, b in limits], len(times))
            scores[path.stem] = (*score, len(limits))
    return scores


def compute_nab_total(scores: dict[str, tuple[float, int, int, int]]) -> float:
    """Return the normalized NAB score of all series in `scores`."""
    raw, _, _, windows = map(sum, zip(*scores.values(), strict=True))
    return detection_nab.normalize_score(raw, windows)


def import_dodgers(data: Path, directory: Path) -> Site:
    """Import the Dodgers counts and games from `data` as a site in `directory`."""
    files = [data / "sensors/dodgers" / name for name in ("Dodgers.data", "Dodgers.events")]
    options = ImportOptions(timezone="America/Los_Angeles", name="count", cause="ball game")
    import_files(files, directory, options)
    return Site(directory)


def get_game_windows_s(site: Site) -> Ints:
    """Return the (start, end) Unix times of the detection window of every game in `site`."""
    ends_s = np.array([event.end_s for event in site.events])
    return np.column_stack([ends_s - BEFORE_END_S, ends_s + AFTER_END_S])


def score_dodgers(site: Site, flag_steps: FlagFunction = flag_alarms) -> DodgersScore:
    """Count the games detected at `site` after the warm-up, and the rate of other alarms."""
    first_s, windows = site.grid.start_s + WARM_UP_S, get_game_windows_s(site)
    alarms = detect_alarms_s(site, flag_steps)
    read_s = site.grid.times_s()[np.isfinite(site.values()[:, 0])]
    scored = (windows[:, 0] >= first_s) & (np.diff(read_s.searchsorted(windows))[:, 0] > 0)
    overlaps = (alarms[:, 1:] >= windows[:, 0]) & (alarms[:, :1] <= windows[:, 1])
    begins = overlaps & (alarms[:, :1] >= windows[:, 0])
    others = (alarms[:, 0] >= first_s) & ~overlaps.any(axis=1)
    detected, by_start = (int(hits[:, scored].any(axis=0).sum()) for hits in (overlaps, begins))
    others_per_week = others.sum() * 7 * DAY_S / (site.grid.end_s - first_s)
    return DodgersScore(int(scored.sum()), detected, by_start, others_per_week)


@click.command()
@click.argument("data", type=DATA_TYPE, envvar="ROADWORD_DATA")
def main(data: Path) -> None:
    """Score the detector on DATA/sensors: nab, dodgers and aarhus."""
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        dodgers = import_dodgers(data, directory / "dodgers")
        detectors: dict[str, FlagFunction] = {
            "Roadword": flag_alarms,
            "z-score": detection_z_score.flag_outliers,
        }
        for name, flag_steps in detectors.items():
            scores, games = score_nab(data, directory / "nab", flag_steps), score_dodgers(dodgers, flag_steps)
            _, detected, false_alarms, windows = map(sum, zip(*scores.values(), strict=True))
            click.echo(
                f"{name}, NAB realTraffic, standard profile: {compute_nab_total(scores):.1f}; "
                f"{detected} of {windows} windows, {false_alarms} false alarms\n"
                f"{name}, Dodgers: {games.detected} of {games.games} games "
                f"({games.detected_by_start} by an alarm that began in the window), "
                f"{games.others_per_week:.2f} other alarms a week"
            )
        _report_aarhus(open_site("Aarhus", data, directory), directory)


def _report_aarhus(site: Site, directory: Path) -> None:
    """Print each week's alarms by day, and its recall with slowdowns injected into that week alone."""
    load = detection_aarhus.measure_alarm_load(site)
    click.echo(f"Aarhus, fewest vehicles at an alarm's start: {load.min_vehicles:g}")
    for monday, group in groupby(load.daily_counts, lambda day: day - get_weekday(day)):
        days = list(group)
        line = (
            f"Aarhus, from {np.datetime64(days[0], 'D')}: alarms {[load.daily_counts[day] for day in days]}"
        )
        if days[0] == monday:
            detected, injected = detection_aarhus.measure_recall(site, directory / str(monday), days, monday)
            line += f"; {detected} of {injected} injected slowdowns detected"
        click.echo(line)


if __name__ == "__main__":
    main()
