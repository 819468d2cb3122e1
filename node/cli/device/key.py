"""`roadword key`: rotate a fleet's key while it runs."""

from collections.abc import Callable
from pathlib import Path

import click

from roadword.node.cli.options import config_argument
from roadword.node.common.errors import RoadwordError

DISTRIBUTION_HINT = "Copy the file to every node and reload each"


@click.group()
def key() -> None:
    """Change a shared fleet key in three steps, while the fleet runs.

    After each step, copy secrets/fleet.key to every node and reload it. Nodes that are one step
    apart still exchange frames.

    \b
    Examples:
      roadword key add
      roadword key switch
      roadword key retire
    """


@key.command()
@config_argument
def add(file: Path) -> None:
    """Step 1: generate a new key, which opens frames but does not seal them yet.

    \b
    Examples:
      roadword key add /etc/roadword
    """
    from roadword.node.security.encryption import generate_key

    def update_keys(keys: list[bytes]) -> list[bytes]:
        if len(keys) > 1:
            raise RoadwordError("a key rotation is in progress; finish it with `key switch` and `key retire`")
        return [*keys, generate_key()]

    _edit_key_file(file, update_keys, f"{DISTRIBUTION_HINT}; then run `roadword key switch`.")


@key.command()
@config_argument
def switch(file: Path) -> None:
    """Step 2: seal with the other key. Running it again switches back.

    \b
    Examples:
      roadword key switch /etc/roadword
    """

    def update_keys(keys: list[bytes]) -> list[bytes]:
        if len(keys) < 2:
            raise RoadwordError("there is only one key; run `roadword key add` first")
        return [keys[-1], *keys[:-1]]

    _edit_key_file(file, update_keys, f"{DISTRIBUTION_HINT}; then run `roadword key retire`.")


@key.command()
@config_argument
def retire(file: Path) -> None:
    """Step 3: keep only the key that seals.

    Before step 2, that is the old key, so this cancels the change.

    \b
    Examples:
      roadword key retire /etc/roadword
    """

    def update_keys(keys: list[bytes]) -> list[bytes]:
        if len(keys) < 2:
            raise RoadwordError("there is only one key; to replace it, run `roadword key add` first")
        return keys[:1]

    _edit_key_file(file, update_keys, f"{DISTRIBUTION_HINT}.")


def _edit_key_file(file: Path, update_keys: Callable[[list[bytes]], list[bytes]], hint: str) -> None:
    from roadword.node.daemon.config import ENROLLMENT, FLEET_KEY, find_paths
    from roadword.node.security.keys import compute_fingerprint, format_keys, read_keys, write_secret

    path = find_paths(file).get_secret_path(FLEET_KEY)
    if path.with_name(ENROLLMENT).exists():
        raise RoadwordError(
            "this device is enrolled; change the key with `roadword fleet rotate` at its office"
        )
    keys = update_keys(read_keys(path))
    write_secret(path, format_keys(keys))
    fingerprints = [compute_fingerprint(key) for key in keys]
    click.echo(f"{path} seals with {fingerprints[0]} and opens with {', '.join(fingerprints)}.")
    click.echo(hint)
