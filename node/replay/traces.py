"""Loading of GPS traces in NMEA, gpsd JSON, GPX or a table. The format is detected from content."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import MAX_TRACE_LINES, TRACE_SIZE
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.timestamps import parse_time_ms
from roadword.node.gps_protocols.gpsd import GpsdDecoder
from roadword.node.gps_protocols.nmea import DAY_MS, NmeaDecoder
from roadword.node.gps_protocols.sample import GpsSample, create_valid_fix
from roadword.node.roads.gpx import is_xml, read_gpx
from roadword.node.roads.position import GpsFix

COMMENT_LINE = re.compile(rb"^[ \t]*#[^\r\n]*", re.MULTILINE)
TABLE_HEADER = re.compile(
    rb"^(?![$\[{])(?=.*lat)(?=.*lo?ng?)([\w\"' /().-]*[,;\t|]){2}[^{*\n]*$", re.I | re.M
)
NMEA_SENTENCE = re.compile(rb"\$[A-Z]{5},[ -)+-~]{0,200}\*[0-9A-Fa-f]{2}")
GPSD_CLASS = re.compile(rb'"class"\s*:\s*"(TPV|VERSION|SKY|DEVICES?|WATCH)"')


class Trace(NamedTuple):
    """One vehicle's fixes."""

    name: str
    fixes: list[tuple[int, GpsFix]]  # (Unix milliseconds, fix), in increasing time
    last_fix: tuple[int, GpsFix] | None  # for a log, the last written, even after a clock step
    has_date: bool = True  # if False, only the times of day are meaningful
    notes: tuple[str, ...] = ()  # on how its file was interpreted


def read_traces(
    path: Path,
    counts: Counter[str],
    schema: Schema | None = None,
    bounds: tuple[float, float, float, float] | None = None,
) -> list[Trace]:
    """Return one trace for each vehicle in the file `path`. Skipped records are added to `counts`.

    `schema` and the map's `bounds` apply if the file is a table.
    """
    skipped = Counter[str]()
    with open_input_file(path, TRACE_SIZE) as content:
        trace = _read_log(path, content, skipped)
    is_log = trace and not is_xml(content)
    traces = [trace] if trace else _read_table(path, content, skipped, schema or Schema(), bounds)
    # A receiver that reports no fix is a result, which `explain_result` puts in words.
    if not any(trace.fixes for trace in traces) and not (is_log and skipped["no_fix"]):
        causes = ", ".join(f"{cause.replace('_', ' ')}: {count:,}" for cause, count in (+skipped).items())
        raise RoadwordError(
            f"{path}: no record has both a valid position and a time ({causes or 'none found'})"
        )
    counts.update(skipped)
    return traces


def _read_log(path: Path, content: bytes, counts: Counter[str]) -> Trace | None:
    """Return the trace in `content` if it is GPX, gpsd JSON or NMEA. Comments do not determine the format."""
    if is_xml(content):
        return _build_trace(path.name, _read_gpx_samples(content, counts), counts)
    if max(map(content.count, b"\n\r{")) > MAX_TRACE_LINES:
        raise RoadwordError(f"over the limit of {MAX_TRACE_LINES:,} lines or messages; split the file")
    records = COMMENT_LINE.sub(b"", content) if b"#" in content else content
    if TABLE_HEADER.match(records[:2000].lstrip()) or content.startswith((b"PAR1", b"PK\3\4")):
        return None
    has_nmea = NMEA_SENTENCE.search(records)
    if GPSD_CLASS.search(records) and (b'"TPV"' in records or not has_nmea):
        return _build_trace(path.name, _read_gpsd(records, counts), counts)
    if not has_nmea and records[:100].lstrip().startswith(b"{"):
        raise RoadwordError("JSON without gpsd's TPV messages, and not NMEA, GPX, a recording or a table")
    return _read_nmea(path.name, records, counts) if has_nmea else None


def _read_table(
    path: Path,
    content: bytes,
    counts: Counter[str],
    schema: Schema,
    bounds: tuple[float, float, float, float] | None,
) -> list[Trace]:
    # Imported here, so that a receiver's log does not load Arrow.
    try:
        from roadword.node.common.tabular.reader import read_table
        from roadword.node.replay.table_trace import ROLES, read_vehicles
    except ModuleNotFoundError as error:
        raise RoadwordError(f"{path}: not NMEA, gpsd JSON or GPX; a table needs {error.name}") from None

    if schema.timezone or schema.kind:
        raise RoadwordError(f"{path}: a trace's schema has no kind or timezone; its times are in UTC")
    table = read_table(path, schema, content, pad_rows=True)
    table.apply_schema(schema, ROLES)
    vehicles = read_vehicles(table, counts, bounds).items()
    traces = (_build_trace(f"{path.name} {name}".strip(), samples, counts) for name, samples in vehicles)
    return [trace._replace(notes=tuple(table.notes)) for trace in traces]


