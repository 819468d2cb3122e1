"""`Site`: the public interface to a site directory."""

import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history import events, frames, store, verification
from roadword.node.advisor.history.appender import Appender, Reading
from roadword.node.advisor.history.events import Event, EventConflictError, RevisionLog
from roadword.node.advisor.history.holding import select_held_rows, select_held_values
from roadword.node.advisor.history.sensor_locations import SensorLocation, find_nearest_neighbours
from roadword.node.advisor.history.time_grid import Ints, TimeGrid, validate_zone
from roadword.node.advisor.history.variables import Values, Variable
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from pandas import DataFrame


class Site:
    """A snapshot of a site, as of the last open, refresh or write through this object.

    Any number of processes may open one `directory`. An instance is not thread-safe.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self._manifest_bytes: bytes | None = None
        self._appender = Appender(())
        self.refresh()

    @classmethod
    def create(
        cls,
        directory: str | Path,
        step_s: int = 300,
        timezone: str = "UTC",
        limit_mb: float = store.DEFAULT_LIMIT_MB,
    ) -> Self:
        """Open the site in `directory`. If there is none, create it with `step_s`, `timezone`
        and `limit_mb`.
        """
        if step_s < 1 or not limit_mb > 0:
            raise RoadwordError(f"step_s={step_s} must be at least 1, and limit_mb={limit_mb} positive")
        directory, grid = Path(directory), TimeGrid(0, int(step_s), 0, validate_zone(timezone))
        directory.mkdir(parents=True, exist_ok=True)
        with store.lock_for_writing(directory):
            if not (directory / store.MANIFEST).exists():
                store.require_empty_directory(directory)
                store.commit_manifest(directory, store.Manifest(store.VERSION, grid, limit_mb))
        return cls(directory)

    def refresh(self) -> bool:
        """Load other writers' commits, and return whether the manifest changed."""
        while (content := store.read_manifest(self.directory)) != self._manifest_bytes:
            manifest = store.decode_manifest(self.directory, content)
            try:
                if self._manifest_bytes is None or manifest.generation != self.generation:
                    verification.verify_values(self.directory, manifest)
                self._values = store.map_values(self.directory, manifest)
            except (FileNotFoundError, store.DamagedSiteError) as error:
                if store.read_manifest(self.directory) != content:
                    continue  # a writer committed between our reads
                if isinstance(error, FileNotFoundError):
                    raise store.DamagedSiteError(Path(error.filename), "the file is missing") from None
                raise
            if manifest.variables != self._appender.variables:
                self._appender = Appender(manifest.variables)
            self._manifest_bytes = content
            self.manifest = replace(manifest, variables=self._appender.variables)
            self._street_names = manifest.map_street_names | manifest.street_names
            return True
        return False

    def verify_values(self) -> None:
        """Raise DamagedSiteError unless every row is intact, as opening a site does."""
        Site(self.directory)

    @property
    def grid(self) -> TimeGrid:
        """The time grid of the stored steps."""
        return self.manifest.grid

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables in column order, which only a deletion changes: new ones are appended."""
        return self.manifest.variables

    @property
    def generation(self) -> int:
        """A counter that increases when the values are rewritten, which invalidates derived data."""
        return self.manifest.generation

    @property
    def sensors(self) -> list[str]:
        """The names of the sensors that have a variable that is not retired."""
        return list(dict.fromkeys(v.sensor for v in self.variables if v.sensor and not v.retired))

    @property
    def places(self) -> Mapping[str, SensorLocation]:
        """The sensor locations, by sensor name."""
        return self.manifest.places

    @property
    def street_names(self) -> Mapping[str, str]:
        """The street names by sensor name: imported ones, or else those of a roadside unit's map."""
        return self._street_names

    def save_map_street_names(self, names: Mapping[str, str]) -> None:
        """Replace the street names that come from a map with `names`, which is keyed by sensor name."""
        if names != self.manifest.map_street_names:
            with self._lock_and_refresh():
                store.commit_manifest(self.directory, replace(self.manifest, map_street_names=dict(names)))

    def format_sensor(self, sensor: str) -> str:
        """Return `sensor` for display, after its street name if it has one."""
        street = self.street_names.get(sensor)
        return f"{street} ({sensor})" if street else sensor or "the site"

    def format_streets(self, sensors: Iterable[str]) -> list[str]:
        """Return the distinct street names of `sensors`. A sensor without one is listed by its own name."""
        return list(dict.fromkeys(self.street_names.get(name) or name or "the site" for name in sensors))

    @property
    def adjacency(self) -> tuple[tuple[str, str], ...]:
        """The pairs of adjacent sensors, by name."""
        return self.manifest.adjacency

    @property
    def events(self) -> list[Event]:
        """The event log, sorted by start time."""
        return self._attach_revisions(sorted(self.manifest.events, key=lambda event: event.start_s))

    def column(self, name: str) -> int:
        """Return the column index of the variable `name`."""
        if name not in self._appender.columns:
            raise RoadwordError(f"{self.directory}: no variable is named {name!r}")
        return self._appender.columns[name]

    def values(self, until_s: frames.Time | None = None) -> Values:
        """Return a read-only steps x variables view of the file up to `until_s`, with NaN where missing."""
        if until_s is None:
            return self._values
        return self._values[: max(0, self.grid.step_at(self.resolve_time_s(until_s)) + 1)]

    def to_frame(self, from_s: frames.Time | None = None, until_s: frames.Time | None = None) -> DataFrame:
        """Return the readings from `from_s` to `until_s` inclusive, with a column per variable."""
        first = 0 if from_s is None else max(0, self.grid.step_at(self.resolve_time_s(from_s) - 1) + 1)
        return frames.values_to_frame(self.grid, self.variables, self.values(until_s)[first:], first)

    def get_held_values(self, steps: Ints, columns: Sequence[int]) -> Values:
        """Return the values at `steps` x `columns`, with each reading held for its `hold_steps`."""
        return select_held_values(self._values, self.variables, steps, columns)

    def get_held_rows(self, start: int, stop: int) -> Values:
        """Return the rows from `start` to `stop` as `get_held_values` does; a view if nothing is held."""
        return select_held_rows(self._values, self.variables, start, stop)

    def find_last_reading(self, columns: Sequence[int], step: int) -> int:
        """Return the latest step up to `step` that has a reading in one of `columns`, or -1."""
        step, block_rows, indices = min(step, self.grid.steps - 1), 1, np.array(columns, np.intp)
        while step >= 0:
            start = max(0, step + 1 - block_rows)
            filled_rows = np.flatnonzero(np.isfinite(self._values[start : step + 1, indices]).any(axis=1))
            if len(filled_rows):
                return start + int(filled_rows[-1])
            step, block_rows = start - 1, min(4 * block_rows, 4096)
        return -1

    def resolve_time_s(self, value: frames.Time) -> int:
        """Convert `value` to Unix seconds. Text is ISO 8601, `now`, or `last` (the last traffic reading)."""
        if str(value).strip().lower() != "last":
            return int(frames.to_time_s(self.grid, value))
        columns = [column for column, v in enumerate(self.variables) if v.congested_when and not v.retired]
        step = self.find_last_reading(columns or range(len(self.variables)), self.grid.steps)
        return max(0, self.grid.get_time_s(step) if step >= 0 else self.grid.end_s)

    def check_output_path(self, path: Path) -> None:
        """Raise RoadwordError if writing to `path` could overwrite a file of any site."""
        resolved = path.resolve()
        is_in_site = self.directory.resolve() in resolved.parents or store.has_site_files(resolved.parent)
        if is_in_site and path.suffix.lower() != ".csv":
            raise RoadwordError(f"{path}: --out could overwrite a site's file; choose another path")

    def neighbours(self, count: int = 8) -> dict[str, list[str]]:
        """Return up to `count` neighbours per sensor, nearest first; none without a location or adjacency."""
        return find_nearest_neighbours(self.sensors, self.places, self.adjacency, count)

    def append(self, readings: Iterable[Reading] | DataFrame, now_s: float | None = None) -> int:
        """Store `readings` under the write lock, and return the number stored. The latest in a step wins.

        A reading is skipped if it is after `now_s` or before the history, is for a retired variable, has the
        wrong type, is not finite, is negative for a traffic quantity, or is for a new variable when the new
        variables in `readings` do not all fit within the size limit.
        """
        if hasattr(readings, "notna"):
            readings = frames.iterate_readings(self.grid, readings, self._appender.columns)
        readings = [
            r
            if isinstance(r.time_s, int | float)
            else r._replace(time_s=frames.to_time_s(self.grid, r.time_s))
            for r in readings
        ]
        with self._lock_and_refresh():
            now_s = time.time() if now_s is None else now_s
            return self._appender.append(self.directory, self.manifest, readings, now_s)

    def record(self, event: Event, expected: Event | None = None, now_s: float | None = None) -> Event:
        """Add `event`, or replace the one with its id, and return it as stored, with an id.

        The change is stored as a revision at `now_s` (Unix seconds; by default the current time). With
        `expected`, raise EventConflictError unless the stored event with that id still equals it.
        """
        times = {"start_s": event.start_s, "end_s": event.end_s}
        times_s = {
            name: self.resolve_time_s(t)
            for name, t in times.items()
            if t is not None and frames.is_clock_time(t)
        }
        event = events.validate_event(replace(event, id=event.id or uuid.uuid4().hex[:12], **times_s))
        with self._lock_and_refresh():
            if unknown := set(event.sensors) - {v.sensor for v in self.variables} - self.places.keys():
                raise RoadwordError(f"{self.directory}: no sensor is named {min(unknown)!r}")
            by_id = {stored.id: stored for stored in self.manifest.events}
            if expected is not None and by_id.get(event.id) != expected:
                raise EventConflictError(f"event {event.id!r} was changed after it was read")
            revisions, time_s = dict(self.manifest.revisions), int(time.time() if now_s is None else now_s)
            earlier = revisions.get(event.id, ())
            revisions[event.id] = events.append_revision(earlier, by_id.get(event.id), event, time_s)
            by_id[event.id] = event
            store.commit_manifest(
                self.directory, replace(self.manifest, events=(*by_id.values(),), revisions=revisions)
            )
        return self._attach_revisions([event])[0]

    def _attach_revisions(self, entries: list[Event]) -> list[Event]:
        revisions = self.manifest.revisions
        last_reading_s = self.resolve_time_s("last") if revisions else 0
        logs = {event_id: RevisionLog(items, last_reading_s) for event_id, items in revisions.items()}
        return [event.with_revision_log(logs[event.id]) if event.id in logs else event for event in entries]

    def locate(self, places: Mapping[str, SensorLocation], adjacency: Iterable[tuple[str, str]] = ()) -> None:
        """Add or update the sensor locations in `places`, and add the sensor pairs in `adjacency`."""
        with self._lock_and_refresh():
            pairs = tuple(dict.fromkeys([*self.adjacency, *adjacency]))
            manifest = replace(self.manifest, places={**self.places, **places}, adjacency=pairs)
            store.commit_manifest(
                self.directory, store.decode_manifest(self.directory, store.encode_manifest(manifest))
            )

    def document(self, name: str) -> Any:
        """Return the JSON document saved as `name`, or None."""
        path = self._get_document_path(name)
        try:
            return msgspec.json.decode(path.read_bytes())
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise RoadwordError(f"{path}: damaged: {error}") from None

    def save_document(self, name: str, content: object) -> None:
        """Atomically save `content` as the JSON document `name`."""
        path, encoded = self._get_document_path(name), msgspec.json.encode(content)
        with self._lock_and_refresh():
            path.parent.mkdir(exist_ok=True)
            with open_atomic(path) as file:
                file.write(encoded)

    def _get_document_path(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise RoadwordError(f"invalid document name {name!r}; use letters, digits, '.', '-' and '_'")
        return self.directory / "documents" / f"{name}.json"

    @contextmanager
    def _lock_and_refresh(self) -> Iterator[None]:
        with store.lock_for_writing(self.directory):
            self.refresh()
            yield
            self.refresh()
