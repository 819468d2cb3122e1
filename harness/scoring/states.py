"""The paper's check of the top 5 matches: `python -m roadword.harness.scoring.states [SITE]`."""

import tempfile
from collections import Counter
from pathlib import Path

import click
import numpy as np

from roadword.harness.interventions import simulate_site
from roadword.node.advisor.advice import Advisor, diagnosis, incident_tracker
from roadword.node.advisor.advice.pattern_index import find_separated_peaks
from roadword.node.advisor.advice.state import State
from roadword.node.advisor.history import Site

TEST_FRACTION = 0.2  # the final part of the history


def count_state_errors(site: Site, events: int = 20) -> Counter[str]:
    """Count congestion state mismatches between the `events` most widespread incidents and their matches.

    For both queries, the compared sensors are the incident's and their neighbours.
    """
    advisor, grid = Advisor(site, horizons_s=()), site.grid
    tracker, patterns = advisor.tracker, advisor.patterns
    separation = diagnosis.MIN_MATCH_SEPARATION_S // grid.step_s
    tracker.advance(grid.steps - 1)
    extent = (tracker.states[: grid.steps] == State.CONGESTED.value).sum(axis=1).astype(float)
    extent[(extent == 0) | (np.arange(grid.steps) < (1 - TEST_FRACTION) * grid.steps)] = -np.inf
    counts = Counter[str]()
    for step in find_separated_peaks(extent, events, separation):
        current = incident_tracker.find_current_incidents(tracker, step)
        incident = max((i for i in current if i.kind == "congestion"), key=lambda i: len(i.sensors))
        area = tracker.get_neighbourhood(incident.sensors)
        record = patterns.encode_observed(step, step + 1)[0]
        actual = incident_tracker.is_congested(tracker.states[step, area])
        stop = diagnosis.get_search_stop(tracker, incident.start, step)
        queries = {
            "region": patterns.build_query(record, incident.sensors),
            "whole site": patterns.build_site_query(record),
        }
        for name, query in queries.items():
            similarities = patterns.compute_similarities(query, stop)
            matches = find_separated_peaks(similarities, diagnosis.MAX_MATCHES, separation)
            predicted = incident_tracker.is_congested(tracker.states[matches][:, area])
            counts[name] += int((predicted != actual).sum())
        counts["never congested"] += len(matches) * int(actual.sum())
        counts["comparisons"] += len(matches) * len(area)
    return counts


@click.command()
@click.argument("directory", metavar="[SITE]", type=click.Path(exists=True, path_type=Path), required=False)
def main(directory: Path | None) -> None:
    """Run the check on SITE, or on 26 simulated weeks."""
    with tempfile.TemporaryDirectory() as temp_directory:
        site = Site(directory) if directory else simulate_site(temp_directory, 100, weeks=26)
        counts = count_state_errors(site)
    total = counts.pop("comparisons", 0)
    if not total:
        raise click.ClickException("the last fifth of SITE has no congestion with earlier matches")
    for name, wrong in counts.items():
        suffix = "" if directory else ", simulated"
        click.echo(f"{name:<16}{wrong:>6} errors in {total} ({wrong / total:.1%}){suffix}")


if __name__ == "__main__":
    main()
