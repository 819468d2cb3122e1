"""Identifies an input file by its content, so that an error can say what the file is."""

import bz2
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.toml_file import read_toml
from roadword.node.recording.file_format import MAGIC as RECORDING_MAGIC
from roadword.node.replay.traces import GPSD_CLASS, NMEA_SENTENCE
from roadword.node.roads.mapfile import MAGIC as MAP_MAGIC

if TYPE_CHECKING:
    from roadword.node.common.tabular.table import Table

HEAD_BYTES = 1 << 18  # SUMO writes its whole configuration in a comment before the root element


class FileKind(NamedTuple):
    description: str
    advice: str = ""


_AS_TRACES, _AS_MAP = "pass it with --traces", "pass it with --map"
_AS_TABLE = "export the matrix or its zones as CSV"
FCD = FileKind("SUMO's FCD output", _AS_TRACES)
FCD_TABLE = FileKind("SUMO's FCD output as a table", _AS_TRACES)
GPX = FileKind("a GPX file", _AS_TRACES)
NMEA = FileKind("an NMEA log", _AS_TRACES)
GPSD = FileKind("a gpsd log", _AS_TRACES)
TRACE_TABLE = FileKind("a table of GPS fixes", _AS_TRACES)
MATRIX = FileKind("an origin-destination matrix", "pass it with --matrix")
ZONES = FileKind("a table of locations without times", "pass a matrix's zones with --zones")
TIME_SERIES = FileKind(
    "a time series without positions", "travel times go in [measured], and readings in `history import`"
)
SCENARIO = FileKind("a TOML file", "pass a scenario as the argument SCENARIO")
EMPTY = FileKind("an empty file")
TRACE_KINDS = (FCD, FCD_TABLE, GPX, NMEA, GPSD, TRACE_TABLE)

_FROM_FCD = "run SUMO with --fcd-output, and pass that file with --traces"
_SUMO_CONFIG = FileKind("a SUMO configuration", "pass it as the argument SCENARIO, named *.sumocfg")
_KINDS_BY_ROOT = {
    "fcd-export": FCD,
    "gpx": GPX,
    "osm": FileKind("an OpenStreetMap file", _AS_MAP),
    "graphml": FileKind("a GraphML road network", _AS_MAP),
    "net": FileKind("a SUMO network", _AS_MAP),
    "configuration": _SUMO_CONFIG,
    "sumoConfiguration": _SUMO_CONFIG,
    "routes": FileKind("a SUMO route file", "pass its .sumocfg as the argument SCENARIO"),
    "additional": FileKind("a SUMO additional file"),
    "tazs": FileKind("a SUMO file of traffic zones", _AS_TABLE),
    "tripinfos": FileKind("SUMO's tripinfo output", _FROM_FCD),
    "netstate": FileKind("SUMO's netstate dump", _FROM_FCD),
    "full-export": FileKind("SUMO's full output", _FROM_FCD),
    "emission-export": FileKind("SUMO's emission output", _FROM_FCD),
    "summary": FileKind("SUMO's summary output", _FROM_FCD),
    "meandata": FileKind("SUMO's edge data output", _FROM_FCD),
    "detector": FileKind("SUMO's detector output", _FROM_FCD),
    "population": FileKind("a MATSim population"),
    "kml": FileKind("a KML file", "convert a track to GPX, and zones to CSV"),
    "html": FileKind("a web page", "download the raw file"),
}
_KINDS_BY_PATTERN = {
    re.escape(MAP_MAGIC): FileKind("a Roadword map", _AS_MAP),
    re.escape(RECORDING_MAGIC): FileKind("a node's recording", "play it with `roadword replay`"),
    rb".{0,20}\x0a\x09OSMHeader": FileKind("an OpenStreetMap PBF file", _AS_MAP),
    rb"\x89HDF": FileKind("an HDF5 file, such as an OMX matrix", _AS_TABLE),
    rb"\0\0\x27\x0a": FileKind("a shapefile", "export its points as CSV, with lat and lon"),
    rb"SQLite format 3": FileKind("an SQLite database or a GeoPackage", "export its table as CSV"),
    rb"%PDF": FileKind("a PDF document"),
    rb"\x89PNG|\xff\xd8\xff": FileKind("an image"),
    rb"PK\x03\x04.*(stop_times|agency|stops)\.txt": FileKind("a GTFS timetable"),
    rb"\s*<NUMBER OF ZONES>": FileKind("a TNTP file", _AS_TABLE),
    rb"\s*\$[OV][A-Z]{0,3}(;D\d)?\s": FileKind("a VISUM matrix", _AS_TABLE),
    rb"(\s*#[^\n]*+)*+\s*\$n(ode_\(|s_ at)": FileKind("an ns-2 mobility trace", _FROM_FCD),
    rb'\s*\{.{0,2000}"(Feature(Collection)?|coordinates)"': FileKind(
        "GeoJSON", "export its points as CSV, with lat and lon"
    ),
    rb"\s*\Z": EMPTY,
}
_XML_ROOT = re.compile(rb"(?:\s|<\?.*?\?>|<!--.*?-->|<![^>]*>)*+<(?:[\w.-]+:)?([\w.-]+)", re.DOTALL)


