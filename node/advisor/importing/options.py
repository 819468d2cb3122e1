"""The options of an import."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ImportOptions:
    """Each field is the option of `roadword history import` with the same name."""

    schema: Path | None = None
    dry_run: bool = False
    timezone: str | None = None
    site_timezone: str | None = None
    step_s: int | None = None
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    kind: str | None = None
    time_column: str | None = None
    sensor_column: tuple[str, ...] = ()
    sensor: str | None = None
    name: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    quantity: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    duplicates: str | None = None
    allow_gap: bool = False
    cause: str = ""
    retire: tuple[str, ...] = ()
    limit_mb: float | None = None
