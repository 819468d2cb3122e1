"""Spreads the manifest by radio, with no I/O. The daemon and both simulated fleets drive this class.

Frames carry the sender's manifest version. A node that detects another version broadcasts an advertisement,
and a neighbour with a newer manifest answers with the missing pages. Both messages are sealed with the
transport key, so they also pass between nodes that have different fleet keys.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.frames import Frame, InvalidFrameError
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.gossip.rate_limiter import TokenBucket
from roadword.node.gossip.timestamp import NEVER
from roadword.node.security.encryption import Keyring
from roadword.node.security.link_security import LinkSecurity
from roadword.node.security.manifest import MAX_PAGES
from roadword.node.security.membership import Membership

CONTEXT = b"#manifest"
MIN_TRICKLE_MS, MAX_TRICKLE_MS = 2000, 256_000  # the interval doubles; after the last, advertising stops
REDUNDANCY_COUNT = 2  # Trickle's k (RFC 6206)
RESPONSE_DELAY_MS = 50, 1000  # the range of the jitter before an advertisement
PAGE_DELAY_MS = 50, 2000  # before the first page; long enough to overhear another neighbour's
TRANSFER_TIMEOUT_MS = 2500  # without a new page, after which the missing ones are requested
MIN_RESPONSE_INTERVAL_MS = 2000
BATCH_PAGES, BATCH_INTERVAL_MS = 8, 1000
# Token buckets, as (rate per second, burst). They bound the air that replays or a revoked device can cause.
RESPONSE_LIMIT = 0.1, 30  # advertisements in response to another version
PROBE_LIMIT = 1 / 600, 10  # advertisements in response to a datagram that no key opens
PAGE_LIMIT = 0.05, 30  # in pages; the burst also covers two whole manifests


class Advertisement(Struct, array_like=True, tag=0):
    version: int
    pending_version: int = 0
    pending_bitmap: Annotated[bytes, Meta(max_length=MAX_PAGES // 8)] = b""  # the pages already received


class PageMessage(Struct, array_like=True, tag=1):
    signed_page: bytes


_decoder = msgspec.msgpack.Decoder(Advertisement | PageMessage)


class ManifestExchange(LinkSecurity):
    """`seed` determines the jitter. A revoked device sends nothing."""

    def __init__(self, membership: Membership, seed: bytes) -> None:
        super().__init__(membership.keyring)
        self.membership = membership
        self._transport = Keyring([membership.enrollment.transport_key])
        self._jitter = RandomStream(seed, "manifest")
        self._response_bucket, self._probe_bucket = TokenBucket(*RESPONSE_LIMIT), TokenBucket(*PROBE_LIMIT)
        self._page_bucket = self._create_page_bucket()
        self._version = membership.manifest.version  # lags until `_follow_installation`
        self._trickle_interval_ms = self._consistent_count = 0
        self._trickle_ms = self._response_ms = self._timeout_ms = self._page_ms = NEVER
        self._advertised_ms = -NEVER
        self._requested_indexes: set[int] = set()
        self._next_index = 0

    @property
    def timer_ms(self) -> int:
        if self.membership.is_revoked:
            return NEVER
        return min(self._trickle_ms, self._response_ms, self._timeout_ms, self._page_ms)

    @property
    def has_key(self) -> bool:
        return self.membership.has_key

    def create_datagrams(self, mono_ms: int, frames: Iterable[Frame], counters: Counter[str]) -> list[bytes]:
        self._follow_installation(mono_ms)
        datagrams = []
        if self.has_key:
            datagrams = [
                self.keyring.seal(frame._replace(manifest_version=self._version)) for frame in frames
            ]
        if mono_ms >= self.timer_ms:
            messages = self._create_advertisements(mono_ms) + self._create_pages(mono_ms)
            counters["manifest_bytes_sent"] += sum(map(len, messages))
            datagrams += messages
        return datagrams

    def open_datagrams(self, mono_ms: int, datagrams: Iterable[bytes], counters: Counter[str]) -> list[Frame]:
        frames = []
        for datagram in datagrams:
            self._follow_installation(mono_ms)
            try:
                frames.append(frame := self.keyring.open(datagram))
            except InvalidFrameError as error:
                if error.args[0] != "frame_bad_seal":
                    counters[error.args[0]] += 1
                elif counter_name := self._handle_other_datagram(mono_ms, datagram):
                    counters[counter_name] += 1
            else:
                if frame.manifest_version not in (0, self._version):  # 0: the sender is not enrolled
                    self._schedule_response(mono_ms, self._response_bucket)
        self._follow_installation(mono_ms)
        return frames

    def _handle_other_datagram(self, mono_ms: int, datagram: bytes) -> str | None:
        """Process a `datagram` that the fleet key does not open. Return the name of its error counter."""
        try:
            message = _decoder.decode(self._transport.open_bytes(datagram, CONTEXT))
            if isinstance(message, Advertisement):
                self._handle_advertisement(mono_ms, message)
            else:
                self._handle_page(mono_ms, message.signed_page)
        except InvalidFrameError:
            return self._handle_unopened_frame(mono_ms, datagram)
        except msgspec.DecodeError, UnicodeError, RecursionError, RoadwordError:
            return "manifest_refused"
        return None

    def _open_old_frame(self, datagram: bytes, context: bytes) -> Frame | None:
        if previous_keyring := self.membership.previous_keyring:
            with suppress(InvalidFrameError):
                return previous_keyring.open(datagram, context)
        return None

    def _handle_unopened_frame(self, mono_ms: int, datagram: bytes) -> str:
        if frame := self._open_old_frame(datagram, b""):
            if frame.manifest_version:
                self._schedule_response(mono_ms, self._response_bucket)
            return "frame_old_key"
        is_outdated = self.membership.pending_version or self.membership.is_manifest_lost
        self._schedule_response(mono_ms, self._response_bucket if is_outdated else self._probe_bucket)
        return "frame_bad_seal"

    def _handle_advertisement(self, mono_ms: int, advertisement: Advertisement) -> None:
        if advertisement.version == self._version:
            self._consistent_count += 1
        elif advertisement.version > self._version:
            self._schedule_response(mono_ms, self._response_bucket)
        else:
            is_resumed = advertisement.pending_version == self._version
            bitmap = int.from_bytes(advertisement.pending_bitmap) if is_resumed else 0
            page_count = len(self.membership.manifest.signed_pages)
            self._requested_indexes.update(index for index in range(page_count) if not bitmap >> index & 1)
            if self._page_ms == NEVER:
                self._page_ms = mono_ms + round(self._jitter.draw_uniform(*PAGE_DELAY_MS))

    def _handle_page(self, mono_ms: int, signed_page: bytes) -> None:
        if signed_page in (signed_pages := self.membership.manifest.signed_pages):
            # Another neighbour is answering the request, so defer to it.
            self._requested_indexes.discard(signed_pages.index(signed_page))
            delay_ms = BATCH_INTERVAL_MS + round(self._jitter.draw_uniform(*PAGE_DELAY_MS))
            self._page_ms = mono_ms + delay_ms if self._requested_indexes else NEVER
        elif self.membership.add_page(signed_page):
            self._timeout_ms = mono_ms + TRANSFER_TIMEOUT_MS

    def _follow_installation(self, mono_ms: int) -> None:
        """Restart the Trickle timer if a manifest was installed, from any source, since the last call."""
        if self._version != self.membership.manifest.version:
            self._version = self.membership.manifest.version
            self._requested_indexes.clear()
            self._page_bucket = self._create_page_bucket()
            self._response_ms = self._timeout_ms = self._page_ms = NEVER
            self._start_interval(mono_ms, MIN_TRICKLE_MS)

    def _create_page_bucket(self) -> TokenBucket:
        rate_hz, burst = PAGE_LIMIT
        return TokenBucket(rate_hz, burst + 2 * len(self.membership.manifest.signed_pages))

    def _start_interval(self, mono_ms: int, interval_ms: int) -> None:
        self._trickle_interval_ms, self._consistent_count = interval_ms, 0
        delay_ms = round(interval_ms * self._jitter.draw_uniform(0.5, 1))
        self._trickle_ms = mono_ms + delay_ms if interval_ms <= MAX_TRICKLE_MS else NEVER

    def _schedule_response(self, mono_ms: int, bucket: TokenBucket) -> None:
        is_scheduled = min(self._response_ms, self._timeout_ms) != NEVER
        if not is_scheduled and bucket.try_consume(1, mono_ms / 1000):
            start_ms = max(mono_ms, self._advertised_ms + MIN_RESPONSE_INTERVAL_MS)
            self._response_ms = start_ms + round(self._jitter.draw_uniform(*RESPONSE_DELAY_MS))

    def _create_advertisements(self, mono_ms: int) -> list[bytes]:
        is_due = mono_ms >= min(self._response_ms, self._timeout_ms)
        if mono_ms >= self._trickle_ms:
            is_due |= self._consistent_count < REDUNDANCY_COUNT
            self._start_interval(mono_ms, 2 * self._trickle_interval_ms)
        if not is_due:
            return []
        self._response_ms = self._timeout_ms = NEVER
        self._advertised_ms = mono_ms
        bitmap = sum(1 << index for index in self.membership.pending_indexes)
        packed_bitmap = bitmap.to_bytes((bitmap.bit_length() + 7) // 8)
        return [
            self._seal_message(Advertisement(self._version, self.membership.pending_version, packed_bitmap))
        ]

    def _create_pages(self, mono_ms: int) -> list[bytes]:
        """Return the next batch of requested pages, in round-robin order so that no request starves."""
        if mono_ms < self._page_ms:
            return []
        datagrams = []
        indexes = sorted(self._requested_indexes, key=lambda index: (index - self._next_index) % MAX_PAGES)
        for index in indexes[:BATCH_PAGES]:
            if not self._page_bucket.try_consume(1, mono_ms / 1000):
                self._requested_indexes.clear()
                break
            datagrams.append(self._seal_message(PageMessage(self.membership.manifest.signed_pages[index])))
            self._requested_indexes.remove(index)
            self._next_index = index + 1
        self._page_ms = mono_ms + BATCH_INTERVAL_MS if self._requested_indexes else NEVER
        return datagrams

    def _seal_message(self, message: Advertisement | PageMessage) -> bytes:
        return self._transport.seal_bytes(msgspec.msgpack.encode(message), CONTEXT)
