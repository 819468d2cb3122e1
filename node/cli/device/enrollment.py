"""The enrollment steps of `roadword init`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.security.enrollment import Enrollment


def read_enrollment_option(path: Path) -> Enrollment:
    """Return the enrollment in the file `path`, or in standard input if it is `-`."""
    from roadword.node.security.enrollment import read_enrollment

    with click.open_file(path, "rb") as file:
        return read_enrollment(file, "input" if str(path) == "-" else path)  # type: ignore[arg-type]


def install_enrollment(enrollment: Enrollment, config_file: Path) -> None:
    """Store `enrollment` among the secrets of `config_file`, and its map if the node has none."""
    from msgspec.structs import replace

    from roadword.node.common.atomic_write import open_atomic
    from roadword.node.daemon.config import ENROLLMENT, FLEET_KEY, find_paths, read_config_tables
    from roadword.node.security.enrollment import format_enrollment
    from roadword.node.security.keys import read_keys, write_secret

    paths, manifest = find_paths(config_file), enrollment.decode_manifest()
    if "radio" not in (values := read_config_tables(config_file)):
        raise RoadwordError(f"{config_file} has no [radio] table, so it is not a node's configuration")
    key_file, grant = paths.get_secret_path(FLEET_KEY), enrollment.open_manifest(manifest)
    shared_keys = read_keys(key_file) if key_file.exists() else []
    if (
        enrollment.map
        and "map" in values
        and not (map_path := paths.resolve_path(str(values["map"]))).exists()
    ):
        with open_atomic(map_path) as file:
            file.write(enrollment.map)
        click.echo(f"Wrote the fleet's map to {map_path}.")
    write_secret(paths.get_secret_path(ENROLLMENT), format_enrollment(replace(enrollment, map=b"")))
    click.echo(f"This node is enrolled as {enrollment.name}, with office {enrollment.office_fingerprint}.")
    if shared_keys and grant and manifest.body.allows_shared_key and grant.fleet_key not in shared_keys:
        click.echo(
            "The office was created without --join. Until its first key rotation, this node seals with "
            f"{key_file}, which the office and newly installed nodes cannot open."
        )
