"""The report database: the reports that a node carries for others, evicted by rank."""

import math
from collections.abc import Iterable, MutableSequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from roadword.node.gossip.ranking.features import ROW_DTYPE, ROW_STRUCT, Candidates, Column, RankingContext
from roadword.node.gossip.ranking.rankers import Ranker
from roadword.node.gossip.reports import Report

_ROW_BYTES = ROW_STRUCT.size
_INITIAL_ROW_COUNT = 32
_CONFIRMATION_RATIO = 0.25  # a replacement with less of its predecessor's significance only confirms it


class ReportDatabase:
    """Holds `capacity` reports, and up to as many new ones until the next ranking, which is expensive.

    `ranker` scores every report whose kind is not in `kind_rankers`.
    """

    def __init__(self, capacity: int, ranker: Ranker) -> None:
        self.reports: list[Report] = []  # by row, with no gaps; callers must not modify it
        self.kind_rankers: dict[int, Ranker] = {}
        self._capacity = capacity
        self._ranker = ranker
        self._row_by_id: dict[int, int] = {}
        self._keys: list[int | None] = []  # replacement keys, by row
        self._report_by_key: dict[int, Report] = {}
        self._set_buffer(bytearray(_INITIAL_ROW_COUNT * _ROW_BYTES))

    def __contains__(self, report: Report) -> bool:
        return report.id in self._row_by_id

    def add_report(
        self, report: Report, subject: int, key: int | None, significance_s: float, utc_s: float, count: float
    ) -> bool:
        """Store `report`, unless a newer one has its `key`. Return True if a ranking is now required.

        `count` is the number of transmissions so far. A report that only confirms the one that it replaces
        inherits that one's significance and history.
        """
        stored_s, reports, row_by_id = utc_s, self.reports, self._row_by_id
        report_id, segment_id, time_s, value, kind, extra = report
        if report_id in row_by_id:
            self._remove_rows([row_by_id[report_id]])
        row = row_count = len(reports)
        if key is not None:
            if previous := self._report_by_key.get(key):
                if previous.time_s > time_s:
                    return False
                row = row_by_id.pop(previous.id)
                if significance_s < self._significance_s[row] * _CONFIRMATION_RATIO:
                    significance_s, stored_s = self._significance_s[row], self._stored_s[row]
                    utc_s, count = self._transmitted_s[row], self._transmission_counts[row]
                reports[row] = report
            self._report_by_key[key] = report
        if row == row_count:
            reports.append(report)
            self._keys.append(key)
            if row * _ROW_BYTES == len(self._buffer):
                self._set_buffer(self._buffer * 2)
        row_by_id[report_id] = row
        ROW_STRUCT.pack_into(  # a call with `*report` would be much slower
            self._buffer, row * _ROW_BYTES, report_id, segment_id, time_s, value, kind, extra,
            subject, significance_s, stored_s, 0.0, utc_s, count,
        )  # fmt: skip
        return row >= 2 * self._capacity

    def remove_report(self, report: Report) -> None:
        """Remove `report` if it is stored."""
        if (row := self._row_by_id.get(report.id)) is not None:
            self._remove_rows([row])

    def record_transmission(self, report_id: int, utc_s: float) -> bool:
        """Record that a report was sent or received at `utc_s`. Return False if it is not stored."""
        if (row := self._row_by_id.get(report_id)) is None:
            return False
        self._transmitted_s[row] = utc_s
        self._transmission_counts[row] += 1.0
        return True

    def mark_requested(self, report_id: int, utc_s: float) -> bool:
        """Record that a neighbour lacked a report at `utc_s`. Return False if it is not stored."""
        if (row := self._row_by_id.get(report_id)) is None:
            return False
        self._requested_s[row] = utc_s
        return True

    def rank_and_evict(
        self, context: RankingContext, max_count: int = 0, min_score: float = -math.inf
    ) -> list[tuple[Report, float]]:
        """Evict to the capacity, and return the best `max_count` (report, score) from `min_score` up."""
        reports = self.reports
        if not reports:
            return []
        order, scores = self._rank_rows(context)
        count = min(max_count, self._capacity, len(order) - scores[::-1].searchsorted(min_score).item())
        best = list(
            zip(map(reports.__getitem__, order[:count].tolist()), scores[:count].tolist(), strict=True)
        )
        if len(reports) > self._capacity:
            self._remove_rows(sorted(order[self._capacity :].tolist(), reverse=True))
        return best

    def get_retained_reports(self, context: RankingContext) -> list[Report]:
        """Return the reports that `rank_and_evict` would keep, without changing anything."""
        if len(self.reports) <= self._capacity:
            return self.reports.copy()
        return [self.reports[row] for row in self._rank_rows(context)[0][: self._capacity].tolist()]

    def get_candidates(self, reports: Iterable[Report], context: RankingContext) -> Candidates:
        """Return the rows of `reports`, which must all be stored."""
        return Candidates(self._copy_rows()[[self._row_by_id[report.id] for report in reports]], context)

    def _rank_rows(self, context: RankingContext) -> tuple[NDArray[np.intp], Column]:
        """Return the row indexes and their scores, best first. Report ids break ties."""
        rows = self._copy_rows()
        if self.kind_rankers:
            scores = self._score_by_kind(rows, context)
        else:
            scores = self._ranker.score(Candidates(rows, context))
        order = scores.argsort()[::-1]
        sorted_scores = scores[order]
        if np.count_nonzero(sorted_scores[1:] == sorted_scores[:-1]):  # lexsort is several times slower
            order = np.lexsort((rows["id"], -scores))
        return order, sorted_scores

    def _score_by_kind(self, rows: NDArray[np.void], context: RankingContext) -> Column:
        scores = np.empty(len(rows))
        rankers = [self.kind_rankers.get(report.kind, self._ranker) for report in self.reports]
        for ranker in {id(ranker): ranker for ranker in rankers}.values():
            mask = np.array([other is ranker for other in rankers])
            scores[mask] = ranker.score(Candidates(rows[mask], context))
        return scores

    def _copy_rows(self) -> NDArray[np.void]:
        """Return a copy, because a user's ranker may keep or modify it."""
        return np.frombuffer(self._buffer[: len(self.reports) * _ROW_BYTES], ROW_DTYPE)

    def _remove_rows(self, rows: Iterable[int]) -> None:
        """Move the last row into each of `rows`, which must be in descending order."""
        reports, keys, row_by_id, buffer = self.reports, self._keys, self._row_by_id, self._buffer
        for row in rows:
            report, key, last_report, last_key = reports[row], keys[row], reports.pop(), keys.pop()
            del row_by_id[report.id]
            if key is not None:
                del self._report_by_key[key]
            if last_report is not report:
                reports[row], keys[row], row_by_id[last_report.id] = last_report, last_key, row
                target, source = row * _ROW_BYTES, len(reports) * _ROW_BYTES
                buffer[target : target + _ROW_BYTES] = buffer[source : source + _ROW_BYTES]

    def _set_buffer(self, buffer: bytearray) -> None:
        """Create a memoryview of each mutable column; they are faster than arrays for single elements."""
        self._buffer, rows = buffer, np.frombuffer(buffer, ROW_DTYPE)
        views = [cast(MutableSequence[float], rows[name].data) for name in (ROW_DTYPE.names or ())[-5:]]
        self._significance_s, self._stored_s, self._requested_s = views[:3]
        self._transmitted_s, self._transmission_counts = views[3:]
