"""Opens Roadword's SQLite files: versioned, in WAL mode, and quarantined when damaged."""

import itertools
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError

log = logging.getLogger(__name__)

MAX_FORMAT = 99  # no release may exceed it: a higher user_version counts as damage

# Primary result codes that describe the disk, a lock or the process. Any other describes the file's content.
_ENVIRONMENT_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOLFS,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
_WRITE_VERSION_OFFSET, _MAX_WRITE_VERSION = 18, 2  # in SQLite's file header
_FILE_SUFFIXES = ("-wal", "-shm", "-journal", "")


class Schema(NamedTuple):
    application: bytes  # four ASCII letters that identify the file type
    format: int
    tables: str


class DamagedFileError(sqlite3.DatabaseError):
    """The file's content is invalid, so a retry cannot succeed."""


def open_database[T](
    path: Path, schema: Schema, load: Callable[[sqlite3.Connection], T]
) -> tuple[sqlite3.Connection, T]:
    """Open `path` for its only writer. A damaged file is quarantined, and an empty one replaces it.

    `load` raises DamagedFileError for an invalid row. A lock, or a disk that is full, read-only or failing,
    raises sqlite3.OperationalError or OSError.
    """
    try:
        with _classify_errors():
            _check_header(path)
            return _connect_writer(path, schema, load)
    except DamagedFileError as error:
        log.warning("%s is damaged (%s); moved it to %s", path, error, _quarantine_file(path))
        return _connect_writer(path, schema, load)


def read_database[T](path: Path, schema: Schema, load: Callable[[sqlite3.Connection], T]) -> T | None:
    """Return the result of `load` on a read-only connection, or None if `path` has no tables yet."""
    if not path.exists():
        return None
    # Without a WAL there is no writer, and `immutable` reads without creating files.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = f"{path.absolute().as_uri()}?{mode}"
    with _classify_errors(), closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.execute("BEGIN")
        return load(connection) if _has_tables(connection, path, schema) else None


@contextmanager
def _classify_errors() -> Iterator[None]:
    """Raise DamagedFileError for errors that the content causes. OperationalError covers both kinds."""
    try:
        yield
    except UnicodeDecodeError as error:  # SQLite's own message quotes the damaged bytes
        raise DamagedFileError("the schema is not valid UTF-8") from error
    except sqlite3.DatabaseError as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # undecodable text has no code
        if primary_code in _ENVIRONMENT_CODES:
            raise
        raise DamagedFileError(str(error)) from error


def _check_header(path: Path) -> None:
    """Detect the damage that SQLite would interpret as a read-only file or a new database."""
    try:
        with path.open("rb") as file:
            header = file.read(_WRITE_VERSION_OFFSET + 1)
    except FileNotFoundError:
        header = b""
    wal_path = Path(f"{path}-wal")
    if not header and wal_path.exists() and wal_path.stat().st_size:  # SQLite would delete this WAL
        raise DamagedFileError("the file is empty or missing, but its WAL is not")
    if len(header) > _WRITE_VERSION_OFFSET and header[-1] > _MAX_WRITE_VERSION:
        raise DamagedFileError(f"invalid write version {header[-1]} in the header")


def _quarantine_file(path: Path) -> str:
    """Rename the database and its side files, overwriting nothing. Return the database's new path."""
    for number in itertools.count(1):
        new_path = f"{path}.damaged-{number}"
        if not any(Path(new_path + suffix).exists() for suffix in _FILE_SUFFIXES):
            break
    for suffix in _FILE_SUFFIXES:
        if (file := Path(f"{path}{suffix}")).exists():
            file.rename(new_path + suffix)
    return new_path


def _connect_writer[T](
    path: Path, schema: Schema, load: Callable[[sqlite3.Connection], T]
) -> tuple[sqlite3.Connection, T]:
    connection = sqlite3.connect(path, timeout=0.1)  # waiting on a lock would stall the radio
    try:
        # Until the file is validated, closing must not checkpoint the WAL into it and delete the WAL.
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        is_new = not _has_tables(connection, path, schema)
        if is_new:
            connection.execute("PRAGMA page_size = 1024")  # a save touches a few rows, and each costs a page
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = 128")  # pages: the rows are in memory already
        if is_new:
            connection.executescript(
                f"BEGIN; {schema.tables} PRAGMA application_id = {int.from_bytes(schema.application)};"
                f"PRAGMA user_version = {schema.format}; COMMIT;"
            )
        loaded = load(connection)
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
        return connection, loaded
    except BaseException:
        connection.close()
        raise


def _has_tables(connection: sqlite3.Connection, path: Path, schema: Schema) -> bool:
    """Return False for an empty database and True for a valid one of `schema`; otherwise raise."""
    application_id, version = (
        connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
    )
    has_expected_id = application_id == int.from_bytes(schema.application)
    if has_expected_id and schema.format < version <= MAX_FORMAT:  # first: its schema may not parse here
        raise RoadwordError(
            f"{path}: database format {version} needs a newer Roadword; upgrade, or move the file away"
        )
    definitions = _read_definitions(connection)
    with closing(sqlite3.connect(":memory:")) as reference:
        reference.executescript(schema.tables)
        has_expected_tables = _read_definitions(reference) <= definitions
    if definitions and not has_expected_id and not has_expected_tables:
        raise RoadwordError(f"{path}: the database belongs to another program")
    # Unlike quick_check, this finds an index that disagrees with its table, which fails every later write.
    if (integrity := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise DamagedFileError(integrity)
    if not (definitions or application_id or version):
        return False
    if not has_expected_id or not 1 <= version <= schema.format:
        raise DamagedFileError(f"invalid application_id {application_id} or user_version {version}")
    if version == schema.format and not has_expected_tables:
        raise DamagedFileError(f"the tables differ from those of format {version}")
    return True


def _read_definitions(connection: sqlite3.Connection) -> set[tuple[object, ...]]:
    return set(connection.execute("SELECT type, name, tbl_name, sql FROM sqlite_master"))
