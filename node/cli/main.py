"""The `roadword` command. Subcommands are imported lazily, to keep startup fast."""

import atexit
import gc
import os
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import click

from roadword.node.common.errors import RoadwordError

ENTRY_POINT_GROUP = "roadword.commands"
BUILT_IN_COMMANDS = {
    "map": "roadword.node.cli.device.maps:map_commands",
    "route": "roadword.node.cli.device.route:route",
    "init": "roadword.node.cli.device.init:init",
    "run": "roadword.node.cli.device.run:run",
    "check": "roadword.node.cli.device.check:check",
    "status": "roadword.node.cli.device.status:status",
    "reload": "roadword.node.cli.device.status:reload",
    "key": "roadword.node.cli.device.key:key",
    "fleet": "roadword.node.cli.fleet.office:fleet",
    "mqtt": "roadword.node.cli.fleet.mqtt:mqtt",
    "export": "roadword.node.cli.fleet.export:export",
    "units": "roadword.node.cli.device.systemd_units:units",
    "replay": "roadword.node.cli.device.replay:replay",
    "history": "roadword.node.cli.site.history:history",
    "forecast": "roadword.node.cli.site.forecast:forecast",
    "fill": "roadword.node.cli.site.fill:fill",
    "backtest": "roadword.node.cli.site.backtest:backtest",
    "calendar": "roadword.node.cli.site.calendar:calendar",
    "tune": "roadword.node.cli.site.tune:tune",
    "advise": "roadword.node.cli.site.advise:advise",
    "alarms": "roadword.node.cli.site.alarms:alarms",
    "report": "roadword.node.cli.site.report:report",
    "match": "roadword.node.cli.site.match:match",
    "console": "roadword.node.cli.site.console:console",
}


def _disable_summary_truncation(command: click.Command) -> None:
    """Prevent click from truncating the summaries of `command` and its subcommands in help text."""
    command.short_help = command.get_short_help_str(limit=200)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _disable_summary_truncation(subcommand)


class LazyGroup(click.Group):
    @cached_property
    def _targets(self) -> dict[str, str]:
        from importlib.metadata import entry_points  # slow, and a built-in command does not need it

        return {
            entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)
        } | BUILT_IN_COMMANDS

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._targets)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = BUILT_IN_COMMANDS.get(cmd_name) or self._targets.get(cmd_name)
        command: click.Command | None = resolve_name(target) if target else None
        if command:
            _disable_summary_truncation(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RoadwordError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from error
        except BrokenPipeError:
            raise  # click exits silently on a closed pipe
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(message) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="roadword")
def main() -> None:
    """Spread road travel times between vehicles by short-range broadcast, with no server.

    \b
    Examples:
      roadword simulate --map city.osm.pbf              # estimate the benefit on a map
      roadword init /etc/roadword --interface wlan0     # set up a vehicle
      roadword history import counts.csv --into town    # start a sensor history
      roadword console                                  # see a simulated town
    """
    # The arrays are small, so BLAS worker threads would only use memory and compete with the nodes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # skips the final garbage collection's traversal of all objects
