import contextlib

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from roadword.node.gossip import frames
from roadword.node.gossip.frames import Frame, InvalidFrameError, decode_frame, encode_frame
from roadword.node.gossip.reports import Report


def unsigned_integers(bit_count):
    return st.integers(0, 2**bit_count - 1)


reports = st.builds(
    Report,
    unsigned_integers(64),
    unsigned_integers(64),
    unsigned_integers(32),
    unsigned_integers(16),
    unsigned_integers(8),
    unsigned_integers(8),
)
any_frame = st.builds(
    Frame,
    unsigned_integers(32),
    unsigned_integers(32),
    unsigned_integers(32),
    st.booleans(),
    unsigned_integers(64),
    unsigned_integers(7),
    st.lists(reports, max_size=50),
    st.binary(max_size=9),
    unsigned_integers(16),
    st.just(b""),
    unsigned_integers(16),
)
LARGEST_FRAME = Frame(*[2**32 - 1] * 3, True, 2**64 - 1, 127, [Report(1, 2, 3, 4)] * 50)


@given(any_frame)
@example(LARGEST_FRAME)
def test_frame_round_trips_within_the_size_limit(frame):
    assert decode_frame(encode_frame(frame)) == frame
    assert len(encode_frame(frame)) <= frames.MAX_HEADER_BYTES + 24 * len(frame.reports) + len(frame.digest)
    assert len(encode_frame(frame)) + frames.SEAL_BYTES <= 1400


@given(any_frame, st.data())
def test_truncated_frame_is_rejected(frame, data):
    encoded = encode_frame(frame)
    with pytest.raises(InvalidFrameError):
        decode_frame(encoded[: data.draw(st.integers(0, len(encoded) - 1))])


@given(any_frame, st.integers(0, 30), unsigned_integers(8))
def test_corrupted_byte_decodes_or_raises_invalid_frame_error(frame, index, value):
    corrupted = bytearray(encode_frame(frame))
    corrupted[index % len(corrupted)] = value
    with contextlib.suppress(InvalidFrameError):
        assert isinstance(decode_frame(bytes(corrupted)), Frame)


def test_format_1_is_decoded():
    wire = "98 01 ce6553f164 07 02 c3 09 0d c418 0100000000000000 0200000000000000 64f15365 7017 00 00"
    assert decode_frame(bytes.fromhex(wire)) == Frame(
        1_700_000_100, 7, 2, True, 9, 13, [Report(1, 2, 1_700_000_100, 6000)]
    )


def test_appended_fields_are_skipped_and_other_versions_are_rejected():
    fields = msgspec.msgpack.decode(encode_frame(LARGEST_FRAME))
    assert decode_frame(msgspec.msgpack.encode([*fields, 0, 0, 0, 0, {"later": [1]}])) == LARGEST_FRAME
    with pytest.raises(InvalidFrameError, match="frame_version"):
        decode_frame(msgspec.msgpack.encode([2, *fields[1:]]))


@given(any_frame)
@example(LARGEST_FRAME)
def test_computed_size_equals_the_encoded_length(frame):
    assert frames.compute_encoded_size(frame) == len(encode_frame(frame))
