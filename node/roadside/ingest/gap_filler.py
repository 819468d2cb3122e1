"""Selects the cells of a site that receive an estimate: those of report variables that have no value."""

import logging
import math
from collections.abc import Collection, Iterable, Sequence

import msgspec

from roadword.node.advisor.history import Reading, Site
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.ingest.samples import SampleStore
from roadword.node.roadside.readings import MEASURE, get_step_end_s, parse_segment_id
from roadword.node.roadside.step_estimates import EstimatedStep

log = logging.getLogger(__name__)

DOCUMENT = "report-variables"


class GapFiller:
    """Not thread-safe. A sensor may use a report variable's name, so the site stores each one's origin.

    `variables` has the names of the variables that reports created, which may therefore hold estimates. The
    value is True until the feed writes to the variable, and False after that.
    """

    def __init__(self, site: Site, sample_store: SampleStore) -> None:
        self._site = site
        self._filled_state: tuple[object, ...] = ()
        try:
            stored = msgspec.convert(site.document(DOCUMENT), dict[str, bool] | None)
        except (RoadwordError, msgspec.ValidationError) as error:
            log.warning("rebuilding the site's document %r from the samples: %s", DOCUMENT, error)
            stored = None
        self.variables: dict[str, bool] = stored or {}
        if stored is None:
            self._save_variables(dict.fromkeys(sample_store.find_report_variables(f":{MEASURE}"), True))

    def record_origins(self, report_names: Collection[str], feed_names: Iterable[str]) -> None:
        """Durably record the variables that reports and the feed are about to write."""
        changes = {}
        if unknown_names := set(report_names) - self.variables.keys():
            changes = dict.fromkeys(unknown_names - {v.name for v in self._site.variables}, True)
        changes |= {name: False for name in feed_names if name in changes or self.variables.get(name)}
        self._save_variables(changes)

    def fill_steps(self, steps: Sequence[EstimatedStep], segment_ids: Collection[int], now_s: float) -> int:
        """Store the estimates of `steps` on `segment_ids` where values are missing, and return the count."""
        site, readings = self._site, list[Reading]()
        if not steps or self._filled_state == (state := (steps[-1].end_s, len(site.variables))):
            return 0
        targets = [
            (column, variable.name, segment_id)
            for column, variable in enumerate(site.variables)
            if self.variables.get(variable.name)
            and not variable.retired
            and (segment_id := parse_segment_id(variable.sensor)) is not None
            and segment_id in segment_ids
        ]
        for step in steps:
            row = site.grid.step_at(end_s := get_step_end_s(site.grid, step.end_s))
            if row >= 0:
                stored = site.values()[row].tolist() if row < site.grid.steps else None
                readings += [
                    Reading(end_s, name, step.times_s.item(step.index_of[segment_id]))
                    for column, name, segment_id in targets
                    if (stored is None or math.isnan(stored[column])) and segment_id in step.index_of
                ]
        stored_count = site.append(readings, now_s) if readings else 0
        self._filled_state = state
        return stored_count

    def _save_variables(self, changes: dict[str, bool]) -> None:
        if changes:
            self._site.save_document(DOCUMENT, self.variables | changes)
            self.variables |= changes
