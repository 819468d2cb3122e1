"""An enrollment: a device's identity in a fleet, and the secrets that open manifests."""

from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from msgspec import Meta, Struct
from nacl.secret import Aead

from roadword.node.common.errors import RoadwordError
from roadword.node.security.key_tree import DEPTH, MAX_DEVICES, get_path
from roadword.node.security.keys import compute_fingerprint
from roadword.node.security.manifest import MAX_UPDATE_BYTES, Key, Manifest, Rollout, decode_manifest

FORMAT = 1
MAX_FILE_BYTES = MAX_UPDATE_BYTES * 3 // 2  # a map in base64, and the rest
KEY_CONTEXT, ROLLOUT_CONTEXT = b"#fleet key", b"#rollout"  # associated data; no MQTT topic contains "#"


class Grant(NamedTuple):
    """What a manifest gives a device that is not revoked."""

    fleet_key: bytes
    rollout: Rollout


class Enrollment(Struct, frozen=True, omit_defaults=True):
    name: str
    device_index: Annotated[int, Meta(ge=0, lt=MAX_DEVICES)]
    authority_key: Key  # the office's public Ed25519 key
    transport_key: Key  # seals manifest traffic only, and never changes
    tree_keys: Annotated[tuple[Key, ...], Meta(min_length=DEPTH + 1, max_length=DEPTH + 1)]  # leaf first
    manifest: bytes  # the one that was current at the enrollment
    map: bytes = b""  # the fleet's map, which `roadword init` moves to its own file

    @property
    def office_fingerprint(self) -> str:
        return compute_fingerprint(self.authority_key)

    def decode_manifest(self, data: bytes | None = None) -> Manifest:
        """Verify and return the manifest file `data`; by default, the enrollment's own."""
        return decode_manifest(self.authority_key, self.manifest if data is None else data)

    def open_manifest(self, manifest: Manifest) -> Grant | None:
        """Return the secrets in `manifest`, or None if it revokes this device."""
        body = manifest.body
        for tree_node, tree_key in zip(get_path(self.device_index), self.tree_keys, strict=True):
            if wrapped_key := body.wrapped_keys.get(tree_node):
                fleet_key = Aead(tree_key).decrypt(wrapped_key, KEY_CONTEXT, body.nonce)
                rollout = Aead(fleet_key).decrypt(body.sealed_rollout, ROLLOUT_CONTEXT)
                return Grant(fleet_key, msgspec.msgpack.decode(rollout, type=Rollout))
        return None


class _EnrollmentFile(Struct):
    format: int
    enrollment: msgspec.Raw
    checksum: str  # a damaged tree key would otherwise go unnoticed until a manifest needs it


def format_enrollment(enrollment: Enrollment) -> str:
    """Return the text of an enrollment file."""
    content = msgspec.json.encode(enrollment)
    file = _EnrollmentFile(FORMAT, msgspec.Raw(content), compute_fingerprint(content))
    return msgspec.json.encode(file).decode() + "\n"


def parse_enrollment(data: bytes, source: object) -> Enrollment:
    """Return the enrollment in `data`. Errors name `source`, and never quote a secret."""
    try:
        file = msgspec.json.decode(data.decode("utf-8-sig"), type=_EnrollmentFile)
        if file.format > FORMAT:
            raise RoadwordError(f"{source}: enrollment format {file.format} needs a newer Roadword")
        enrollment = msgspec.json.decode(file.enrollment, type=Enrollment)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RoadwordError(f"{source}: not a complete file from `roadword fleet enroll`") from error
    if compute_fingerprint(msgspec.json.encode(enrollment)) != file.checksum:
        raise RoadwordError(f"{source}: the enrollment is damaged or was edited")
    return enrollment


def read_enrollment(file: BinaryIO, source: object) -> Enrollment:
    """Return the enrollment in the open `file`. Errors name `source`."""
    data = bytearray()
    while len(data) <= MAX_FILE_BYTES and (block := file.read(1 << 20)):
        data += block
        if b"{" not in data[:1024]:
            break
    return parse_enrollment(bytes(data), source)
