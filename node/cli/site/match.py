"""`roadword match`: pattern matching across sites that keep their own history."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from roadword.node.cli.options import FILE_TYPE, config_argument, json_option
from roadword.node.common.errors import RoadwordError

type Record = dict[str, Any]

deadline_option = click.option(
    "--deadline",
    default=5.0,
    show_default=True,
    metavar="SECONDS",
    help="The timeout for the sites' responses.",
)
at_option = click.option(
    "--at", metavar="TIME", help="The time to match, such as 2024-03-13T08:00.  [default: the latest step]"
)


@click.group()
def match() -> None:
    """Match patterns across sites, each of which keeps its own history.

    CONFIG is a roadword.toml with an [mqtt] table. The sites' key is secrets/sites.key beside it.

    \b
    Examples:
      roadword match key
      roadword match serve sites/north --name north
      roadword match ask --at 2024-03-13T08:00
      roadword match impact north
    """


@match.command("key")
@config_argument
def create_key(file: Path) -> None:
    """Create the key that sites and their controllers share.

    \b
    Examples:
      roadword match key /etc/roadword
    """
    from roadword.node.daemon.config import find_paths
    from roadword.node.roadside.controller.credentials import SITES_KEY, create_site_key
    from roadword.node.security.keys import compute_fingerprint

    path = find_paths(file).get_secret_path(SITES_KEY)
    fingerprint = compute_fingerprint(create_site_key(path))
    click.echo(f"Created {path} ({fingerprint}). Copy it to every site, and to no vehicle.")


@match.command()
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@config_argument
@click.option("--name", metavar="NAME", help="The site's name.  [default: the [mqtt] name]")
@click.option("--scheduler", metavar="ADDRESS", help="Keep the memory's stripes on this Dask cluster.")
@click.option(
    "--rate",
    type=click.FloatRange(0.01, 10_000),
    default=20,
    metavar="N",
    show_default=True,
    help="The maximum number of requests per second.",
)
def serve(directory: Path, file: Path, name: str | None, scheduler: str | None, rate: float) -> None:
    """Serve queries on the history in SITE, until stopped.

    \b
    Examples:
      roadword match serve sites/north --name north
      roadword match serve sites/city --scheduler tcp://10.0.0.5:8786
    """
    import asyncio
    import logging
    import signal
    from contextlib import suppress

    from roadword.node.roadside.controller import load_access, serve_site

    logging.basicConfig(format="%(message)s")
    logging.getLogger("roadword").setLevel(logging.INFO)

    async def run() -> None:
        job = serve_site(directory, *load_access(file), name=name, scheduler=scheduler, rate_per_s=rate)
        task = asyncio.create_task(job)
        for signal_number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(run())


@match.command("sites")
@config_argument
@deadline_option
@json_option
def list_sites(file: Path, deadline: float, as_json: bool) -> None:
    """List the sites, and the extent of each history.

    \b
    Examples:
      roadword match sites
      roadword match sites --deadline 1 --json
    """
    record = _call_controller(file, lambda controller: controller.sites(deadline))
    _print_result(record, as_json, _format_sites, bool(record["sites"]))


@match.command("ask")
@config_argument
@at_option
@click.option(
    "--value", "assignments", metavar="VARIABLE=VALUE", multiple=True, help="Match values of your own."
)
@click.option("--sensor", "sensors", metavar="NAME", multiple=True, help="Only this sensor or variable.")
@click.option("--site", "names", metavar="NAME", multiple=True, help="Query only this site.")
@click.option("-k", default=10, metavar="N", show_default=True, help="The number of matches.")
@click.option("--from", "since", metavar="TIME", help="The earliest match.")
@click.option("--until", metavar="TIME", help="The latest match.  [default: an hour before --at]")
@deadline_option
@json_option
def query_sites(
    file: Path,
    assignments: tuple[str, ...],
    names: tuple[str, ...],
    deadline: float,
    as_json: bool,
    **query: Any,
) -> None:
    """Find the past times most like one time, or like some values, at all sites together.

    \b
    Examples:
      roadword match ask
      roadword match ask --at 2024-03-13T08:00 --sensor A1 --sensor B7 -k 5
      roadword match ask --value A1:speed=20 --value weather=rain --json
    """
    if malformed := [text for text in assignments if "=" not in text]:
        raise RoadwordError(f"--value: {malformed[0]!r} is not VARIABLE=VALUE")
    values = {name.strip(): value.strip() for name, _, value in (a.rpartition("=") for a in assignments)}
    if len(values) < len(assignments):
        raise RoadwordError(f"--value: a variable occurs twice in {', '.join(assignments)}")
    record = _call_controller(
        file, lambda c: c.match(values or None, sites=names, deadline_s=deadline, **query)
    )
    _print_result(record, as_json, _format_matches, bool(record["answered"]))


@match.command("impact")
@click.argument("name")
@config_argument
@at_option
@click.option(
    "--sensor", "sensors", metavar="NAME", multiple=True, help="Where the problem is.  [default: the worst]"
)
@click.option(
    "--horizon",
    metavar="DURATION",
    multiple=True,
    default=("15m", "30m", "1h"),
    help="How far ahead; repeat for more.  [default: 15m, 30m and 1h]",
)
@click.option("-k", default=10, metavar="N", show_default=True, help="The number of past problems.")
@deadline_option
@json_option
def analyze_impact(
    name: str, file: Path, horizon: tuple[str, ...], deadline: float, as_json: bool, **query: Any
) -> None:
    """Show what followed at the other sites after problems like the one at the site NAME.

    \b
    Examples:
      roadword match impact north
      roadword match impact north --at 2024-03-13T08:00 --sensor A1 --horizon 45m
    """
    from roadword.node.advisor.history import parse_duration_s

    horizons_s = [parse_duration_s(text) for texts in horizon for text in texts.split(",")]
    record = _call_controller(
        file, lambda c: c.impact(name, horizons_s=horizons_s, deadline_s=deadline, **query)
    )
    _print_result(record, as_json, _format_impact, all(site["site"] != name for site in record["missing"]))


@match.command()
@click.argument("name")
@config_argument
def forget(name: str, file: Path) -> None:
    """Stop waiting for the site NAME, which was removed permanently.

    \b
    Examples:
      roadword match forget north
    """
    _call_controller(file, lambda controller: controller.forget(name))
    click.echo(f"{name} is forgotten, until it announces itself again.")


def _call_controller(file: Path, job: Callable[[Any], Awaitable[Any]]) -> Any:
    import asyncio

    from roadword.node.roadside.controller import Controller, load_access

    async def run() -> Any:
        async with Controller(*load_access(file)) as controller:
            return await job(controller)

    return asyncio.run(run())


def _print_result(
    record: Record, as_json: bool, format_lines: Callable[[Record], list[str]], has_result: bool
) -> None:
    """Print `record` as JSON or text. Exit with 1 if sites are missing and `has_result` is false."""
    failed = record["missing"] and not has_result
    if as_json:
        click.echo(json.dumps(record, indent=2))
    else:
        missing = [f"Missing: {site['site']}: {site['reason']}" for site in record["missing"]]
        for line in missing if failed else format_lines(record) + missing:
            # Some of this text comes from other sites, so control characters are replaced.
            click.echo("".join(character if character.isprintable() else "?" for character in line))
    if failed:
        raise SystemExit(1)


def _format_sites(record: Record) -> list[str]:
    width = max((len(site["site"]) for site in record["sites"]), default=0)
    return [
        f"{site['site']:<{width}}  {site['variables']:>6,} variables  {site['steps']:>9,} steps"
        + (f"  {site['from']} to {site['to']}" if site["steps"] else "")
        for site in record["sites"]
    ] or ["No site has announced itself."]


def _format_matches(record: Record) -> list[str]:
    query, answered = record["at"] or "the values", len(record["answered"])
    lines = [f"Most like {query} (variables: {record['variables']:,}, sites: {answered})"]
    lines += [f"  {m['time']}  {m['similarity']:7.2%}  score {m['score']}" for m in record["matches"]]
    lines += [] if record["matches"] else ["  No step matches."]
    lines += [f"Left out: {item['variable']}: {item['reason']}" for item in record["left_out"]]
    if duplicated := record["duplicated"]:
        names = ", ".join(duplicated[:5]) + ", ..." * (len(duplicated) > 5)
        lines.append(f"Stored at several sites, and counted once: {names}")
    return lines


def _format_impact(record: Record) -> list[str]:
    if not record["problem"]:
        return [f"Nothing at {record['site']} is known to be worse than usual at {record['at']}."]
    lines = [f"The problem at {record['site']}, {record['at']}:"]
    lines += [f"  {s['variable']} is {s['value']:g}, usually {s['usual']:g}" for s in record["problem"]]
    lines.append(f"Similar past problems: {len(record['episodes'])}")
    lines += [f"  {episode['time']}  {episode['similarity']:7.2%}" for episode in record["episodes"]]
    unaffected, undetermined = list[str](), list[str]()
    for site in record["impacts"]:
        if not site["effects"]:
            (unaffected if site["episodes"] >= 3 else undetermined).append(site["site"])
            continue
        lines.append(f"What followed at {site['site']}:")
        lines += [
            f"  after {e['horizon_min']:g} min, {e['variable']} {e['change']:+g} from {e['usual']:g}"
            f" (worse {e['worse']} times of {e['episodes']})"
            for e in site["effects"]
        ]
    lines += [f"No significant effect at: {', '.join(unaffected)}"] if unaffected else []
    return lines + ([f"Too few episodes with data at: {', '.join(undetermined)}"] if undetermined else [])
