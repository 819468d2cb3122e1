"""Reads a device's shared keys, its enrollment and its stored manifest."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import ENROLLMENT, FLEET_KEY, Paths
from roadword.node.security.encryption import Keyring
from roadword.node.security.enrollment import Enrollment, read_enrollment
from roadword.node.security.keys import read_keys
from roadword.node.security.membership import Membership


class Credentials(NamedTuple):
    """At least one of the two is set."""

    shared_keys: list[bytes]
    enrollment: Enrollment | None


def read_credentials(get_path: Callable[[str], Path]) -> Credentials:
    """Return the credentials in the secret files that `get_path` locates by name."""
    key_file, enrollment_file = get_path(FLEET_KEY), get_path(ENROLLMENT)
    if not enrollment_file.exists():  # also false under systemd, where the originals are inaccessible
        return Credentials(read_keys(key_file), None)
    try:
        with enrollment_file.open("rb") as file:
            enrollment = read_enrollment(file, enrollment_file)
    except OSError as error:
        raise RoadwordError(f"{enrollment_file}: {error.strerror}") from error
    return Credentials(read_keys(key_file) if key_file.exists() else [], enrollment)


def get_manifest_path(paths: Paths, enrollment: Enrollment) -> Path:
    """Return the file of the newest received manifest. Each office has its own."""
    return paths.state / f"manifest-{enrollment.office_fingerprint}.bin"


def load_membership(
    paths: Paths, enrollment: Enrollment, shared_keys: list[bytes], keyring: Keyring
) -> Membership:
    """Return the membership of `enrollment` under the stored manifest, and set the keys of `keyring`.

    If the stored manifest is unreadable, the enrollment's key may be revoked, so it is not used.
    """
    manifest, is_manifest_lost = enrollment.decode_manifest(), False
    try:
        stored = enrollment.decode_manifest(get_manifest_path(paths, enrollment).read_bytes())
        manifest = stored if stored.version > manifest.version else manifest
    except FileNotFoundError, NotADirectoryError:
        pass
    except OSError, RoadwordError:
        is_manifest_lost = True
    return Membership(enrollment, manifest, keyring, shared_keys, is_manifest_lost)


def read_current_keys(paths: Paths) -> list[bytes]:
    """Return the keys that the node at `paths` uses now. Raises RoadwordError if it has none."""
    shared_keys, enrollment = read_credentials(paths.get_credential_path)
    if not enrollment:
        return shared_keys
    membership = load_membership(paths, enrollment, shared_keys, Keyring([]))
    if not membership.has_key:
        cause = "revokes this device" if membership.is_revoked else "is unreadable"
        raise RoadwordError(f"no fleet key: {get_manifest_path(paths, enrollment)} {cause}")
    return membership.keyring.keys
