"""`roadword console`: the operator's page for a site, without a node."""

import logging
from contextlib import ExitStack
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from roadword.node.cli.options import CONFIG_FILENAME, FILE_TYPE, at_option
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import RoadwordError, require_extra

DEMO_GROUP = "roadword.console"  # the entry-point group in which the harness registers its simulated town
DEFAULT_PORT = 8475


@click.command()
@click.argument("directory", metavar="[SITE]", type=FILE_TYPE, required=False)
@at_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"The port to listen on; 0 takes any free one.  [default: {DEFAULT_PORT}]",
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Where to listen. Any but loopback needs --config, for a token.  [default: 127.0.0.1]",
)
@click.option(
    "--config",
    type=click.Path(exists=True, path_type=Path),
    metavar="CONFIG",
    help="A roadword.toml, or its directory. With [mqtt] and the sites' key, other sites can be queried.",
)
def console(directory: Path | None, at: str | None, port: int | None, host: str, config: Path | None) -> None:
    """Serve the operator's console: problems, causes, forecasts, recommendations and the log.

    Without a SITE it shows a simulated town, and stores nothing.

    \b
    Examples:
      roadword console
      roadword console town --at 2024-03-13T08:15
      roadword console town --config /etc/roadword
    """
    import asyncio

    from roadword.node.advisor.history import Site

    with require_extra("roadside"):
        from roadword.node.roadside.console.standalone_server import describe_console, serve_console

    logging.basicConfig(format="%(message)s")
    config = config / CONFIG_FILENAME if config and config.is_dir() else config
    with ExitStack() as exit_stack:
        site = Site(
            directory
            or _create_demo_site(Path(exit_stack.enter_context(TemporaryDirectory())) / "Simulated town")
        )
        info = describe_console(site, at if directory else at or "last", config)

        def print_url(url: str) -> None:
            click.echo(f"The console is at {url}{'' if directory else ' with simulated data'}. Ctrl-C exits.")

        ports = [DEFAULT_PORT, 0] if port is None else [port]
        asyncio.run(serve_console(site.directory, info, host, ports, config, print_url))


def _create_demo_site(directory: Path) -> Path:
    for entry in entry_points(group=DEMO_GROUP, name="demo"):
        with show_progress("Simulating a town"):
            entry.load()(directory)
        return directory
    raise RoadwordError("the simulated town is not installed; install Roadword again, or name a SITE")
