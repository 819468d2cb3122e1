import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.site_import import read_columns

from roadword.node.advisor.history.site import Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.common.errors import RoadwordError

CLEAN_CSV = "time,speed,flow\n2024-03-13 08:00,51.5,1200\n2024-03-13 08:05,48.25,7\n2024-03-13 08:10,,9\n"
HEADER, *ROWS = CLEAN_CSV.splitlines(keepends=True)
VARIANTS = {
    "clean": CLEAN_CSV,
    "titles": "Exported,2024-04-01\nLoop 7\n\n" + CLEAN_CSV,
    "trailing commas": CLEAN_CSV.replace("\n", ",\r\n"),
    "trailing comma in the header": CLEAN_CSV.replace("flow", "flow,"),
    "decimal commas": CLEAN_CSV.replace(",", ";")
    .replace("1200", "1.200")
    .replace("1.5", "1,5")
    .replace("8.2", "8,2"),
    "thousands": CLEAN_CSV.replace("1200", '"1,200"'),
    "tabs and a byte order mark": "\ufeff" + CLEAN_CSV.replace(",", "\t"),
    "split time": CLEAN_CSV.replace("time", "date,time").replace(" ", ","),
    "day first": CLEAN_CSV.replace("2024-03-13", "13/03/24"),
    "month first": CLEAN_CSV.replace("2024-03-13", "3/13/2024"),
    "month name": CLEAN_CSV.replace("2024-03-13", "13 Mar 2024"),
    "unsorted and repeated": HEADER + ROWS[2] + ROWS[0] + ROWS[1] + ROWS[0],
    "units, gaps and a total": HEADER + ",km/h,veh\n" + ",,\n\n".join(ROWS) + "Total,99.75,1216\n",
    "repeated header": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "null token": CLEAN_CSV.replace(",,", ",N/A,"),
    "sentinel": CLEAN_CSV.replace(",,", ",-1,"),
    "row numbers": "," + HEADER + "".join(f"{number},{row}" for number, row in enumerate(ROWS)),
    "unix time": "time,speed,flow\n1710316800,51.5,1200\n1710317100,48.25,7\n1710317400,,9\n",
    "a column per part": CLEAN_CSV.replace("time", "year,month,day,hour,minute").translate(
        str.maketrans("- :", ",,,")
    ),
    "intervals": "start,end,speed,flow\n"
    + "".join(
        f"2024-03-13 {start},{row}" for start, row in zip(("07:55", "08:00", "08:05"), ROWS, strict=True)
    ),
    "footer": CLEAN_CSV + "Max,51.5,1200\nSumme,99.75,1216\n\nSource: loop 7\nSaved 2024-04-01,,\n",
    "redundant time column": "local time," + HEADER + "".join(f"{row[11:16]},{row}" for row in ROWS),
    "sparse date": "Dag,time,speed,flow\n2024-03-13,800,51.5,1200\n,805,48.25,7\n,810,,9\n,Total,,9\n",
    "numbered rows and the hour": "No,hour,"
    + HEADER
    + "".join(f"{n},8,{row}" for n, row in enumerate(ROWS, 1)),
    **{
        f"clocks like {clocks[0]}": f"date,{header},speed,flow\n"
        + "".join(f"13/03/2024,{clock}{row[16:]}" for clock, row in zip(clocks, ROWS, strict=True))
        for header, *clocks in [
            ("time", "800", "805", "810"),
            ("time", "8.00", "8.05", "8.10"),
            ("time", "0.333333", "0.336806", "0.340278"),
            ("time", "07:55-08:00", "08:00-08:05", "08:05-08:10"),
            ("period", "7:55 am to 8:00 am", "8:00 am to 8:05 am", "8:05 am to 8:10 am"),
            ("start time,end time", "07:55,08:00", "08:00,08:05", "08:05,08:10"),
        ]
    },
    "time columns": "date,variable,08:00,08:05,08:10,Total\n"
    "2024-03-13,speed,51.5,48.25,,99.75\n2024-03-13,flow,1200,7,9,1216\n",
    "transposed": "variable,2024-03-13 08:00,2024-03-13 08:05,2024-03-13 08:10\n"
    "speed,51.5,48.25,\nflow,1200,7,9\n",
    "gzip": gzip.compress(CLEAN_CSV.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_imports_as_the_clean_file(import_texts, variant):
    site = import_texts(VARIANTS[variant])
    assert read_columns(site) == {"speed": [51.5, 48.25, None], "flow": [1200, 7, 9]}
    assert (site.grid.format(site.grid.start_s), site.grid.step_s) == ("2024-03-13T08:00:00", 300)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("2024-03-13", "03/04/2024"), "--date-order dmy or mdy"),
        (CLEAN_CSV.replace("48.25,7", "48.25,7,3"), "line 3: 4 cells"),
        (CLEAN_CSV.replace("48.25,7", "48.25"), "line 3: 2 cells"),
        (CLEAN_CSV.replace("48.25", "fast"), "line 3: 'fast'"),
        (CLEAN_CSV.replace("03-13 08:05", "02-30 08:05"), "line 3"),
        (CLEAN_CSV.replace("2024-03-13 08:05", ""), "line 3: it has no time"),
        (CLEAN_CSV.replace("flow", "speed"), "two columns"),
        ("time;flow\n2024-03-13 08:00;1.200\n2024-03-13 08:05;7\n", "--decimal"),
        (CLEAN_CSV.replace("flow", "flöde").encode("cp1252"), "--encoding"),
        (CLEAN_CSV.encode("utf-16"), "--encoding"),
        (gzip.compress(CLEAN_CSV.encode())[:-12], "cannot read"),
        (
            "time,a,b\n" + "".join(f"2024-03-13 08:0{i % 2},{i // 2},{i}\n" for i in range(6)),
            "--sensor-column",
        ),
        (CLEAN_CSV.replace(",7", ',"7'), "line 3: a quote"),
        (CLEAN_CSV.replace("51.5", "off").replace(",,", ",off,"), "line 2: 'off'"),
        ("date,journey time\n2024-03-13,5:30\n", "use h:mm:ss"),
        (
            HEADER + "".join(f"2024-03-13 08:{m:02},1,2\n" for m in range(30)) + "2042-03-13 08:30,1,2\n",
            "2042-03-13",
        ),
        (
            "time,sensor,way,flow\n"
            + "".join(f"2024-03-13 08:{n // 2:02},A,{n % 2},{n}\n" for n in range(60)),
            "the column 'way' tells them apart",
        ),
        (gzip.compress(b"\n" * (17 << 20), 4), "unpacks to over 16 MB"),
        (b"\xd0\xcf\x11\xe0", "workbook"),
        ("time" + ",a" * 60_000 + "\n2024-03-13" + ",1" * 60_000, "columns"),
        (HEADER, "no rows"),
        ("", "empty"),
        (b"PAR1 and no more", "cannot read it: Parquet"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_ambiguous_or_malformed_input_is_rejected(import_texts, tmp_path, text, message):
    with pytest.raises(RoadwordError, match=message):
        import_texts(text)
    assert not (tmp_path / "site").exists()


def test_options_resolve_ambiguity(import_texts):
    text = "time;flöde\n03/04/2024 08:00;1.200\n".encode("cp1252")
    site = import_texts(text, date_order="dmy", decimal=",", encoding="cp1252")
    assert read_columns(site) == {"flöde": [1200]}
    assert site.grid.format(site.grid.start_s) == "2024-04-03T08:00:00"


def test_long_tables_equal_the_wide_one(import_texts, tmp_path):
    rows = [("08:00", "007", 50), ("08:00", "B", 40), ("08:05", "007", 51), ("08:05", "B", 41)]
    expected = {"007:speed": [50, 51], "B:speed": [40, 41]}
    long_csv = "time,detector,speed\n" + "".join(f"2024-03-13 {t},{s},{v}\n" for t, s, v in rows)
    value_per_row_csv = "time,sensor,variable,value\n" + "".join(
        f"2024-03-13 {t},{s},speed,{v}\n" for t, s, v in rows
    )
    assert (
        read_columns(import_texts(long_csv, into="long"))
        == read_columns(import_texts(value_per_row_csv, into="tall"))
        == expected
    )
    times, sensors, speeds = zip(*rows, strict=True)
    columns = {"time": [f"2024-03-13 {time}" for time in times], "detector": sensors, "speed": speeds}
    pq.write_table(pa.table(columns), tmp_path / "long.parquet")
    import_files([tmp_path / "long.parquet"], tmp_path / "parquet")
    assert read_columns(Site(tmp_path / "parquet")) == expected


def test_directions_and_lanes_are_series_of_their_sensor(import_texts):
    rows = [(direction, lane) for direction in "NS" for lane in (1, 2)]
    text = "time,site,direction,lane,count,speed\n" + "".join(
        f'2024-03-13 08:00,="007",{direction},{lane},{count},50\n'
        for count, (direction, lane) in enumerate(rows)
    )
    site = import_texts(text)
    actual = read_columns(site)
    assert [actual[f"007:count {direction} lane {lane}"] for direction, lane in rows] == [[0], [1], [2], [3]]
    assert [actual[f"007:speed {direction} lane {lane}"] for direction, lane in rows] == [
        [None],
        [50],
        [50],
        [50],
    ]
    assert site.sensors == ["007"]


def test_utc_offsets_and_durations_are_parsed(import_texts):
    site = import_texts("time,journey time\n2024-01-13 04:00-05:00,0:05:30\n2024-01-13 04:05-05:00,1:00:00\n")
    assert site.grid.format(site.grid.start_s) == "2024-01-13T04:00:00-05:00"
    assert read_columns(site) == {"journey time": [330, 3600]}


def test_headers_that_resemble_times_remain_variables(import_texts):
    assert list(read_columns(import_texts("date,1.2.14,1.2.15\n2024-03-13,1,2\n2024-03-14,1,2\n"))) == [
        "1.2.14",
        "1.2.15",
    ]
    assert list(read_columns(import_texts("time,1:10,1:11\n2024-03-13 08:00,1,2\n", into="b"))) == [
        "1:10",
        "1:11",
    ]
