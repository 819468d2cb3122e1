"""The office's cryptography: creates enrollments and signs manifests, with no I/O."""

from collections.abc import Iterable

import msgspec
from nacl.encoding import RawEncoder
from nacl.hash import blake2b
from nacl.secret import Aead
from nacl.signing import SigningKey
from nacl.utils import random

from roadword.node.security.enrollment import KEY_CONTEXT, ROLLOUT_CONTEXT, Enrollment
from roadword.node.security.key_tree import compute_cover, get_path
from roadword.node.security.manifest import Manifest, ManifestBody, Rollout, UpdateFile, sign_manifest


class Authority:
    """Derives the signing key, the transport key and the tree keys from the secret `seed`."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        self._signing_key = SigningKey(self._derive_key(b"signing"))
        self.public_key = bytes(self._signing_key.verify_key)
        self.transport_key = self._derive_key(b"transport")

    def create_enrollment(self, name: str, device_index: int, manifest_file: bytes) -> Enrollment:
        """Return the enrollment of the device `name`, which starts with `manifest_file`."""
        tree_keys = tuple(self._derive_key(b"tree", tree_node) for tree_node in get_path(device_index))
        return Enrollment(name, device_index, self.public_key, self.transport_key, tree_keys, manifest_file)

    def issue_manifest(
        self,
        version: int,
        fleet_key: bytes,
        revoked_indexes: Iterable[int],
        rollout: Rollout,
        allows_shared_key: bool = False,
    ) -> Manifest:
        """Return a manifest from which every device except `revoked_indexes` obtains `fleet_key`."""
        nonce = random(Aead.NONCE_SIZE)
        wrapped_keys = {
            tree_node: Aead(self._derive_key(b"tree", tree_node))
            .encrypt(fleet_key, KEY_CONTEXT, nonce)
            .ciphertext
            for tree_node in compute_cover(revoked_indexes)
        }
        sealed_rollout = bytes(Aead(fleet_key).encrypt(msgspec.msgpack.encode(rollout), ROLLOUT_CONTEXT))
        body = ManifestBody(allows_shared_key, nonce, wrapped_keys, sealed_rollout)
        return sign_manifest(self._signing_key, version, body)

    def describe_file(self, sha256: str, size: int) -> UpdateFile:
        """Return the manifest's entry for a file. Its key depends only on the content."""
        return UpdateFile(sha256, size, self._derive_key(b"file", data=sha256.encode()))

    def _derive_key(self, purpose: bytes, index: int = 0, data: bytes = b"") -> bytes:
        """Keyed BLAKE2b with the subkey's index as the salt, as in libsodium's crypto_kdf."""
        salt = index.to_bytes(8, "little")
        return blake2b(data, Aead.KEY_SIZE, self._seed, salt, purpose, RawEncoder)
