"""`roadword fleet`: the office's commands."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from roadword.node.cli.options import CONFIG_FILENAME, FILE_TYPE, json_option, out_option
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.daemon.config import Paths
    from roadword.node.office.config import OfficeConfig
    from roadword.node.office.registry import Registry

FILE_KINDS = ("map", "model", "settings")
office_argument = click.argument("office", type=FILE_TYPE)


@click.group()
def fleet() -> None:
    """Enroll and revoke devices, roll out updates, and serve the fleet page.

    OFFICE is a directory that holds the fleet's keys and its list of devices.

    \b
    Examples:
      roadword fleet create office
      roadword fleet enroll office van-7 -o van-7.enrollment
      roadword fleet revoke office van-7
      roadword fleet serve office
    """


@fleet.command()
@office_argument
@click.option("--join", type=FILE_TYPE, metavar="KEYFILE", help="The fleet.key of a fleet that is running.")
def create(office: Path, join: Path | None) -> None:
    """Create an office, for a new fleet or one that has a shared key.

    \b
    Examples:
      roadword fleet create office
      roadword fleet create office --join fleet.key
    """
    from roadword.node.office.registry import create_office
    from roadword.node.security.keys import compute_fingerprint, read_keys

    registry = create_office(office, read_keys(join)[0] if join else None)
    click.echo(f"Created office {compute_fingerprint(registry.authority.public_key)} in {office}.")
    click.echo("Keep it secret and backed up. To use a broker, fill in [mqtt] in its roadword.toml.")
    click.echo(f"Next: roadword fleet enroll {office} NAME -o NAME.enrollment")


@fleet.command()
@office_argument
@click.argument("name")
@out_option("The enrollment, which is secret; - prints it.")
def enroll(office: Path, name: str, output: Path) -> None:
    """Add the device NAME, and write the file for its `roadword init --enrollment`.

    \b
    Examples:
      roadword fleet enroll office van-7 -o van-7.enrollment
      roadword fleet enroll office van-8 -o - | ssh van-8 roadword init /etc/roadword --enrollment -
    """
    from msgspec.structs import replace

    from roadword.node.office.config import load_office
    from roadword.node.office.registry import lock_registry, read_registry, save_registry
    from roadword.node.office.rollout import get_files_directory
    from roadword.node.security.enrollment import format_enrollment
    from roadword.node.security.keys import open_secret

    _, paths = load_office(office)
    _check_output(output, paths)
    with lock_registry(paths):
        registry = read_registry(paths)
        enrollment = registry.enroll_device(name)
        if map_file := registry.rollout.stable.map:
            enrollment = replace(enrollment, map=(get_files_directory(paths) / map_file.sha256).read_bytes())
        if str(output) == "-":
            save_registry(paths, registry)
        else:
            # The file appears only after the registry has it, so that every enrollment can be revoked.
            with open_secret(output) as file:
                file.write(format_enrollment(enrollment).encode())
                file.flush()
                save_registry(paths, registry)
    if str(output) == "-":
        click.echo(format_enrollment(enrollment), nl=False)
    else:
        click.echo(f"Enrolled {name}. Move {output} to the device over a private link, and there run:")
        click.echo(f"  roadword init /etc/roadword --interface wlan0 --enrollment {output.name}")


@fleet.command()
@office_argument
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def revoke(office: Path, names: tuple[str, ...]) -> None:
    """Issue a manifest with a new fleet key, which every device but NAME can open.

    \b
    Examples:
      roadword fleet revoke office van-7
    """

    def revoke_devices(registry: Registry, paths: Paths) -> str:
        verb = "Revoked" if registry.revoke_devices(names) else "Already revoked:"
        return f"{verb} {', '.join(names)}. Also remove its account from the broker, if it has one."

    _change_registry(office, revoke_devices)


@fleet.command()
@office_argument
def rotate(office: Path) -> None:
    """Issue a manifest with a new fleet key. Nodes that are not enrolled cannot open it.

    \b
    Examples:
      roadword fleet rotate office
    """

    def rotate_key(registry: Registry, paths: Paths) -> str:
        registry.rotate_key()
        return "Rotated the fleet key."

    _change_registry(office, rotate_key)


@fleet.command()
@office_argument
@click.option("--map", type=FILE_TYPE, metavar="MAP", help="A built map, or a source to build it from.")
@click.option("--model", type=FILE_TYPE, metavar="FILE.onnx", help="A ranker from `roadword train`.")
@click.option("--settings", type=FILE_TYPE, metavar="FILE.toml", help="A file with `policy` or [node].")
@click.option(
    "--unset",
    type=click.Choice(FILE_KINDS, case_sensitive=False),
    multiple=True,
    help="Return to each device's own.",
)
@click.option("--device", "names", metavar="NAME", multiple=True, help="Change only this canary device.")
@click.option("--promote", is_flag=True, help="Give every device the canary devices' files.")
@click.option("--cancel", is_flag=True, help="Return the canary devices to the fleet's files.")
def update(
    office: Path,
    unset: tuple[str, ...],
    names: tuple[str, ...],
    promote: bool,
    cancel: bool,
    **sources: Path | None,
) -> None:
    """Roll out a map, a model or settings, to a few devices first or to all.

    \b
    Examples:
      roadword fleet update office --map city.map --device van-7 --device van-8
      roadword fleet update office --promote
      roadword fleet update office --settings settings.toml
    """
    from tempfile import TemporaryDirectory

    from roadword.node.office.config import load_office
    from roadword.node.office.rollout import change_rollout, prepare_file, store_file
    from roadword.node.security.manifest import Rollout, UpdateFile

    if promote + cancel + any((*sources.values(), unset, names)) != 1:
        raise RoadwordError(
            "expected one of: --promote; --cancel; --map, --model, --settings, --unset or --device"
        )
    if conflicts := [kind for kind in unset if sources[kind]]:
        raise RoadwordError(f"--{conflicts[0]} and --unset {conflicts[0]} are mutually exclusive")

    def update_rollout(registry: Registry, paths: Paths) -> str:
        rollout = registry.rollout
        if promote or cancel:
            if not rollout.canary_indexes:
                raise RoadwordError("there are no canary devices; start a rollout with --device")
            rollout = Rollout(rollout.canary if promote else rollout.stable)
        else:
            files: dict[str, UpdateFile | None] = dict.fromkeys(unset)
            files |= {kind: store_file(paths, registry, path) for kind, path in prepared.items()}
            rollout = change_rollout(registry, files, names)
        registry.rollout = rollout
        registry.issue_manifest()
        return _format_rollout(registry)

    load_office(office)  # fails before a long build
    with TemporaryDirectory() as directory:
        prepared = {kind: prepare_file(kind, path, Path(directory)) for kind, path in sources.items() if path}
        _change_registry(office, update_rollout, with_files=True)


@fleet.command()
@office_argument
def publish(office: Path) -> None:
    """Put the current manifest and its files on the broker again.

    \b
    Examples:
      roadword fleet publish office
    """
    from roadword.node.office.config import load_office

    config, paths = load_office(office)
    if not config.mqtt:
        raise RoadwordError(f"{paths.file} has no [mqtt] table")
    _publish_manifest(config, paths, with_files=True)


@fleet.command()
@office_argument
@out_option("The manifest, which is not secret; - prints it.")
def manifest(office: Path, output: Path) -> None:
    """Write the current signed manifest, for `roadword fleet apply`.

    \b
    Examples:
      roadword fleet manifest office -o fleet.manifest
    """
    from roadword.node.common.atomic_write import open_atomic
    from roadword.node.office.config import load_office
    from roadword.node.office.registry import read_registry

    _, paths = load_office(office)
    _check_output(output, paths)
    registry = read_registry(paths)
    if str(output) == "-":
        click.echo(registry.manifest, nl=False)
        return
    with open_atomic(output) as file:
        file.write(registry.manifest)
    click.echo(f"Wrote manifest {registry.version} to {output}.")


@fleet.command()
@click.argument("file", type=FILE_TYPE)
@click.argument("node_directory", metavar="NODE_DIR", type=FILE_TYPE)
def apply(file: Path, node_directory: Path) -> None:
    """Pass the manifest FILE to the running node in NODE_DIR, from which it spreads by radio.

    \b
    Examples:
      roadword fleet apply fleet.manifest /etc/roadword
      roadword fleet manifest office -o - | ssh depot roadword fleet apply - /etc/roadword
    """
    import base64

    from roadword.node.daemon.config import find_paths
    from roadword.node.daemon.control_socket import send_command
    from roadword.node.security.manifest import MAX_FILE_BYTES

    with click.open_file(file, "rb") as stream:
        content = base64.b64encode(stream.read(MAX_FILE_BYTES + 1)).decode()
    paths = find_paths(node_directory / CONFIG_FILENAME if node_directory.is_dir() else node_directory)
    result = send_command(paths.control_socket, "apply", 60, manifest=content)
    status = result["status"]["fleet"]
    verb = "switched to" if result["changed"] else "already has"
    click.echo(f"{status['name']} {verb} manifest {status['manifest_version']}.")
    if warning := result["status"]["warnings"].get("manifest"):
        click.secho(f"warning: {warning}", fg="yellow")


@fleet.command("list")
@office_argument
@json_option
def list_devices(office: Path, as_json: bool) -> None:
    """List the enrolled and revoked devices, and the rollout.

    \b
    Examples:
      roadword fleet list office
    """
    from roadword.node.common.timestamps import format_iso_time
    from roadword.node.office.config import load_office
    from roadword.node.office.registry import read_registry

    registry = read_registry(load_office(office)[1])
    devices = [
        {
            "name": device.name,
            "enrolled": format_iso_time(1000 * device.enrolled_s),
            "revoked": format_iso_time(device.revoked_s and 1000 * device.revoked_s),
        }
        for device in registry.devices
    ]
    if as_json:
        rollout = registry.rollout
        document = {
            "manifest_version": registry.version,
            "devices": devices,
            "files": rollout.stable.hashes,
            "canary_files": rollout.canary.hashes if rollout.canary_indexes else None,
            "canary_devices": [registry.devices[index].name for index in rollout.canary_indexes],
        }
        click.echo(json.dumps(document, indent=2))
        return
    width = max((len(device.name) for device in registry.devices), default=0)
    for device in devices:
        revocation = f", revoked {device['revoked']}" if device["revoked"] else ""
        click.echo(f"{device['name']:<{width}}  enrolled {device['enrolled']}{revocation}")
    click.echo(f"Manifest {registry.version}. {_format_rollout(registry)}")


@fleet.command()
@office_argument
@click.option("--listen", metavar="ADDRESS:PORT", help="Overrides http.listen.  [default: 127.0.0.1:8480]")
def serve(office: Path, listen: str | None) -> None:
    """Serve the fleet page, its API and Prometheus metrics until stopped.

    \b
    Examples:
      roadword fleet serve office
    """
    from msgspec.structs import asdict, replace

    from roadword.node.common.toml_file import convert_settings
    from roadword.node.daemon.lifecycle import run_service
    from roadword.node.office.config import OfficeHttpConfig, load_office
    from roadword.node.office.server import OfficeServer

    config, paths = load_office(office)
    if listen:
        http = convert_settings(asdict(config.http) | {"listen": listen}, OfficeHttpConfig, "--listen")
        config = replace(config, http=http)
    run_service(lambda: OfficeServer(config, paths))


def _change_registry(
    office: Path, change: Callable[[Registry, Paths], str], with_files: bool = False
) -> None:
    """Apply `change` under the lock, print its result, and publish the manifest if there is a broker."""
    from roadword.node.office.config import load_office
    from roadword.node.office.registry import lock_registry, read_registry, save_registry

    config, paths = load_office(office)
    with lock_registry(paths):
        registry = read_registry(paths)
        summary = change(registry, paths)
        save_registry(paths, registry)
    click.echo(summary)
    if config.mqtt:
        _publish_manifest(config, paths, with_files)
        return
    click.echo(f"Manifest {registry.version} spreads by radio once one running node has it:")
    click.echo(f"  roadword fleet manifest {office} -o fleet.manifest")
    click.echo("  roadword fleet apply fleet.manifest NODE_DIR")
    if with_files:
        click.echo(
            f"Devices fetch files from a broker: fill in [mqtt], and run `roadword fleet publish {office}`."
        )


def _publish_manifest(config: OfficeConfig, paths: Paths, with_files: bool) -> None:
    import asyncio

    from roadword.node.office.publisher import publish_office

    assert config.mqtt
    try:
        version = asyncio.run(publish_office(config.mqtt, paths, with_files))
    except RoadwordError as error:
        raise RoadwordError(
            f"the manifest is issued, but not published: {error}. "
            "Retry with `roadword fleet publish`, or use `fleet manifest` and `fleet apply`"
        ) from error
    click.echo(f"Published manifest {version} on {config.mqtt.host}.")


def _check_output(output: Path, paths: Paths) -> None:
    from roadword.node.office.config import REGISTRY
    from roadword.node.office.rollout import get_files_directory

    directories = paths.get_secret_path(REGISTRY).parent.resolve(), get_files_directory(paths).resolve()
    if output.resolve() == paths.file.resolve() or output.resolve().parent in directories:
        raise RoadwordError(f"--out: {output} is among the office's own files")


def _format_rollout(registry: Registry) -> str:
    rollout = registry.rollout
    groups = {"The fleet": rollout.stable}
    if rollout.canary_indexes:
        groups[", ".join(registry.devices[index].name for index in rollout.canary_indexes)] = rollout.canary
    lines = []
    for group, group_update in groups.items():
        files = ", ".join(f"{kind} (SHA-256 {sha256[:12]})" for kind, sha256 in group_update.hashes.items())
        lines.append(f"{group}: {files or 'no files from the office'}.")
    return "\n".join(lines)
