"""Common command-line options and argument parsers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from roadword.node.common.errors import RoadwordError

CONFIG_FILENAME = "roadword.toml"
SYSTEM_CONFIG_DIRECTORY = Path("/etc/roadword")
FILE_TYPE = click.Path(path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
at_option = click.option(
    "--at",
    metavar="TIME",
    help="A time in the site's time zone, or 'last' for its last reading.  [default: now]",
)


def out_option[F: Callable[..., Any]](
    help: str, metavar: str = "FILE", required: bool = True
) -> Callable[[F], F]:
    """Return a decorator that adds -o/--out, passed to the command as `output`."""
    return click.option(
        "-o", "--out", "output", type=FILE_TYPE, metavar=metavar, required=required, help=help
    )


def _resolve_config_path(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path:
    if path:
        return path / CONFIG_FILENAME if path.is_dir() else path
    return (
        SYSTEM_CONFIG_DIRECTORY / CONFIG_FILENAME
        if not Path(CONFIG_FILENAME).exists() and SYSTEM_CONFIG_DIRECTORY.exists()
        else Path(CONFIG_FILENAME)
    )


def config_argument[F: Callable[..., Any]](command: F) -> F:
    """Add the argument CONFIG, a file or its directory, passed to `command` as `file`.

    The default is $ROADWORD_CONFIG, then the working directory, then /etc/roadword.
    """
    return click.argument(
        "file",
        metavar="[CONFIG]",
        required=False,
        type=FILE_TYPE,
        envvar="ROADWORD_CONFIG",
        callback=_resolve_config_path,
    )(command)


def parse_point(text: str, option: str) -> tuple[float, float]:
    """Parse `text` as LAT,LON in degrees. An error names `option`."""
    try:
        lat, lon = map(float, text.replace(",", " ").split())
        if abs(lat) <= 90 and abs(lon) <= 180:
            return lat, lon
    except ValueError:
        pass
    raise RoadwordError(f"{option}: {text!r} is not LAT,LON in degrees, such as 41.88,-87.63")
