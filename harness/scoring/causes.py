"""Scores the likely cause: `python -m roadword.harness.scoring.causes DATA`."""

import tempfile
from collections import Counter
from pathlib import Path

import click

from roadword.harness.interventions import incidents
from roadword.harness.interventions.history import History, simulate_history
from roadword.harness.interventions.scoring import run_trials
from roadword.harness.scoring import detection
from roadword.node.advisor.advice import UNKNOWN, Advisor
from roadword.node.advisor.history import Site

QUERY_DELAY_S = 600


def score_dodgers(site: Site) -> dict[str, Counter[str]]:
    """Count the predicted causes of the alarms after the warm-up, without each alarm's own event."""
    advisor, windows = Advisor(site, horizons_s=()), detection.get_game_windows_s(site)
    counts = {"games": Counter[str](), "other alarms": Counter[str]()}
    for start_s, end_s in detection.detect_alarms_s(site).tolist():
        if start_s >= site.grid.start_s + detection.WARM_UP_S:
            problems = advisor.advise(min(start_s + QUERY_DELAY_S, end_s))["problems"]
            game = ((end_s >= windows[:, 0]) & (start_s <= windows[:, 1])).any()
            cause = problems[0]["matched_cause"] if problems else UNKNOWN
            counts["games" if game else "other alarms"][cause] += 1
    return counts


def score_simulated(history: History, unlogged_cause: str = "") -> Counter[str]:
    """Count right, wrong and unknown causes in `history`, with `unlogged_cause` removed from the log."""
    counts = Counter[str]()
    for incident, problem in run_trials(history, unlogged_cause):
        cause = problem["matched_cause"] if problem else "not detected"
        counts["right" if cause == incident.cause else "wrong" if cause in incidents.CAUSES else cause] += 1
    return counts


@click.command()
@click.argument("data", type=detection.DATA_TYPE, envvar="ROADWORD_DATA", required=False)
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=100, show_default=True)
def main(data: Path | None, seeds: int, first_seed: int) -> None:
    """Count right, wrong and unknown causes: on simulated history, and on Dodgers if DATA is given."""
    results = {"simulated": Counter[str](), "simulated, a cause never logged": Counter[str]()}
    for seed in range(first_seed, first_seed + seeds):
        history = simulate_history(seed, 182)
        results["simulated"] += score_simulated(history)
        for cause in incidents.CAUSES:
            results["simulated, a cause never logged"] += score_simulated(history, cause)
    if data:
        with tempfile.TemporaryDirectory() as temp_directory:
            dodgers_counts = score_dodgers(detection.import_dodgers(data, Path(temp_directory)))
        results |= {f"Dodgers, {name}": counts for name, counts in dodgers_counts.items()}
    for name, counts in results.items():
        click.echo(f"{name} ({counts.total()}): " + ", ".join(f"{k} {n}" for k, n in counts.most_common()))


if __name__ == "__main__":
    main()
