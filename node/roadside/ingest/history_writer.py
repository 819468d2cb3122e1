"""Journals reports and feed messages, and then writes them into the site.

Each has its own thread, so the journal accepts entries while a write waits for the site's lock. An entry is
deleted only after the site has it on disk, and replaying one changes nothing.
"""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from roadword.node.advisor.history import Quantity, Reading, SensorLocation, Site, parse_duration_s, store
from roadword.node.advisor.history.appender import MAX_NAME_LENGTH, MAX_SKEW_S
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.history.variables import casefold_name, group_by_vehicle_count
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import Clock
from roadword.node.daemon.monitoring.health import Health
from roadword.node.gossip.reports import Kind, Report, pack_reports, unpack_reports
from roadword.node.roadside.config import SiteConfig
from roadword.node.roadside.ingest import feed
from roadword.node.roadside.ingest.gap_filler import GapFiller
from roadword.node.roadside.ingest.journal import Entry, Journal
from roadword.node.roadside.ingest.samples import Cell, Samples, SampleStore
from roadword.node.roadside.ingest.worker import Worker
from roadword.node.roadside.readings import (
    find_segment_by_name,
    format_variable_name,
    get_segment_location,
    get_step_end_s,
    is_recent_measurement,
)
from roadword.node.roadside.step_estimates import EstimatedStep, StepEstimates
from roadword.node.roadside.ties import Ties

log = logging.getLogger(__name__)

type Batch = dict[Cell, Samples]

BATCH_DELAY_S = 0.25
POLL_INTERVAL_S = 5.0  # for changes by imports, and for retries after an error
WRITE_WARNING_DELAY_S = 10.0
MAX_BUFFERED_REPORTS = 100_000  # in memory, while the journal cannot be written
MAX_VARIABLES = 10_000  # beyond which the feed adds none
MIN_MOVE_DEGREES = 1e-4  # ignores GPS noise, since a move resets the advisor's state
WARNING_DURATION_S = 600
VERIFY_INTERVAL_S = 3600


