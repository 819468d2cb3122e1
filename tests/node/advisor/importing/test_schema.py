import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.site_import import read_columns, read_files

from roadword.node.advisor.history import SensorLocation
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def write_schema(tmp_path):
    def write_file(text):
        (tmp_path / "schema.toml").write_text(text)
        return tmp_path / "schema.toml"

    return write_file


def test_a_schema_by_column_number_is_remembered(import_texts, write_schema):
    text = (SAMPLES / "pems_station_5min.txt").read_text()
    columns = "sensor = 2\ncount = 10\noccupancy = 11\nspeed = 12\ntime = 1"
    import_texts(text, schema=write_schema(f'other_columns = "ignore"\n[columns]\n{columns}'))
    site = import_texts(text.replace("05/13", "05/14"))
    assert import_texts.summary.files[0].is_remembered and import_texts.summary.new_variables == 0
    assert (len(site.variables), site.grid.steps) == (9, 296)
    assert [read_columns(site)[f"400102:{name}"][288] for name in ("count", "occupancy", "speed")] == [
        101,
        0.02,
        61,
    ]


def test_the_way_of_parsing_is_remembered_for_the_same_headings_only(import_texts, write_schema):
    schema = write_schema(
        'encoding = "utf-16"\ndelimiter = " "\ntime_format = "%Y/%j-%H%M"\ntimezone = "+02:00"\n'
        'names = {N = "flow"}\n[columns]\ntime = "Wann"'
    )
    import_texts("Wann N\n2024/073-0800 1\n2024/073-0805 2".encode("utf-16"), schema=schema, timezone="UTC")
    import_texts("Wann N\n2024/073-0810 3".encode("utf-16"))
    site = import_texts("time,N\n2024-03-13 06:10,4")
    assert read_columns(site) == {"flow": [1, 2, 3], "N": [None, None, 4]}


def test_inferred_keys_are_remembered(import_texts):
    header = "time,sensor,direction,count\n"
    import_texts(header + "".join(f"2024-03-13 08:0{m},A,{d},1\n" for m in (0, 5) for d in "NS"))
    site = import_texts(header + "2024-03-13 08:10,A,S,2\n")
    assert read_columns(site) == {"A:count N": [1, 1, None], "A:count S": [1, 1, 2]}


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("d,m,n\n2024-03-13,480,1\n2024-03-13,960,2", 'columns = {date = "d", minute = "m", count = "n"}'),
        ("at,n\n08:00,1\n16:00,2", 'date = 2024-03-13\ncolumns = {time = "at"}'),
        ("a,b,n\n2024-03-13,800,1\n2024-03-13,1600,2", 'columns = {time = ["a", "b"]}'),
        ("day,early,late,night\n2024-03-13,1,2,", 'columns = {period = "2..4"}'),
        ("x,y\nwhen,n\n13.3.24 8:00,1\n13.3.24 16:00,2", "header_line = 2"),
    ],
)
def test_a_schema_states_the_time(import_texts, write_schema, text, schema):
    site = import_texts(text, schema=write_schema(schema))
    assert (site.grid.format(site.grid.start_s), site.grid.step_s) == ("2024-03-13T08:00:00", 28_800)
    assert site.values()[:2].tolist() == [[1], [2]]


def test_the_order_of_unnamed_coordinates_must_be_stated(import_texts, write_schema):
    import_texts("time,a_speed\n2024-03-13 08:00,1")
    with pytest.raises(RoadwordError, match=r"--schema with columns = \{lat = 2, lon = 3\}"):
        import_texts("a,56.1,10.2\nb,56.2,10.3")
    site = import_texts("a,56.1,10.2\nb,56.2,10.3", schema=write_schema("columns = {lat = 2, lon = 3}"))
    assert site.places["a"] == SensorLocation(56.1, 10.2)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("columns = {speed = 9}", "no column is named or numbered 9"),
        ("columns = {fast = 2}", "unknown role 'fast'"),
        ("columns = {speed = 2, count = 'a'}", "both speed and count"),
        ("colums = 1", "unknown key"),
        ("version = 2", "version"),
    ],
)
def test_an_invalid_schema_is_rejected(import_texts, write_schema, schema, message):
    with pytest.raises(RoadwordError, match=message):
        import_texts("time,a\n2024-03-13 08:00,1", schema=write_schema(schema))


def test_ignore_takes_numbers_and_rejects_unknown_columns(import_texts):
    text = (SAMPLES / "headerless_text_first.txt").read_text()
    assert list(read_columns(import_texts(text, ignore=("column1", "2..3", "6"), name="count"))) == ["count"]
    with pytest.raises(RoadwordError, match="no column is named or numbered 'x'"):
        import_texts(text, ignore=("x",))


def test_files_that_disagree_are_rejected(import_texts):
    texts = [
        "time,speed\n" + "".join(f"2024-03-13 08:{m:02},{value}\n" for m in range(9)) for value in (1, 2)
    ]
    with pytest.raises(RoadwordError, match="9 values disagree with an earlier file"):
        import_texts(*texts)
    assert read_columns(import_texts(*texts, duplicates="last")) == {"speed": [2] * 9}


def test_the_site_may_have_another_zone_than_its_files(import_texts):
    site = import_texts("time,a\n2014-08-01 05:00,1", timezone="UTC", site_timezone="Europe/Copenhagen")
    assert site.grid.format(site.grid.start_s) == "2014-08-01T07:00:00+02:00"


def test_a_dry_run_shows_the_schema_and_changes_nothing(import_texts, tmp_path):
    arguments = [
        "history",
        "import",
        str(SAMPLES / "nyc_atr.csv"),
        "--dry-run",
        "--into",
        str(tmp_path / "site"),
    ]
    output = CliRunner().invoke(main, arguments).stdout
    assert "sensor        SegmentID" in output and "2024-05-13T00:15:00  5001:Vol = 1" in output
    assert not (tmp_path / "site").exists()
    before = read_files(import_texts("time,a\n2024-05-13 08:00,1\n2024-05-13 08:15,1").directory)
    summary = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert (summary["added"], summary["changed"], summary["files"][0]["columns"]["count"]) == (
        384,
        False,
        ["Vol"],
    )
    assert read_files(tmp_path / "site") == before


def test_a_conflict_names_every_column_that_is_needed(import_texts):
    rows = [f"2024-03-13 08:0{m},{a},{b},{m + 2 * a + b}" for m in range(5) for a in (1, 2) for b in (1, 2)]
    with pytest.raises(RoadwordError, match="pass --sensor-column 'arm' --sensor-column 'spur'"):
        import_texts("\n".join(["time,arm,spur,flow", *rows]))


def test_a_fixed_date_is_not_remembered(import_texts, write_schema):
    import_texts("at,n\n08:00,1", schema=write_schema('date = 2024-03-13\ncolumns = {time = "at"}'))
    with pytest.raises(RoadwordError, match="no column has dates"):
        import_texts("at,n\n08:00,2")
