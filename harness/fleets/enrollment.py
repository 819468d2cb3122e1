"""Enrolls simulated nodes, for a scenario with a [revocation] table."""

from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.seeding import create_generator, derive_seed
from roadword.node.security.authority import Authority
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.security.manifest import Rollout, encode_manifest
from roadword.node.security.manifest_exchange import ManifestExchange
from roadword.node.security.membership import Membership


class SimulatedOffice:
    """`key` is unique to the run. The revoked devices are enrolled, but not among the simulated nodes."""

    def __init__(self, config: FleetConfig, key: bytes) -> None:
        revocation = config.scenario.revocation
        assert revocation
        self._seed, self._authority = config.seed, Authority(key)
        self._manifest = self._authority.issue_manifest(1, key, (), Rollout())
        device_count = max(revocation.enrolled, config.scenario.node_count + revocation.revoked)
        indexes = create_generator(config.seed, "enrollment").permutation(device_count).tolist()
        self._revoked_indexes, self._device_indexes = (
            indexes[: revocation.revoked],
            indexes[revocation.revoked :],
        )

    def create_membership(self, index: int, keyring: Keyring) -> Membership:
        """Return the membership of node `index`, which controls `keyring`."""
        manifest_file = encode_manifest(self._manifest)
        enrollment = self._authority.create_enrollment(str(index), self._device_indexes[index], manifest_file)
        return Membership(enrollment, self._manifest, keyring)

    def create_exchange(self, index: int, boot_count: int, stored: Membership) -> ManifestExchange:
        """Return the exchange of node `index` at a boot. As on a device, only the manifest persists."""
        membership = Membership(stored.enrollment, stored.manifest, stored.keyring)
        return ManifestExchange(membership, derive_seed(self._seed, index, boot_count))

    def install_revocation(self, membership: Membership) -> None:
        """Issue the manifest that revokes the devices, and pass it to `membership`."""
        membership.install_manifest(
            self._authority.issue_manifest(2, generate_key(), self._revoked_indexes, Rollout())
        )
