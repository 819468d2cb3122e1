"""Scores recommendations on simulated history: `python -m roadword.harness.interventions`."""

import click
import numpy as np

from roadword.harness.interventions.history import simulate_history
from roadword.harness.interventions.scoring import compute_saving_fractions


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--first-seed", type=click.IntRange(0), default=100, show_default=True)
@click.option("--weeks", type=click.IntRange(2, 104), default=26, show_default=True)
def main(seeds: int, first_seed: int, weeks: int) -> None:
    """Print the fraction of the hindsight-optimal saving that each policy achieves on simulated incidents."""
    rows = []
    for seed in range(first_seed, first_seed + seeds):
        rows.append(compute_saving_fractions(simulate_history(seed, 7 * weeks)))
        click.echo(f"seed {seed}: " + ", ".join(f"{name} {value:.1%}" for name, value in rows[-1].items()))
    means = (f"{name} {np.mean([row[name] for row in rows]):.1%}" for name in rows[0])
    click.echo("mean, simulated: " + ", ".join(means))


if __name__ == "__main__":
    main()
