"""A digest summarizes a node's reports in two bytes each, so that neighbours can send what it lacks.

An item is a 12-bit tag from the report's replacement key, a bit for an active subject, and a 3-bit age class.
"""

import struct
from functools import lru_cache
from itertools import filterfalse

from roadword.node.gossip.reports import Report

FORMAT = 1
MAX_ITEMS = 160
_ACTIVE_BIT, _AGE_MASK = 0b1000, 0b0111  # age class n is under 2**n minutes
# A report is offered again if it is this many age classes newer than a neighbour's, and that one is stale.
MIN_AGE_CLASS_GAIN, STALE_AGE_CLASS = 2, 3
MAX_REQUEST_AGE_CLASS = 3


class Digest:
    """The digest for one `minute` of Unix time. It holds the last MAX_ITEMS reports that were added."""

    def __init__(self, minute: int) -> None:
        self.minute = minute
        self._shift = minute % 5 * 12  # other bits each minute, so that a tag collision does not last
        self._item_by_tag: dict[int, int] = {}
        self._entries: dict[int, tuple[Report, bool]] = {}  # by item

    def add_report(self, report: Report, key: int, is_active: bool, is_offered: bool) -> None:
        """List `report`. With `is_offered`, it is sent to a neighbour that has no item for `key`."""
        tag, age_min = key >> self._shift & 0xFFF, self.minute - report.time_s // 60
        age_class = 0 if age_min <= 0 else age_min.bit_length() if age_min < 64 else _AGE_MASK
        item_by_tag = self._item_by_tag
        if tag in item_by_tag:
            del self._entries[item_by_tag.pop(tag)]
        elif len(item_by_tag) >= MAX_ITEMS:
            del self._entries[item_by_tag.pop(next(iter(item_by_tag)))]
        item = item_by_tag[tag] = tag << 4 | _ACTIVE_BIT * is_active | age_class
        self._entries[item] = report, is_offered

    def encode(self) -> bytes:
        """Return the format byte and the sorted items. The format byte distinguishes an empty digest."""
        return struct.pack(f"<B{len(self._entries)}H", FORMAT, *sorted(self._entries))

    def compare_digest(self, encoded: bytes) -> tuple[list[Report], set[int]]:
        """Return the reports that the sender of `encoded` lacks, and the tags that this node lacks."""
        to_send: list[Report] = []
        missing_tags: set[int] = set()
        if encoded[0] != FORMAT:
            return to_send, missing_tags
        remote_items, entries = _decode_items(encoded), self._entries
        remote_by_tag = {}
        for remote in remote_items.difference(entries):
            remote_by_tag[tag := remote >> 4] = remote
            if (
                remote & _ACTIVE_BIT
                and remote & _AGE_MASK <= MAX_REQUEST_AGE_CLASS
                and tag not in self._item_by_tag
            ):
                missing_tags.add(tag)
        for item in filterfalse(remote_items.__contains__, entries):
            report, should_send = entries[item]
            if (remote := remote_by_tag.get(item >> 4, -1)) >= 0:
                age_class, remote_age_class = item & _AGE_MASK, remote & _AGE_MASK
                if (item ^ remote) & _ACTIVE_BIT:
                    is_offered, should_send = should_send, age_class <= remote_age_class
                    if not should_send and (is_offered or remote & _ACTIVE_BIT):
                        missing_tags.add(item >> 4)
                elif should_send:
                    should_send = remote_age_class >= max(age_class + MIN_AGE_CLASS_GAIN, STALE_AGE_CLASS)
            if should_send:
                to_send.append(report)
        return to_send, missing_tags


@lru_cache(256)
def _decode_items(encoded: bytes) -> frozenset[int]:
    """Cached, because consistent neighbours send identical digests."""
    return frozenset(struct.unpack_from(f"<{(len(encoded) - 1) // 2}H", encoded, 1))
