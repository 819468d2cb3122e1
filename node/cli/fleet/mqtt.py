"""`roadword mqtt`: the backend's commands, which seal and open MQTT payloads."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from roadword.node.cli.options import config_argument, parse_point
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.daemon.config import Paths


@click.group()
def mqtt() -> None:
    """Read what the fleet publishes, or send a vehicle a destination.

    Both need an office, or a configuration with the fleet key, that has an [mqtt] table.

    \b
    Examples:
      roadword mqtt watch
      roadword mqtt go van-7 --to 41.88,-87.63
    """


@mqtt.command()
@config_argument
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after this many lines.")
def watch(file: Path, count: int | None) -> None:
    """Print each report, status and reply as one line of JSON.

    \b
    Examples:
      roadword mqtt watch
      roadword mqtt watch office --count 10
    """
    import asyncio

    from roadword.node.daemon.mqtt.backend_client import BackendClient

    async def print_messages() -> None:
        line_count = 0
        async for message in BackendClient(file, _read_keys).iter_messages():
            click.echo(json.dumps(message))
            if (line_count := line_count + 1) == count:
                return

    asyncio.run(print_messages())


@mqtt.command()
@click.argument("name")
@config_argument
@click.option("--to", metavar="LAT,LON", help="The destination.")
@click.option("--nowhere", is_flag=True, help="End the trip.")
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(0, 300),
    default=5,
    metavar="SECONDS",
    help="How long to wait for the vehicle's reply.",
)
def go(name: str, file: Path, to: str | None, nowhere: bool, timeout_s: int) -> None:
    """Send a destination to the vehicle NAME, which must have remote_destinations on.

    Prints whether the vehicle accepted it. A rejection is an error.

    \b
    Examples:
      roadword mqtt go van-7 --to 41.88,-87.63
      roadword mqtt go van-7 --nowhere
    """
    import asyncio

    from roadword.node.daemon.mqtt.backend_client import BackendClient

    if nowhere == bool(to):
        raise RoadwordError("exactly one of --to LAT,LON and --nowhere is required")
    reply = asyncio.run(
        BackendClient(file, _read_keys).send_destination(
            name, parse_point(to, "--to") if to else None, timeout_s
        )
    )
    if reply is None:
        click.echo(
            f"No reply from {name} in {timeout_s} s. The broker has the destination, "
            f"and {name} applies it if it arrives within five minutes."
        )
    elif reply.error:
        raise RoadwordError(f"{name} refused the destination: {reply.error}")
    else:
        click.echo(f"{name} accepted the destination.")


def _read_keys(paths: Paths) -> list[bytes]:
    from roadword.node.daemon.fleet.credentials import read_current_keys
    from roadword.node.office.config import REGISTRY
    from roadword.node.office.registry import read_registry

    if paths.get_secret_path(REGISTRY).exists():
        return [read_registry(paths).fleet_key]
    return read_current_keys(paths)