class HistoryWriter:
    """The `receive_*` methods never block. Their input is durable once `commit_entries` returns."""

    def __init__(
        self,
        directory: Path,
        state_directory: Path,
        config: SiteConfig,
        ties: Ties,
        clock: Clock,
        health: Health,
    ) -> None:
        self.site: Site | None = None
        self.ties = ties
        self.counts: Counter[str] = Counter()
        self.opened = asyncio.Event()
        self.directory, self._config, self._clock, self._health = directory, config, clock, health
        self._journal, self._journal_worker = Journal(state_directory / "journal.sqlite"), Worker()
        self._sample_store, self._site_worker = SampleStore(state_directory / "samples.sqlite"), Worker()
        self.segment_ids: Collection[int] = ()  # the segments whose reports are stored
        self.estimates = StepEstimates()  # not journaled
        self._gap_filler: GapFiller | None = None
        self._reports: list[Entry] = []
        self._messages: list[Entry] = []
        self._report_lock = asyncio.Lock()
        self._entries_committed, self._reports_arrived = asyncio.Event(), asyncio.Event()
        self._added_counts: Counter[Cell] = Counter()  # samples that are merged, but not yet in the site
        self._new_locations: dict[str, SensorLocation] = {}
        self._names: dict[str, str] = {}  # variables, by their case-folded names
        self._sensors: dict[str, str] = {}  # sensors, by their case-folded names
        self._measured_columns: dict[int, list[int]] = {}  # by count column: those that need a vehicle
        self._sensor_state: tuple[object, ...] = ()
        self._feed_warning: tuple[str | None, float] = None, 0.0
        self._evicted_steps = 0
        self._verified_s = time.monotonic()

    def receive_reports(self, reports: list[Report]) -> None:
        """Buffer the measurements in `reports` that are on `segment_ids`."""
        now_s = self._get_time_s()
        for report in reports:
            if report.kind == Kind.MEASURED and report.segment_id in self.segment_ids:
                if len(self._reports) < MAX_BUFFERED_REPORTS:
                    self._reports.append(Entry(now_s, None, pack_reports([report])))
                    self._reports_arrived.set()
                else:
                    self.counts["reports_dropped"] += 1

    def receive_message(self, sensor: str, payload: bytes) -> None:
        """Buffer the feed message `payload`, whose topic names `sensor`."""
        if payload:  # an empty one clears a retained message
            self._messages.append(Entry(self._get_time_s(), sensor, payload[: feed.MAX_MESSAGE_BYTES + 1]))

    async def commit_entries(self) -> None:
        """Raises RoadwordError or OSError on failure, after which the messages must be delivered again."""
        if messages := self._messages:
            self._messages = []
            await self._journal_worker.run_job(lambda: self._journal.append_entries(messages))
            self._entries_committed.set()
        await self._commit_reports()

    @property
    def pending_count(self) -> int:
        """The number of reports, messages and journal entries not yet written to the site."""
        return len(self._reports) + len(self._messages) + self._journal.entry_count

    async def run(self) -> None:
        """Write batches to the site until cancelled."""
        while True:
            self._entries_committed.clear()
            if not await self.write_batch():
                await asyncio.sleep(POLL_INTERVAL_S)
            elif not (self._journal.entry_count and self._get_time_s()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._entries_committed.wait(), POLL_INTERVAL_S)
                await asyncio.sleep(BATCH_DELAY_S)

    async def journal_reports(self) -> None:
        """Commits radio reports, for which no broker calls `commit_entries`."""
        while True:
            await self._reports_arrived.wait()
            self._reports_arrived.clear()
            try:
                await self._commit_reports()
            except (RoadwordError, OSError) as error:
                self._health.set_warning("journal", f"{error}; reports wait in memory")
                self._reports_arrived.set()
                await asyncio.sleep(POLL_INTERVAL_S)
            else:
                self._health.set_warning("journal", None)
                await asyncio.sleep(BATCH_DELAY_S)

    async def close(self) -> None:
        """Write the pending entries and stop. After a timeout, the rest stay in the journal."""
        try:
            await self.commit_entries()
        except (RoadwordError, OSError) as error:
            log.warning("%s; %d reports were not stored", error, len(self._reports))
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL_S):
                while self._journal.entry_count and self._get_time_s() and await self.write_batch():
                    pass
                await self._site_worker.run_job(self._sample_store.close)
        await self._journal_worker.run_job(self._journal.close)
        self._site_worker.stop()
        self._journal_worker.stop()

    async def write_batch(self) -> bool:
        """Write one batch from the journal to the site, and return whether that succeeded."""
        message = "writing is blocked, perhaps by an import; readings wait in the journal"
        loop = asyncio.get_running_loop()
        warning = loop.call_later(WRITE_WARNING_DELAY_S, self._health.set_warning, "history", message)
        try:
            entries, last_id = await self._journal_worker.run_job(self._journal.read_batch)
            now_s = self._get_time_s() or 0.0
            entries = entries if now_s else []
            steps = self.estimates.get_completed_steps(now_s)
            counts = await self._site_worker.run_job(lambda: self._write_entries(entries, steps, now_s))
            self.counts.update(counts)
            self.opened.set()
            if entries:
                await self._journal_worker.run_job(lambda: self._journal.delete_entries(last_id))
        except (RoadwordError, OSError) as error:
            self._health.set_warning("history", f"{error}; readings wait in the journal")
            return False
        finally:
            warning.cancel()
        feed_warning, until_s = self._feed_warning
        self._health.set_warning("feed", feed_warning if now_s < until_s else None)
        self._health.set_warning("history", None)
        return True

    def _get_time_s(self) -> float | None:
        utc_ms = self._clock.now().utc_ms
        return utc_ms / 1000 if utc_ms else None

    async def _commit_reports(self) -> None:
        async with self._report_lock:
            if reports := list(self._reports):
                await self._journal_worker.run_job(lambda: self._journal.append_entries(reports))
                del self._reports[: len(reports)]
                self._entries_committed.set()

    def _write_entries(self, entries: list[Entry], steps: list[EstimatedStep], now_s: float) -> Counter[str]:
        counts, site = Counter[str](), self.site or self._open_site()
        site.refresh()
        self._update_sensors(site)
        if time.monotonic() > self._verified_s + VERIFY_INTERVAL_S:
            site.verify_values()
            self._verified_s = time.monotonic()
        gap_filler = self._gap_filler = self._gap_filler or GapFiller(site, self._sample_store)
        batch: Batch = defaultdict(dict)
        report_batch: Batch = defaultdict(dict)
        for received_s, sensor, payload in entries:
            # Age is measured at receipt, so that an entry cannot expire in the journal.
            received_s = received_s or now_s
            if sensor is None:
                for report in unpack_reports(payload):
                    if is_recent_measurement(report, received_s) and report.time_s <= received_s + MAX_SKEW_S:
                        name = format_variable_name(report.segment_id)
                        cell = Cell(get_step_end_s(site.grid, report.time_s), name)
                        report_batch[cell][report.id] = report.travel_s
                continue
            for record in feed.read_message(payload, sensor, site.grid, received_s):
                try:
                    self._add_record(site, record, batch)
                except RoadwordError as error:
                    counts["records_refused"] += 1
                    self._feed_warning = f"rejected a record: {error}", now_s + WARNING_DURATION_S
        gap_filler.record_origins([c.variable for c in report_batch], [c.variable for c in batch])
        for cell, samples in report_batch.items():
            batch[cell] |= samples
        if batch:
            counts += self._store_batch(site, batch, gap_filler.variables, now_s)
        if estimate_count := gap_filler.fill_steps(steps, self.segment_ids, now_s):
            counts["estimates_stored"] = estimate_count
        self._update_sensors(site)
        self._log_import_evictions(site)
        return counts

    def _add_record(self, site: Site, record: feed.Record | RoadwordError, batch: Batch) -> None:
        if isinstance(record, RoadwordError):
            raise record
        sensor, time_s = self._sensors.get(casefold_name(record.sensor), record.sensor), record.time_s
        end_s, error = get_step_end_s(site.grid, time_s), None
        for raw_name, value in record.values.items():
            key = casefold_name(raw_name)
            is_long_label = isinstance(value, str) and len(value.strip()) > MAX_NAME_LENGTH
            if is_long_label or not 0 < len(raw_name) <= MAX_NAME_LENGTH:
                error = f"a variable name or label must have 1 to {MAX_NAME_LENGTH} characters"
            elif key not in self._names and len(self._names) >= MAX_VARIABLES:
                error = f"the feed adds no variable to a site that has {MAX_VARIABLES:,}"
            else:
                name = self._names.setdefault(key, sensor + raw_name[len(record.sensor) :])
                self._sensors.setdefault(casefold_name(sensor), sensor)
                batch[Cell(end_s, name)][time_s] = value
        previous, location = site.places.get(sensor), record.location
        if location and (_has_moved(previous, location) if previous else len(site.places) < MAX_VARIABLES):
            self._new_locations[sensor] = location
        if error:
            raise RoadwordError(error)

    def _store_batch(
        self, site: Site, batch: Batch, estimated_names: Collection[str], now_s: float
    ) -> Counter[str]:
        merged = self._sample_store.merge_samples(site, batch, estimated_names)
        for cell, result in merged.items():
            self._added_counts[cell] += result.added_count
        readings = [result.reading for result in merged.values()]
        site.append([*readings, *self._restore_blanked_means(site, batch)], now_s)
        counts = Counter(readings_unusable=sum(result.rejected_count for result in merged.values()))
        variables, rejected_names = {variable.name: variable for variable in site.variables}, set()
        for cell, added_count in self._added_counts.items():
            variable, is_in_range = variables.get(cell.variable), cell.end_s >= site.grid.start_s
            is_stored = variable and not variable.retired and is_in_range
            counts["readings_stored" if is_stored else "readings_unusable"] += added_count
            if not is_in_range:
                message = f"rejected a reading of {cell.variable!r} from before the history starts"
                self._feed_warning = message, now_s + WARNING_DURATION_S
            elif variable is None:
                rejected_names.add(cell.variable)
        self._added_counts.clear()
        if rejected_names:
            self._sensor_state = ()  # so that `_update_sensors` removes them from `_names`
            message = (
                f"rejected {len(rejected_names):,} new variables, such as {min(rejected_names)!r}, which "
                f"would evict history at the {site.manifest.limit_mb:g} MB limit; raise it with "
                "`roadword history import --limit-mb`"
            )
            self._feed_warning = message, now_s + WARNING_DURATION_S
        # The oldest time in the batch shows whether the journal is still behind.
        oldest_s = min(now_s, *(cell.end_s for cell in batch))
        self._sample_store.delete_expired(oldest_s - (feed.MAX_AGE_DAYS + 1) * DAY_S)
        return counts

    def _restore_blanked_means(self, site: Site, batch: Batch) -> list[Reading]:
        """A site blanks speeds beside a count of zero. They apply again once the count is above zero."""
        cells, values = [], site.values()
        columns = {v.name: column for column, v in enumerate(site.variables) if v.quantity is Quantity.COUNT}
        for end_s, name in batch:
            column, step = columns.get(name), site.grid.step_at(end_s)
            if column is not None and 0 <= step < len(values) and values.item(step, column) == 0:
                cells += [Cell(end_s, site.variables[c].name) for c in self._measured_columns.get(column, ())]
        return self._sample_store.read_means(cells, site.grid.step_s)

    def _log_import_evictions(self, site: Site) -> None:
        """Log evictions by another process. An append logs its own."""
        unlogged_count = site.manifest.evicted_steps - self._evicted_steps
        self._evicted_steps = site.manifest.evicted_steps
        for eviction in reversed(site.manifest.evictions):
            if unlogged_count > 0 and eviction.cause == "import":
                log.warning("%s: %s", site.directory, eviction.format_message(site.grid))
            unlogged_count -= eviction.step_count

    def _open_site(self) -> Site:
        config = self._config
        site = Site.create(self.directory, parse_duration_s(config.step), config.timezone, config.limit_mb)
        with store.lock_for_writing(site.directory):  # under the lock, every partial file is abandoned
            for partial in site.directory.rglob(".*.partial"):
                partial.unlink()
        self.site, self._evicted_steps = site, site.manifest.evicted_steps
        return site

    def _update_sensors(self, site: Site) -> None:
        """Update the sensors' locations, mappings and street names if the sensors or the map have changed."""
        ties = self.ties
        if self._new_locations or self._sensor_state != (site.variables, site.places, ties):
            for sensor in site.sensors:
                segment = None if sensor in site.places else find_segment_by_name(ties.roads, sensor)
                if segment is not None:
                    self._new_locations.setdefault(sensor, get_segment_location(ties.roads, segment))
            if self._new_locations:
                site.locate(self._new_locations)
            self._new_locations, self._names = {}, {casefold_name(v.name): v.name for v in site.variables}
            self._sensors = {casefold_name(name): name for name in (*site.places, *site.sensors)}
            groups = group_by_vehicle_count(site.variables)
            self._measured_columns = {column: measured for counts, measured in groups for column in counts}
            ties.update(site.sensors, site.places)
            sensor_state = site.variables, site.places, ties  # before a save loads other writers' commits
            site.save_map_street_names(ties.find_street_names())
            self._sensor_state = sensor_state


def _has_moved(old: SensorLocation, new: SensorLocation) -> bool:
    ends = [(location.lat, location.lon, *location.end) for location in (old, new)]
    return math.dist(*ends) > MIN_MOVE_DEGREES