def identify_file(path: Path, schema: Schema) -> FileKind | None:
    """Return the kind of the file `path`, or None if it is unknown. `schema` applies if it is a table."""
    head = _read_head(path)
    for pattern, kind in _KINDS_BY_PATTERN.items():
        if re.match(pattern, head, re.DOTALL):
            return kind
    if match := _XML_ROOT.match(head):
        root = match[1].decode()
        if b"<tazRelation" in head:
            return FileKind("a SUMO tazRelation file", _AS_TABLE)
        return _KINDS_BY_ROOT.get(root, FileKind(f"XML with the root element <{root[:40]}>"))
    if GPSD_CLASS.search(head):
        return GPSD
    if NMEA_SENTENCE.search(head):
        return NMEA
    if re.match(rb'\s*(\[\s*)?\{\s*"', head):
        return FileKind("JSON", "export it as CSV")
    with suppress(RoadwordError):
        if read_toml(path):
            return SCENARIO
    from roadword.node.common.tabular.reader import iter_tables  # slow to import

    with suppress(RoadwordError):
        return _identify_table(next(iter_tables(path, schema, pad_rows=True)))
    return None


def create_kind_error(path: Path, kind: FileKind, expected: str) -> RoadwordError:
    """Return the error for the file `path`, which is of `kind` instead of the `expected` one."""
    message = f"{path} is {kind.description}, not {expected}"
    return RoadwordError(f"{message}; {kind.advice}" if kind.advice else message)


def check_is_scenario(path: Path) -> None:
    """Raise RoadwordError if `path`, which is not valid TOML, is a file of another known kind."""
    if path.suffix.lower() != ".toml" and path.is_file() and (kind := identify_file(path, Schema())):
        raise create_kind_error(path, kind, "a scenario") from None


@contextmanager
def redirect_table_options() -> Iterator[None]:
    """Extend an error that names a table option, which `simulate` takes only in a schema file."""
    try:
        yield
    except RoadwordError as error:
        if not re.search("--(encoding|sheet|decimal|date-order|vehicle-column|missing)", str(error)):
            raise
        raise RoadwordError(f"{error} (in a simulation, state it in the file of --schema)") from None


def _read_head(path: Path) -> bytes:
    """Return the first HEAD_BYTES of `path`, decompressed and without a byte order mark."""
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith((b"\x1f\x8b", b"BZh")):
            with bz2.open(path) if head.startswith(b"BZh") else gzip.open(path) as unpacked:
                head = unpacked.read(HEAD_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise RoadwordError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}") from None
    return head.removeprefix(b"\xef\xbb\xbf")


def _identify_table(table: Table) -> FileKind | None:
    from roadword.harness.demand.matrix_columns import find_row_labels, find_trip_ends
    from roadword.node.common.tabular.coordinates import infer_coordinate_columns
    from roadword.node.common.tabular.time_columns import infer_date_columns

    if table.find_column(["timesteptime"]):
        return FCD_TABLE
    has_position = infer_coordinate_columns(table)
    has_time = bool(infer_date_columns(table))
    trip_ends = find_trip_ends(table)
    # A fleet's export may name each fix's trip ends beside the vehicle's position.
    position = table.get_column("lat")
    is_own_position = position and not (trip_ends and any(position in end for end in trip_ends))
    if has_position and has_time and is_own_position:
        return TRACE_TABLE
    if trip_ends or find_row_labels(table):
        return MATRIX
    return ZONES if has_position else TIME_SERIES if has_time and table.has_header else None