def explain_result(traces: Sequence[Trace], max_gap_ms: int) -> list[str]:
    """Return the notes of `traces`, and one if they have no fix, or most are over `max_gap_ms` apart."""
    notes = list(dict.fromkeys(note for trace in traces for note in trace.notes))
    if not any(trace.fixes for trace in traces):
        return ["the receiver never had a fix"]
    gaps_ms = sorted(later[0] - earlier[0] for trace in traces for earlier, later in pairwise(trace.fixes))
    if not gaps_ms or (median_ms := gaps_ms[len(gaps_ms) // 2]) <= max_gap_ms:
        return notes
    return [
        *notes,
        f"fixes are typically {median_ms / 1000:g} s apart, and a gap over {max_gap_ms / 1000:g} s gives "
        "no travel time, since it hides the route and any stop; record fixes more often",
    ]


def summarize_traces(traces: Sequence[Trace]) -> dict[str, Any]:
    """Return the summary fields of `traces` that need no map."""
    last_fix = None
    if last_fixes := [(*trace.last_fix, trace.has_date) for trace in traces if trace.last_fix]:
        utc_ms, fix, dated = max(last_fixes, key=lambda item: item[0])
        time = datetime.fromtimestamp(utc_ms / 1000, UTC).isoformat(timespec="milliseconds")
        last_fix = {"time": time.replace("+00:00", "Z") if dated else None, "lat": fix.lat, "lon": fix.lon}
    fixes = sum(len(trace.fixes) for trace in traces)
    return {"fixes": fixes, "last_fix": last_fix, "reports": 0, "vehicles": len(traces)}


def _decode_log(decoder: NmeaDecoder | GpsdDecoder, content: bytes, counts: Counter[str]) -> list[GpsSample]:
    samples = decoder.feed(content) + decoder.flush()
    if not samples and (error_count := decoder.counts["unreadable"] + decoder.counts["bad_checksum"]):
        raise RoadwordError(f"no position found; corrupt messages: {error_count}")
    counts.update({key: count for key, count in decoder.counts.items() if key not in ("fixes", "ignored")})
    return samples


def _read_gpsd(content: bytes, counts: Counter[str]) -> list[GpsSample]:
    """Decode gpsd JSON. A TPV object is flat, so it is also found inside an array or across lines."""
    objects = re.findall(rb"\{[^{}]*\}", content.translate(None, b"\r\n"))
    decoder, messages = GpsdDecoder(live=False), b"\n".join(objects)
    decoder.counts["unreadable"] = max(content.count(b'"TPV"') - messages.count(b'"TPV"'), 0)
    return _decode_log(decoder, messages, counts)


def _read_nmea(name: str, content: bytes, counts: Counter[str]) -> Trace:
    samples = _decode_log(NmeaDecoder(live=False), content, counts)
    first_ms = next((sample.utc_ms for sample in samples if sample.utc_ms is not None), None)
    if any(sample.fix and sample.utc_ms is None for sample in samples):
        # Decode again, dating the initial fixes from the first dated sentence.
        decoder = NmeaDecoder(live=False, reference_utc_ms=first_ms or DAY_MS)
        samples = _decode_log(decoder, content, Counter())
    return _build_trace(name, samples, counts)._replace(has_date=first_ms is not None)


def _read_gpx_samples(content: bytes, counts: Counter[str]) -> list[GpsSample]:
    # A logger that loses power leaves the document open.
    is_truncated = not re.search(
        rb"gpx\s*>\s*(<!--.*)?$|^\s*<[^<]*/>\s*$", content[-2000:].replace(b"\0", b""), re.S
    )
    points = read_gpx(content.rstrip(b"\0") if is_truncated else content, is_truncated)
    timed = [point for point in points if point.time]
    if not timed:
        raise RoadwordError("no track points with times")
    samples = [GpsSample(parse_time_ms(x.time or ""), create_valid_fix(x.lat, x.lon)) for x in timed]
    counts.update(no_time=len(points) - len(timed), no_fix=sum(not sample.fix for sample in samples))
    counts["unclosed_document"] += is_truncated
    return sorted(samples, key=lambda sample: sample.utc_ms or 0)


def _build_trace(name: str, samples: Iterable[GpsSample], counts: Counter[str]) -> Trace:
    fixes: dict[int, GpsFix] = {}
    last = None
    for utc_ms, fix in samples:
        if fix and (utc_ms is None or utc_ms in fixes):
            counts["no_time" if utc_ms is None else "repeated_time"] += 1
        elif fix and utc_ms is not None:
            fixes[utc_ms], last = fix, (utc_ms, fix)
    return Trace(name, sorted(fixes.items()), last)
