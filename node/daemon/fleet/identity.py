"""A running device's keys. If it is enrolled, they follow the manifest, which this module stores."""

import logging
import os
from collections.abc import Callable
from typing import Any

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Paths
from roadword.node.daemon.fleet.credentials import Credentials, get_manifest_path, load_membership
from roadword.node.daemon.monitoring.health import Health
from roadword.node.security.encryption import Keyring
from roadword.node.security.keys import compute_fingerprint
from roadword.node.security.link_security import LinkSecurity
from roadword.node.security.manifest import encode_manifest
from roadword.node.security.manifest_exchange import ManifestExchange
from roadword.node.security.membership import Membership

log = logging.getLogger(__name__)

REVOKED_WARNING = "the office has revoked this device, so it has no key and sends nothing; enroll it again"
LOST_WARNING = (
    "the stored manifest is unreadable, so there is no key until the node receives the current one; "
    "if this persists, run `roadword fleet apply`"
)


class Identity:
    """The constructor writes nothing. `observers` are called after a reload and a new manifest."""

    def __init__(self, credentials: Credentials, paths: Paths, health: Health) -> None:
        self.keyring = Keyring([])
        self.security = LinkSecurity(self.keyring)
        self.membership: Membership | None = None
        self.observers: list[Callable[[], object]] = []
        self._paths, self._health = paths, health
        self._needs_save = False
        self.set_credentials(credentials)

    def set_credentials(self, credentials: Credentials) -> None:
        """Apply `credentials`. An enrolled device stays enrolled until it restarts."""
        shared_keys, enrollment = credentials
        if enrollment and not (self.membership and self.membership.enrollment == enrollment):
            self.membership = load_membership(self._paths, enrollment, shared_keys, self.keyring)
            self.membership.observers.append(self._handle_installation)
            self.security = ManifestExchange(self.membership, os.urandom(32))
        elif self.membership:
            self.membership.set_shared_keys(shared_keys)
        else:
            self.keyring.set_keys(shared_keys)
        self.save_manifest()
        self._notify_observers()

    def install_file(self, data: bytes) -> bool:
        """Install the manifest file `data`, and return whether it was new. Raises RoadwordError."""
        if not self.membership:
            raise RoadwordError("the node is not enrolled; run `roadword init --enrollment`, and reload it")
        return self.membership.install_file(data)

    def save_manifest(self) -> None:
        """Store the manifest if it is unsaved, and update the warning. Call it periodically to retry."""
        if not (membership := self.membership):
            return
        warning = None if membership.has_key else REVOKED_WARNING if membership.is_revoked else LOST_WARNING
        if self._needs_save:
            try:
                with open_atomic(get_manifest_path(self._paths, membership.enrollment)) as file:
                    file.write(encode_manifest(membership.manifest))
                self._needs_save = False
            except RoadwordError as error:
                warning = f"{error}; after a restart the node would need the manifest again"
        self._health.set_warning("manifest", warning)

    def get_status(self) -> dict[str, Any] | None:
        """Return the `fleet` section of the status, or None if the device is not enrolled."""
        if not (membership := self.membership):
            return None
        return {
            "name": membership.enrollment.name,
            "office": membership.enrollment.office_fingerprint,
            "manifest_version": membership.manifest.version,
            "revoked": membership.is_revoked,
        }

    def _handle_installation(self) -> None:
        """Runs before any frame is sealed with the new key, so a power cut cannot undo a visible switch."""
        assert self.membership
        self._needs_save = True
        self.save_manifest()
        key = compute_fingerprint(self.keyring.keys[0]) if self.membership.has_key else "none"
        log.info("manifest %d, key %s", self.membership.manifest.version, key)
        self._notify_observers()

    def _notify_observers(self) -> None:
        for observer in self.observers:
            observer()
