"""`roadword fuzz`."""

import json

import click

from roadword.harness.cli.options import jobs_option
from roadword.node.cli.options import json_option
from roadword.node.cli.progress import show_progress

MAX_PRINTED_FAILURES = 20


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1, 1_000_000), default=100, metavar="N", help="One per seed.")
@click.option(
    "--first-seed",
    type=click.IntRange(0, 2**61),
    default=1,
    metavar="S",
    help="The first of the consecutive seeds.",
)
@jobs_option
@json_option
def fuzz(runs: int, first_seed: int, jobs: int | None, as_json: bool) -> None:
    """Run small fleets under random faults, and check the invariants at every step.

    A node must stay within its database and airtime limits, and must not modify a report, count one twice or
    store one with a future timestamp. A failure prints the seed that reproduces it, and the exit status is 1.
    With --json, each failure also includes its scenario.

    \b
    Examples:
      roadword fuzz --runs 1000
      roadword fuzz --runs 1 --first-seed 417
    """
    import msgspec

    from roadword.harness.experiments.process_pool import run_jobs
    from roadword.harness.faults.fuzzing import create_fuzz_map, generate_scenario, run_fuzz_case

    seeds = range(first_seed, first_seed + runs)
    with show_progress("Fuzzing") as progress:
        outcomes = run_jobs(run_fuzz_case, create_fuzz_map(), seeds, jobs, progress)
    failures = [outcome for outcome in outcomes if outcome.invariant]
    report_count = sum(outcome.reports for outcome in outcomes)
    frame_count = sum(outcome.frames for outcome in outcomes)
    if as_json:
        records = [
            failure._asdict() | {"scenario": msgspec.to_builtins(generate_scenario(failure.seed))}
            for failure in failures
        ]
        totals = {"runs": runs, "first_seed": first_seed, "reports": report_count, "frames": frame_count}
        click.echo(json.dumps(totals | {"failures": records}, indent=2))
    else:
        for failure in failures[:MAX_PRINTED_FAILURES]:
            click.echo(f"Seed {failure.seed}, {failure.policy}, at {failure.time_s} s: {failure.cause}")
            click.echo(f"  Replay: roadword fuzz --runs 1 --first-seed {failure.seed}")
        counts = f"{report_count:,} reports, {frame_count:,} frames"
        click.echo(f"{runs - len(failures):,} of {runs:,} runs passed ({counts}).")
    if failures:
        raise SystemExit(1)
