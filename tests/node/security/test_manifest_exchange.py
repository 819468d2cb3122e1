"""The manifest and its dissemination, without I/O."""

import random
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.frames import MAX_SEALED_BYTES, Frame, InvalidFrameError
from roadword.node.gossip.timestamp import NEVER
from roadword.node.security.authority import Authority
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.security.enrollment import format_enrollment, parse_enrollment
from roadword.node.security.manifest import Rollout, encode_manifest
from roadword.node.security.manifest_exchange import CONTEXT, ManifestExchange, PageMessage
from roadword.node.security.membership import Membership

AUTHORITY = Authority(bytes(32))
FIRST = AUTHORITY.issue_manifest(1, generate_key(), (), Rollout())
FRAME = Frame(1, 2, 3, False, 0, 0, [])
MANY_REVOKED = range(100, 2000, 19)  # 100 devices, spread over a fleet of 2,000
SAMPLES = Path(__file__).with_name("samples")


def create_exchange(index, manifest=FIRST):
    enrollment = AUTHORITY.create_enrollment(f"van-{index}", index, encode_manifest(FIRST))
    return ManifestExchange(Membership(enrollment, manifest, Keyring([])), bytes([index]))


def issue_manifest(version, revoked=(), authority=AUTHORITY):
    return authority.issue_manifest(version, generate_key(), revoked, Rollout())


def seal_page(signed_page):
    return Keyring([AUTHORITY.transport_key]).seal_bytes(
        msgspec.msgpack.encode(PageMessage(signed_page)), CONTEXT
    )


def run_radio(exchanges, start_s, end_s, loss=0.0, noise=()):
    """Run `exchanges` in mutual range, each with a frame every 10 s. Return their summed counters."""
    counters, rng = Counter(), random.Random(1)
    for mono_ms in range(1000 * start_s, 1000 * end_s, 100):
        is_frame_due = mono_ms % 10_000 == 0
        for sender in exchanges:
            if is_frame_due:
                sender.open_datagrams(mono_ms, noise, counters)
            for datagram in sender.create_datagrams(mono_ms, [FRAME] * is_frame_due, counters):
                assert len(datagram) <= MAX_SEALED_BYTES
                for receiver in exchanges:
                    if receiver is not sender and rng.random() >= loss:
                        counters["frames"] += len(receiver.open_datagrams(mono_ms, [datagram], counters))
    return counters


def can_send(sender, receiver):
    return bool(receiver.open_datagrams(0, [sender.keyring.seal(FRAME)], Counter()))


def test_one_revocation_fits_in_one_datagram_and_excludes_only_that_device():
    first, second, stolen = exchanges = [create_exchange(index) for index in range(3)]
    thief = create_exchange(2)  # ignores the manifest
    assert can_send(thief, first) and can_send(first, thief)
    first.membership.install_manifest(manifest := issue_manifest(2, [2]))
    run_radio(exchanges, 0, 10)
    assert len(manifest.signed_pages) == 1
    assert can_send(first, second) and can_send(second, first)
    assert not any(can_send(thief, node) or can_send(node, thief) for node in (first, second))
    assert first.open_frames([thief.keyring.seal(FRAME, b"topic")], b"topic", counters := Counter()) == []
    assert counters == {"frame_old_key": 1}
    assert stolen.membership.is_revoked and stolen.create_datagrams(NEVER - 1, [FRAME], Counter()) == []


def test_revoked_devices_cannot_open_the_manifest_with_all_their_keys_together():
    manifest = issue_manifest(2, revoked := [0, 1, 5, 1999])
    enrollments = [AUTHORITY.create_enrollment("", index, b"") for index in revoked]
    tree_keys = Keyring([key for enrollment in enrollments for key in enrollment.tree_keys])
    for wrapped_key in manifest.body.wrapped_keys.values():
        with pytest.raises(InvalidFrameError, match="frame_bad_seal"):
            tree_keys.open_bytes(manifest.body.nonce + wrapped_key, b"#fleet key")
    remaining = Keyring(AUTHORITY.create_enrollment("", 4, b"").tree_keys)
    assert remaining.open_bytes(manifest.body.nonce + manifest.body.wrapped_keys[65536 + 4], b"#fleet key")


@pytest.mark.parametrize("loss", [0, 0.4])
def test_a_parked_device_catches_up_on_several_rotations_from_a_restarted_neighbour(loss):
    manifest = issue_manifest(7, MANY_REVOKED)
    parked, neighbour = create_exchange(0), create_exchange(1, manifest)
    run_radio([parked, neighbour], 0, 90 if loss else 10, loss)
    assert len(manifest.signed_pages) > 10
    assert parked.membership.manifest == manifest and can_send(parked, neighbour)


