"""Converts a sheet of an .xlsx workbook to CSV text."""

import csv
import io
import re
import zipfile
import zlib
from datetime import date, timedelta
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook

from roadword.node.common.errors import RoadwordError

MAX_UNPACKED_BYTES, MAX_CELLS = 1 << 30, 50_000_000


def convert_workbook(file: IO[bytes], sheet_name: str | None) -> io.StringIO:
    """Return the sheet `sheet_name` of `file`, or by default its only sheet with content."""
    try:
        _check_size(zipfile.ZipFile(file))
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        names = [name for name in workbook.sheet_names if (sheet_name or name).casefold() == name.casefold()]
        loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheets = [sheet for sheet in loaded if sheet.height]
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise RoadwordError(
            f"cannot read it as an .xlsx workbook ({error}); unpack an archive first"
        ) from None
    if len(sheets) != 1:
        raise RoadwordError(
            f"{len(sheets)} sheets have content; pass --sheet with one of {workbook.sheet_names}"
        )
    text = io.StringIO()
    rows = sheets[0].to_python(skip_empty_area=False)
    csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    text.seek(0)
    return text


def _check_size(archive: zipfile.ZipFile) -> None:
    """Bound the rectangle that the cells of each sheet span, since the parser allocates all of it."""
    if sum(member.file_size for member in archive.filelist) > MAX_UNPACKED_BYTES:
        raise RoadwordError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20:,} MB; save it as CSV")
    for content in (archive.read(name) for name in archive.namelist() if "worksheets/" in name):
        row_count = max(map(int, re.findall(rb'row r="(\d{1,9})"[^>/]*>', content)), default=0)
        letters = {match[1] for match in re.finditer(rb' r="([A-Z]{2,3})\d+"[^>/]*>', content)}
        widths = (sum((x - 64) * 26**power for power, x in enumerate(reversed(name))) for name in letters)
        if row_count * max(widths, default=26) > MAX_CELLS:
            raise RoadwordError(f"a sheet spans over {MAX_CELLS:,} cells; save it as CSV")


def _format_cell(cell: object) -> str:
    if cell == date(1900, 1, 1):  # the serial number 1 in a time format
        return "24:00:00"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
