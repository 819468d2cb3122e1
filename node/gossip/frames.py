"""A frame: the content of one broadcast, and its msgpack encoding."""

import struct
from typing import Annotated, NamedTuple

import msgspec

from roadword.node.gossip.reports import REPORT_STRUCT, Report, pack_reports, unpack_reports

VERSION = 1
MAX_SEALED_BYTES = 1400
SEAL_BYTES = 40  # the cipher's nonce and tag
LINK_BYTES = 66  # 802.11, LLC, IP and UDP headers
MAX_HEADER_BYTES = 44
OVERHEAD_BYTES = LINK_BYTES + SEAL_BYTES + MAX_HEADER_BYTES  # on the air, in addition to the payload
SENDER_FEATURE_BYTES = 5  # per report
MAX_SPEED_MPS = 127  # one byte of msgpack
MAX_PAYLOAD_BYTES = MAX_SEALED_BYTES - SEAL_BYTES - MAX_HEADER_BYTES


class Frame(NamedTuple):
    sent_s: int  # Unix time
    pseudonym: int
    counter: int  # the number of earlier frames under this pseudonym
    flood: bool  # whether receivers should forward the reports at once
    segment_id: int  # the sender's location, or 0
    speed_mps: int
    reports: list[Report]
    digest: bytes = b""  # a summary of the sender's reports
    map_tag: int = 0  # 16 bits of the sender's map digest, in a pseudonym's first frame
    sender_features: bytes = b""  # for receivers that label training examples
    manifest_version: int = 0  # set when an enrolled device seals the frame


class InvalidFrameError(Exception):
    """The argument is the name of the counter for this error."""


type _Unsigned = Annotated[int, msgspec.Meta(ge=0)]


class _WireFrame(msgspec.Struct, array_like=True):
    """Later releases may only append fields, which this decoder skips."""

    version: int
    sent_s: _Unsigned
    pseudonym: _Unsigned
    counter: _Unsigned
    flood: bool
    segment_id: _Unsigned
    speed_mps: _Unsigned
    reports: bytes
    digest: bytes = b""
    map_tag: _Unsigned = 0
    sender_features: bytes = b""
    manifest_version: _Unsigned = 0  # omitted if it is 0


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(_WireFrame)


def encode_frame(frame: Frame) -> bytes:
    """Return `frame` as msgpack, before encryption."""
    return _encode_fields(frame, pack_reports(frame.reports))


def compute_encoded_size(frame: Frame) -> int:
    """Return the length of `encode_frame(frame)`, without packing the reports."""
    return len(_encode_fields(frame, bytes(REPORT_STRUCT.size * len(frame.reports))))


def _encode_fields(frame: Frame, packed_reports: bytes) -> bytes:
    fields = VERSION, *frame[:6], packed_reports, *frame[7:10]
    return _encoder.encode((*fields, frame.manifest_version) if frame.manifest_version else fields)


def decode_frame(data: bytes) -> Frame:
    """Return the frame in `data`. Raises InvalidFrameError if it is malformed or of another version."""
    try:
        wire = _decoder.decode(data)
        if wire.version != VERSION:
            raise InvalidFrameError("frame_version")
        fields = msgspec.structs.astuple(wire)
        return Frame._make((*fields[1:7], unpack_reports(wire.reports), *fields[8:]))
    except (msgspec.DecodeError, struct.error, RecursionError) as error:
        raise InvalidFrameError("frame_garbled") from error
