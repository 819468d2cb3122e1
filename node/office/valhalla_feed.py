"""Keeps the live traffic of a running Valhalla equal to the office's estimates."""

import logging
import threading
import time
from contextlib import suppress

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Paths
from roadword.node.exports.segment_times import SegmentTimes
from roadword.node.exports.valhalla.edge_matching import EdgeMatch, match_edges
from roadword.node.exports.valhalla.live_traffic import write_live_traffic
from roadword.node.exports.valhalla.tile_set import find_tiles_path, list_tiles
from roadword.node.office.config import ValhallaConfig
from roadword.node.roads.network import RoadMap

log = logging.getLogger(__name__)


class ValhallaFeed:
    """`write_times` runs in a worker thread, which may outlast the call of `close`."""

    def __init__(self, config: ValhallaConfig, paths: Paths) -> None:
        self.interval_s = config.interval_s
        self.status: dict[str, int | None] = dict.fromkeys(("updated_s", "segments", "unmatched_segments"))
        self._traffic_path = paths.resolve_path(config.traffic)
        self._tiles_path = paths.resolve_path(config.tiles) if config.tiles else None
        self._match: EdgeMatch | None = None
        self._tile_stats: set[tuple[int, int, int]] = set()
        self._lock, self._is_closed = threading.Lock(), False

    def write_times(self, roads: RoadMap, times: SegmentTimes) -> None:
        """Write the measured `times`. After a change of `roads` or of the tiles, match the edges again."""
        with self._lock:
            if self._is_closed:
                return
            if not self._traffic_path.exists():  # a new file would have no effect until Valhalla restarts
                raise RoadwordError(
                    f"{self._traffic_path}: no such file; `valhalla_build_extract --with-traffic` writes it"
                )
            match = self._update_match(roads)
            counts = write_live_traffic(self._traffic_path, match, times.times_s, times.is_measured)
            self.status = {
                "updated_s": int(time.time()),
                "segments": counts.segment_count,
                "unmatched_segments": counts.unmatched_count,
            }

    def close(self) -> None:
        """Clear the written speeds, because Valhalla never expires them."""
        with self._lock:
            self._is_closed = True
            try:
                self._clear_speeds()
            except (RoadwordError, OSError) as error:
                log.warning("cannot clear Valhalla's live speeds: %s", error)

    def _update_match(self, roads: RoadMap) -> EdgeMatch:
        tiles_path = find_tiles_path(self._tiles_path, self._traffic_path)
        files = {x.path for x in list_tiles(tiles_path).values()} if tiles_path.is_dir() else {tiles_path}
        tile_stats = {(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in (x.stat() for x in files)}
        if not self._match or self._match.roads is not roads or tile_stats != self._tile_stats:
            with suppress(RoadwordError):  # the traffic file may have been rebuilt, and is then empty
                self._clear_speeds()
            self._match = None
            self._match, self._tile_stats = match_edges(roads, tiles_path), tile_stats
        return self._match

    def _clear_speeds(self) -> None:
        if match := self._match:
            is_selected = np.zeros(len(match.roads), np.bool_)
            write_live_traffic(self._traffic_path, match, match.roads.free_flow_s, is_selected)
