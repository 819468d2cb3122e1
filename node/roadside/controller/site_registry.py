"""The registry of sites, built from their announcements."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np

from roadword.node.advisor.history.time_grid import load_zone
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.messages import MessageRejectedError
from roadword.node.roadside.controller.transport import SiteTransport, validate_site_name

MAX_CATALOGUE_BYTES = 64 << 20


@dataclass
class SiteEntry:
    announcement: m.Announcement
    catalogue: m.Catalogue | None = None
    catalogue_digest: bytes = b""
    spec_digest: bytes = b""  # of the last BinningSpec sent to the site


class SiteRegistry:
    def __init__(self, transport: SiteTransport) -> None:
        self._transport = transport
        self.entries: dict[str, SiteEntry] = {}
        self._rejections: dict[str, str] = {}  # by site name: why its announcement is invalid

    def handle_announcement(self, topic: str, payload: bytes) -> None:
        """Register the site that `topic` names from the sealed `payload`, or record its rejection."""
        try:
            name = validate_site_name(unquote(topic.rpartition("/")[2]))
        except RoadwordError:
            return
        try:
            fragment = self._transport.open_fragment(topic, payload)
            announcement: m.Announcement = m.decode_message(fragment.data, m.Announcement)
        except MessageRejectedError as error:
            if payload and len(self._rejections) < m.MAX_SITES:
                self._rejections[name] = f"it announced itself with {error}"
            return
        self._rejections.pop(name, None)
        if name not in self.entries:
            if len(self.entries) < m.MAX_SITES:
                self.entries[name] = SiteEntry(announcement)
        elif announcement.state == "serving" or announcement.ticket == self.entries[name].announcement.ticket:
            # A "stopped" announcement from an earlier run has another ticket, and is ignored.
            self.entries[name].announcement = announcement

    def get_names(self) -> list[str]:
        """Return the sorted names of all sites that are not forgotten."""
        active = {name for name, site in self.entries.items() if site.announcement.state != "forgotten"}
        return sorted(active | self._rejections.keys())

    def find_outdated_sites(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` whose announced catalogue has not been fetched."""
        return [
            n for n in names if (e := self.entries.get(n)) and e.catalogue_digest != e.announcement.catalogue
        ]

    def get_unavailable_reason(self, name: str) -> str | None:
        """Return why the site `name` cannot be queried, or None if it is serving."""
        state = self.entries[name].announcement.state if name in self.entries else None
        if state == "serving":
            return None
        return self._rejections.get(name, "it has stopped" if state == "stopped" else "it is not announced")


def decode_catalogue(response: m.GetCatalogueResponse) -> m.Catalogue:
    """Decompress and validate the catalogue in `response`, so that one faulty site cannot fail a query."""
    try:
        data = zlib.decompressobj().decompress(response.compressed, MAX_CATALOGUE_BYTES)
        catalogue: m.Catalogue = m.decode_message(data, m.Catalogue)
        count, grid = len(catalogue.names), catalogue.grid
        load_zone(grid.timezone)
        is_valid = (
            len(set(catalogue.names)) == len(catalogue.sensors) == count
            and (len(catalogue.ranges), len(catalogue.step_bounds)) == (8 * count, 16 * count)
            and all(0 <= column < count for column in catalogue.labels)
            and (np.frombuffer(catalogue.step_bounds, "<u8")[count:] < 1 << 34).all()
            and grid.step_s > 0
            and 0 <= grid.start_s <= grid.get_time_s(grid.steps) < 1 << 34
        )
    except zlib.error, KeyError, ValueError, OSError:
        is_valid = False
    if not is_valid:
        raise MessageRejectedError(m.MALFORMED_MESSAGE)
    return catalogue
