import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular import delimited
from roadword.node.common.tabular.reader import read_table
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.time_columns import infer_clock_columns, infer_date_columns, read_times

TIME_MS = 1_715_587_200_000  # 2024-05-13T08:00:00Z


def read_times_ms(table):
    infer_clock_columns(table, infer_date_columns(table))
    return read_times(table).to_unix_ms().tolist()


def write_workbook(path, **sheets):
    """Write the cells of `sheets`, by reference. A float has a date format."""

    def format_cell(reference, value):
        content = f't="inlineStr"><is><t>{value}</t></is>' if isinstance(value, str) else f"><v>{value}</v>"
        row, style = reference.lstrip("ADFXB"), int(isinstance(value, float))
        return f'<row r="{row}"><c r="{reference}" s="{style}" {content}</c></row>'

    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as archive:
        entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{relations}"><sheets>{entries}</sheets></workbook>'
        )
        link = '<Relationship Id="{0}" Type="{1}/{2}" Target="{3}.xml"/>'.format
        links = "".join(link(name, relations, "worksheet", f"worksheets/{name}") for name in sheets)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr(
            "_rels/.rels",
            f"<Relationships>{link('a', relations, 'officeDocument', 'xl/workbook')}</Relationships>",
        )
        archive.writestr(
            "xl/styles.xml",
            '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>',
        )
        for name, cells in sheets.items():
            rows = "".join(format_cell(*cell) for cell in cells.items())
            archive.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
            )
    return path


def test_a_workbook_is_read_by_sheet(tmp_path):
    cells = {
        "A1": "Counts",
        "A3": "time",
        "B3": "sensor",
        "A4": 45425 + 1 / 3,
        "B4": "007",
        "A5": 45425.5,
        "B5": 12,
    }
    table = read_table(write_workbook(tmp_path / "one.xlsx", May=cells, Empty={}), Schema())
    assert (read_times_ms(table), table.columns[1].labels) == ([TIME_MS, TIME_MS + 14_400_000], ["007", "12"])
    path = write_workbook(tmp_path / "two.xlsx", Notes={"A1": "a"}, May=cells)
    with pytest.raises(RoadwordError, match="--sheet"):
        read_table(path, Schema())
    assert read_table(path, Schema(sheet="may")).lines.tolist() == [4, 5]
    with pytest.raises(RoadwordError, match="spans over"):
        read_table(write_workbook(tmp_path / "far.xlsx", May={"A1": 1, "XFD1000000": 1}), Schema())


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_parquet_timestamps_are_instants(tmp_path, unit, zone):
    times = pa.array([datetime.fromtimestamp(TIME_MS / 1000, UTC)], pa.timestamp(unit, zone))
    pq.write_table(pa.table({"a": [1.5], "__index_level_0__": times}), tmp_path / "in.parquet")
    assert read_times_ms(read_table(tmp_path / "in.parquet", Schema())) == [TIME_MS]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("block_size", [150, 173, 1 << 20])
def test_quoted_line_breaks_lose_no_row(tmp_path, monkeypatch, line_end, block_size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
    rows = [f'2024-05-13 08:{minute:02},{minute},"a\n\nb ""c"""' for minute in range(60)]
    (tmp_path / "in.csv").write_text(line_end.join(['time,"Flow\n(veh)","My\nnote"', *rows]), newline="")
    table = read_table(tmp_path / "in.csv", Schema())
    assert (table.columns[1].name, table.columns[1].numbers.tolist()) == ("Flow\n(veh)", list(range(60)))
    assert (table.columns[2].labels, table.lines.tolist()) == (['a\n\nb "c"'], list(range(4, 184, 3)))


@pytest.mark.parametrize(
    "text",
    [
        "time,a\n2024051308,1",
        "time,a\n20240513T100000+0200,1",
        "time,a\n1715587200000000000,1",
        "time,a\n2024-05-13 04:00:00.000-04,1",
        "date,time,a\n2024-05-13T00:00:00.000,8 AM,1",
        "date,time,a\n20240513,080000,1",
        "day,interval,a\n2024-05-13,28800,1",
        "date,hour,a\n13.05.2024,8,1",
        "date,period,a\n" + "".join(f"2024-05-13,{(31 + index) % 96 + 1},1\n" for index in range(96)),
    ],
)
def test_time_notations_agree(tmp_path, text):
    (tmp_path / "in.csv").write_text(text)
    assert read_times_ms(read_table(tmp_path / "in.csv", Schema()))[0] == TIME_MS
