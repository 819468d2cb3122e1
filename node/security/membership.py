"""An enrolled device's current manifest, and the keys that follow from it."""

from collections.abc import Callable, Sequence

from roadword.node.common.errors import RoadwordError
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.security.enrollment import Enrollment
from roadword.node.security.manifest import Manifest, Update, assemble_manifest, verify_page

MAX_PENDING_MANIFESTS = 2  # so that one stray page of a later manifest does not block an earlier one


class Membership:
    """Keeps `keyring` equal to the keys of the newest manifest, and assembles the next one from pages.

    `shared_keys` are those of a fleet that is still enrolling. They stay in use until the first key rotation.
    With `is_manifest_lost`, the device has no key until it receives a newer manifest than `manifest`, or
    an operator confirms `manifest` with `install_file`.
    """

    def __init__(
        self,
        enrollment: Enrollment,
        manifest: Manifest,
        keyring: Keyring,
        shared_keys: Sequence[bytes] = (),
        is_manifest_lost: bool = False,
    ) -> None:
        self.enrollment, self.manifest, self.keyring = enrollment, manifest, keyring
        self.is_manifest_lost = is_manifest_lost
        self.observers: list[Callable[[], object]] = []  # called after each installation
        self.previous_keyring: Keyring | None = None  # only recognises outdated neighbours
        self._pending: dict[tuple[int, bytes], dict[int, bytes]] = {}  # by version and digest, then index
        self._grant = None if is_manifest_lost else enrollment.open_manifest(manifest)
        self.set_shared_keys(shared_keys)

    @property
    def has_key(self) -> bool:
        return self._grant is not None

    @property
    def is_revoked(self) -> bool:
        return not (self._grant or self.is_manifest_lost)

    @property
    def pending_version(self) -> int:
        """The version of the newest incomplete manifest, or 0."""
        return max(self._pending)[0] if self._pending else 0

    @property
    def pending_indexes(self) -> list[int]:
        """The received pages of the newest incomplete manifest."""
        return list(self._pending[max(self._pending)]) if self._pending else []

    @property
    def update(self) -> Update | None:
        """The files that this device should run, or None if it cannot open the manifest."""
        return self._grant.rollout.get_update(self.enrollment.device_index) if self._grant else None

    def set_shared_keys(self, shared_keys: Sequence[bytes]) -> None:
        """Replace `shared_keys`, and update the keyring."""
        self.shared_keys = list(shared_keys)
        if not self._grant:
            keys = [generate_key()]  # opens nothing
        elif self.manifest.body.allows_shared_key:
            keys = list(dict.fromkeys([*shared_keys, self._grant.fleet_key]))
        else:
            keys = [self._grant.fleet_key]
        self.keyring.set_keys(keys)

    def install_manifest(self, manifest: Manifest) -> bool:
        """Switch to the verified `manifest` and return True, unless its version is not newer."""
        if manifest.version <= self.manifest.version:
            return False
        self._switch_manifest(manifest)
        return True

    def _switch_manifest(self, manifest: Manifest) -> None:
        previous_keys = self.keyring.keys
        self.manifest, self._grant = manifest, self.enrollment.open_manifest(manifest)
        self.is_manifest_lost = False
        self.set_shared_keys(self.shared_keys)
        if self.keyring.keys != previous_keys:
            self.previous_keyring = Keyring(previous_keys)
        self._pending = {key: pages for key, pages in self._pending.items() if key[0] > manifest.version}
        for observer in self.observers:
            observer()

    def add_page(self, signed_page: bytes) -> bool:
        """Store `signed_page`, and install its manifest once it is complete. Return whether it was new.

        Raises RoadwordError for an invalid signature.
        """
        page = verify_page(self.enrollment.authority_key, signed_page)
        if page.version <= self.manifest.version:
            return False
        pages = self._pending.setdefault(key := (page.version, page.digest), {})
        if page.index in pages:
            return False
        pages[page.index] = signed_page
        if len(pages) == page.count:
            signed_pages = [pages[index] for index in range(page.count)]
            return self.install_manifest(assemble_manifest(self.enrollment.authority_key, signed_pages))
        if len(self._pending) > MAX_PENDING_MANIFESTS:
            del self._pending[min(self._pending)]
        return key in self._pending

    def install_file(self, data: bytes) -> bool:
        """Install the manifest file `data`, and return False if the device has this version already.

        Raises RoadwordError if it is invalid or older.
        """
        manifest = self.enrollment.decode_manifest(data)
        if manifest.version < self.manifest.version:
            raise RoadwordError(
                f"manifest {manifest.version} is older than the node's, which is {self.manifest.version}"
            )
        if self.is_manifest_lost:  # `add_page` cannot do this: a page of the same version may be a replay
            self._switch_manifest(manifest)
            return True
        return self.install_manifest(manifest)