def test_a_transfer_resumes_from_another_neighbour_and_many_neighbours_answer_about_once():
    manifest, parked = issue_manifest(2, MANY_REVOKED), create_exchange(0)
    half_count = len(manifest.signed_pages) // 2
    parked.open_datagrams(0, map(seal_page, manifest.signed_pages[:half_count]), Counter())
    neighbours = [create_exchange(index, manifest) for index in range(1, 12)]
    counters = run_radio([parked, *neighbours], 0, 15)
    assert parked.membership.manifest == manifest
    assert counters["manifest_bytes_sent"] < 0.75 * len(encode_manifest(manifest))


def test_a_manifest_without_a_new_key_spreads_through_the_version_in_frames():
    key = create_exchange(0).keyring.keys[0]
    outdated, current = (
        create_exchange(0),
        create_exchange(1, AUTHORITY.issue_manifest(2, key, (), Rollout())),
    )
    run_radio([outdated, current], 0, 10)
    assert outdated.membership.manifest.version == 2


def test_nodes_with_one_version_stop_sending_manifest_traffic():
    exchanges = [create_exchange(index) for index in range(2)]
    assert run_radio(exchanges, 0, 60)["manifest_bytes_sent"] == 0
    exchanges[0].membership.install_manifest(issue_manifest(2))
    assert run_radio(exchanges, 60, 600)["manifest_bytes_sent"] > 0
    assert run_radio(exchanges, 600, 700) == Counter(frames=20)


def test_older_replayed_foreign_and_damaged_manifests_change_nothing():
    exchange = create_exchange(0, current := issue_manifest(5))
    keys, newer = exchange.keyring.keys, encode_manifest(large := issue_manifest(6, MANY_REVOKED))
    foreign = issue_manifest(9, authority=Authority(generate_key()))
    other_pages = issue_manifest(6, MANY_REVOKED).signed_pages
    invalid_files = [
        *(encode_manifest(manifest) for manifest in (issue_manifest(4), foreign)),
        encode_manifest(large._replace(signed_pages=large.signed_pages[:-1])),
        encode_manifest(large._replace(signed_pages=[])),
        encode_manifest(large._replace(signed_pages=[other_pages[0], *large.signed_pages[1:]])),
        *(newer[:length] for length in range(0, len(newer), 997)),
        *(newer[:index] + bytes([newer[index] ^ 1]) + newer[index + 1 :] for index in range(0, 3000, 61)),
    ]
    for data in invalid_files:
        with pytest.raises(RoadwordError):
            exchange.membership.install_file(data)
    assert not exchange.membership.install_file(encode_manifest(issue_manifest(5)))
    pages = [*issue_manifest(4).signed_pages, *current.signed_pages, *foreign.signed_pages, b"", b"x" * 99]
    exchange.open_datagrams(0, map(seal_page, pages), counters := Counter())
    assert (exchange.membership.manifest, exchange.keyring.keys) == (current, keys)
    assert counters == {"manifest_refused": 3}


def test_pages_of_later_manifests_take_bounded_memory_and_do_not_block_an_earlier_one():
    membership = create_exchange(0).membership
    for version in range(3, 9):
        membership.add_page(issue_manifest(version, MANY_REVOKED).signed_pages[0])
    assert len(membership._pending) == 2
    assert membership.add_page(issue_manifest(2, [1]).signed_pages[0]) and membership.manifest.version == 2


def test_repeated_requests_and_foreign_frames_cause_bounded_traffic():
    outdated, manifest = create_exchange(1), issue_manifest(2, [1])
    outdated.open_datagrams(0, [foreign := Keyring([generate_key()]).seal(FRAME)], Counter())
    request = outdated.create_datagrams(5000, [], Counter())
    assert (
        0 < run_radio([create_exchange(0, manifest)], 0, 3600, noise=[foreign])["manifest_bytes_sent"] < 800
    )
    sent_bytes = run_radio([create_exchange(0, manifest)], 0, 3600, noise=request * 5)["manifest_bytes_sent"]
    assert 0 < sent_bytes < 215 * MAX_SEALED_BYTES


def test_an_enrollment_is_read_as_saved_by_an_editor_and_refused_if_damaged():
    enrollment = create_exchange(0).membership.enrollment
    text = format_enrollment(enrollment)
    assert parse_enrollment(text.replace(",", ",\r\n ").encode("utf-8-sig"), "file") == enrollment
    for damaged in text[:-20], text.replace("van-0", "van-1"), "", "[]":
        with pytest.raises(RoadwordError, match=r"file: .*(damaged|not a complete)"):
            parse_enrollment(damaged.encode(), "file")
    with pytest.raises(RoadwordError, match="newer Roadword"):
        parse_enrollment(text.replace('"format":1', '"format":2').encode(), "file")


def test_format_1_still_opens():
    enrollment = parse_enrollment((SAMPLES / "example-enrollment-1.json").read_bytes(), "sample")
    manifest = enrollment.decode_manifest((SAMPLES / "manifest-1.bin").read_bytes())
    assert enrollment.open_manifest(manifest).fleet_key == bytes(range(32))
    assert AUTHORITY.create_enrollment("van-0", 0, enrollment.manifest) == enrollment
