"""Compares the detector with the z-score, with each source left out of the selection of its settings.

Run `python -m roadword.harness.scoring.detection_held_out DATA`.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from roadword.harness.scoring import detection, detection_injected, detection_z_score
from roadword.harness.scoring.detection import FlagFunction
from roadword.harness.scoring.detection_injected import InjectedSite
from roadword.node.advisor.advice.incident_tracker import find_intervals
from roadword.node.advisor.detect import DetectorSettings
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S

WEEK_S = 7 * DAY_S
FALSE_ALARM_COST = 0.15  # the cost, in recall, of one false alarm a week at a sensor
CANDIDATES = [
    DetectorSettings(noise_fraction=fraction, scale_exponent=exponent, extreme_ratio=ratio)
    for fraction, exponent, ratio in product((0.015, 0.05, 0.15), (0, 0.5, 1), (0.4, 1))
]
Z_THRESHOLDS = np.arange(20, 1, -0.1).round(1).tolist()


class Tally(NamedTuple):
    detected: int
    incidents: int
    false_alarms: int
    weeks: float  # summed over sensors

    def compute_utility(self) -> float:
        """Return the recall minus the cost of the false alarms."""
        return self.detected / self.incidents - FALSE_ALARM_COST * self.false_alarms / self.weeks


type Scorer = Callable[[FlagFunction], Tally]


def score_injected(sites: list[InjectedSite], flag_steps: FlagFunction) -> Tally:
    """Count the incidents of `sites` that have a flagged step, and the other alarms after the warm-up."""
    detected, false_alarms, weeks = 0, 0, 0.0
    for site, windows, _ in sites:
        mask, step_s = flag_steps(site), site.grid.step_s
        first = detection_injected.WARM_UP_DAYS * DAY_S // step_s
        alarms = np.array(find_intervals(mask, step_s), np.int64).reshape(-1, 2)
        overlaps = (alarms[:, 1:] >= windows[:, 0]) & (alarms[:, :1] <= windows[:, 1])
        detected += sum(bool(mask[start : last + 1].any()) for start, last in windows)
        false_alarms += int(((alarms[:, 0] >= first) & ~overlaps.any(axis=1)).sum())
        weeks += _count_weeks(site, first)
    return Tally(detected, sum(len(site.windows) for site in sites), false_alarms, weeks)


def create_scorers(data: Path, work: Path, seed: int) -> dict[str, Scorer]:
    """Return a scorer for each set. The first word of a set's name is its source."""
    dodgers = detection.import_dodgers(data, work / "dodgers")

    def score_nab(flag_steps: FlagFunction) -> Tally:
        scores = detection.score_nab(data, work / "nab", flag_steps)
        _, detected, false_alarms, windows = map(sum, zip(*scores.values(), strict=True))
        return Tally(
            detected, windows, false_alarms, sum(_count_weeks(Site(work / "nab" / n)) for n in scores)
        )

    def score_dodgers(flag_steps: FlagFunction) -> Tally:
        score = detection.score_dodgers(dodgers, flag_steps)
        weeks = (dodgers.grid.end_s - dodgers.grid.start_s - detection.WARM_UP_S) / WEEK_S
        return Tally(score.detected, score.games, round(score.others_per_week * weeks), weeks)

    sets = defaultdict[str, list[InjectedSite]](list)
    for name, site in detection_injected.iterate_sites(data, work, seed):
        sets[name].append(site)
    injected: dict[str, Scorer] = {name: partial(score_injected, sites) for name, sites in sets.items()}
    return {"NAB": score_nab, "Dodgers": score_dodgers} | injected


def select_candidate(tallies: dict[str, list[Tally]], held_out: str) -> int:
    """Return the index of the candidate with the best total utility without the source of `held_out`."""
    others = [row for name, row in tallies.items() if name.split()[0] != held_out.split()[0]]
    return int(np.sum([[tally.compute_utility() for tally in row] for row in others], axis=0).argmax())


def _count_weeks(site: Site, first: int = 0) -> float:
    """Return the duration, in weeks, of the steps from `first` that have a reading."""
    return float(np.isfinite(site.values()[first:]).any(axis=1).sum() * site.grid.step_s / WEEK_S)


@click.command()
@click.argument("data", type=detection.DATA_TYPE, envvar="ROADWORD_DATA")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
def main(data: Path, seed: int) -> None:
    """Print incidents detected and false alarms for each set in DATA/sensors."""
    get_z_scores = cache(lambda directory: detection_z_score.compute_z_scores(Site(directory)))

    def create_z_detector(threshold: float) -> FlagFunction:
        return lambda site: get_z_scores(site.directory) > threshold

    with tempfile.TemporaryDirectory() as temp_directory:
        scorers = create_scorers(data, Path(temp_directory), seed)
        tallies = {
            name: [score(partial(detection.flag_alarms, settings=settings)) for settings in CANDIDATES]
            for name, score in scorers.items()
        }
        for name, score in scorers.items():
            held_out = tallies[name][select_candidate(tallies, name)]
            z_results = ((z, score(create_z_detector(z))) for z in Z_THRESHOLDS)
            threshold, matched = next(r for r in z_results if r[1].false_alarms > held_out.false_alarms)
            results = {
                "defaults": tallies[name][CANDIDATES.index(DetectorSettings())],
                "held out": held_out,
                f"z > {threshold:g}, matched": matched,
                "z > 3": score(create_z_detector(detection_z_score.THRESHOLD)),
            }
            cells = (f"{label}: {tally.detected}, {tally.false_alarms}" for label, tally in results.items())
            click.echo(f"{name} ({held_out.incidents} in {held_out.weeks:.0f} weeks): " + "; ".join(cells))


if __name__ == "__main__":
    main()
