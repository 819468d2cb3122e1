"""The manifest: the fleet key and the rollout, in pages that the office signs one by one.

A receiver verifies each page before it stores it, so a forged page cannot corrupt a transfer.
"""

import hashlib
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from roadword.node.common.errors import RoadwordError

FORMAT = 1
FILE_MAGIC = b"roadword-manifest\n"
PAGE_BYTES = 1230  # of the body; a signed, sealed page then fits in one datagram
MAX_PAGES = 256
MAX_FILE_BYTES = 1400 * MAX_PAGES
MAX_UPDATE_BYTES = 500_000_000

type Key = Annotated[bytes, Meta(min_length=32, max_length=32)]


class UpdateFile(Struct, frozen=True, array_like=True):
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(ge=1, le=MAX_UPDATE_BYTES)]
    key: Key  # seals its chunks on the broker


class Update(Struct, frozen=True, omit_defaults=True):
    """The files that a device should run. For None, it uses its own configuration."""

    map: UpdateFile | None = None
    model: UpdateFile | None = None
    settings: UpdateFile | None = None

    @property
    def files(self) -> dict[str, UpdateFile]:
        """The files that are set, by field name."""
        return {kind: file for kind, file in msgspec.structs.asdict(self).items() if file}

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each of `files`."""
        return {kind: file.sha256 for kind, file in self.files.items()}


class Rollout(Struct, frozen=True, omit_defaults=True):
    stable: Update = Update()
    canary: Update = Update()
    canary_indexes: tuple[int, ...] = ()  # the devices that run `canary`

    def get_update(self, device_index: int) -> Update:
        """Return the update that the device `device_index` should run."""
        return self.canary if device_index in self.canary_indexes else self.stable


class ManifestBody(Struct, array_like=True):
    """Later releases may append fields."""

    allows_shared_key: bool  # true until the first key rotation
    nonce: bytes  # of every wrapped key; each is sealed with a different tree key
    wrapped_keys: dict[int, bytes]  # the fleet key, by tree node
    sealed_rollout: bytes  # sealed with the fleet key


class Page(Struct, array_like=True):
    format: int
    version: Annotated[int, Meta(ge=1, lt=2**32)]
    digest: bytes  # of the body; distinguishes two manifests of one version, as after a restored backup
    index: Annotated[int, Meta(ge=0, lt=MAX_PAGES)]
    count: Annotated[int, Meta(ge=1, le=MAX_PAGES)]
    content: bytes


class Manifest(NamedTuple):
    """A complete manifest whose signatures are valid."""

    version: int
    body: ManifestBody
    signed_pages: list[bytes]


def sign_manifest(signing_key: SigningKey, version: int, body: ManifestBody) -> Manifest:
    """Return `body` as the manifest `version`. Raises RoadwordError if it exceeds MAX_PAGES."""
    content = msgspec.msgpack.encode(body)
    digest, offsets = hashlib.sha256(content).digest()[:16], range(0, len(content), PAGE_BYTES)
    if len(offsets) > MAX_PAGES:
        raise RoadwordError(f"the manifest would have {len(offsets)} pages; the limit is {MAX_PAGES}")
    pages = (
        Page(FORMAT, version, digest, index, len(offsets), content[offset : offset + PAGE_BYTES])
        for index, offset in enumerate(offsets)
    )
    return Manifest(version, body, [bytes(signing_key.sign(msgspec.msgpack.encode(page))) for page in pages])


def verify_page(authority_key: bytes, signed_page: bytes) -> Page:
    """Return the page in `signed_page`. Raises RoadwordError unless `authority_key` signed it."""
    try:
        page = msgspec.msgpack.decode(VerifyKey(authority_key).verify(signed_page), type=Page)
    except (CryptoError, msgspec.DecodeError) as error:
        raise RoadwordError("invalid signature: the manifest is damaged, or from another office") from error
    if page.format != FORMAT:
        raise RoadwordError(f"manifest format {page.format} needs a newer Roadword")
    return page


def assemble_manifest(authority_key: bytes, signed_pages: list[bytes]) -> Manifest:
    """Return the manifest of `signed_pages`. Raises RoadwordError unless they are all of its pages."""
    pages = [verify_page(authority_key, signed_page) for signed_page in signed_pages]
    if not pages or any(
        (page.version, page.digest, page.index, page.count)
        != (pages[0].version, pages[0].digest, index, len(pages))
        for index, page in enumerate(pages)
    ):
        raise RoadwordError("the manifest's pages are incomplete or out of order")
    body = msgspec.msgpack.decode(b"".join(page.content for page in pages), type=ManifestBody)
    return Manifest(pages[0].version, body, signed_pages)


def encode_manifest(manifest: Manifest) -> bytes:
    """Return the content of a manifest file."""
    return FILE_MAGIC + msgspec.msgpack.encode(manifest.signed_pages)


def decode_manifest(authority_key: bytes, data: bytes) -> Manifest:
    """Return the manifest in the file content `data`. Raises RoadwordError if it is invalid."""
    if not data.startswith(FILE_MAGIC) or len(data) > MAX_FILE_BYTES:
        raise RoadwordError("not a manifest; `roadword fleet manifest` writes one")
    try:
        signed_pages = msgspec.msgpack.decode(data.removeprefix(FILE_MAGIC), type=list[bytes])
    except msgspec.DecodeError as error:
        raise RoadwordError("the manifest is truncated or damaged") from error
    return assemble_manifest(authority_key, signed_pages)
