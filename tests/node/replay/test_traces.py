import gzip
from collections import Counter

import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.replay.traces import read_traces

NOON_MS = 1_773_576_000_000  # 2026-03-15
GGA = "$GPGGA,120000,4130.00,N,08715.00,W,1,08,1.0,10,M,0,M,,*56\n"


def read_content(tmp_path, content):
    (tmp_path / "trace").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_traces(tmp_path / "trace", Counter())


@pytest.mark.parametrize(
    "content",
    [
        "time,lat,lon\n2026-03-15T12:00:00Z,41.5,-87.25\n",
        gzip.compress(b"t,lat,lon\n1773576000,41.5,-87.25"),
        "lon,lat,timestamp\n-87.25,41.5,1773576000000\n-87.25,41.5,1773576000000\n0,0,1773576001000\n,,\n",
        "\ufeffVan 7\r\n\r\nDate;Time;Latitude (deg);Longitude (deg);\r\n15.03.2026;12:00;41,5;-87,25;\r\n",
        "time,lat,lon\n15-Mar-26 12:00:00,41.5N,87.25° W\n",
        'time;lat;lon\n"March 15, 2026 12:00 PM";41.5;-87.25\n',
        "time,lat,lon\n20260315120000,41.5,-87.25\n",
        "time,lat,lon\n1.773576000000e+09,41.5,-87.25\n",
        "UTC DATE,UTC TIME,LATITUDE,N/S,LONGITUDE,E/W\n2026/03/15,12:00:00,41.5,N,87.25,W\n",
        'Time\tLat\tLng\n"3/15/2026 12:00:00 PM"\t41.5\t-87.25\n',
        '<gpx xmlns="a:b"><trk><trkseg><trkpt lat="41.5" lon="-87.25"><time>2026-03-15T07:00:00-05:00</time>'
        "</trkpt></trkseg></trk></gpx>",
        '<g:gpx xmlns:g="a:b" xmlns:x="c:d"><g:time>2001-01-01T00:00:00Z</g:time>'
        '<g:trkpt lat="41.5" lon="-87.25">'
        "<x:time>0</x:time><g:time>2026-03-15T12:00:00Z</g:time></g:trkpt></g:gpx>",
        '[{"class": "TPV",\n"mode": 2, "time": "2026-03-15T12:00:00Z", "lat": 41.5, "lon": -87.25}]',
        '{"class":"TPV","mode":2,"time":"2026-03-15T12:00:00.000Z","lat":41.5,"lon":-87.25}',
    ],
)
def test_every_format_gives_same_fix(content, tmp_path):
    [trace] = read_content(tmp_path, content)
    assert [(utc_ms, fix.lat, fix.lon) for utc_ms, fix in trace.fixes] == [(NOON_MS, 41.5, -87.25)]


def test_csv_is_grouped_by_vehicle_and_sorted(tmp_path):
    traces = read_content(tmp_path, "trip,t,lat,lon\na,2,1,1\nb,5,1,1\na,1,1,1\n")
    assert [[utc_ms for utc_ms, _ in trace.fixes] for trace in traces] == [[1000, 2000], [5000]]


def test_log_without_date_gives_fixes(tmp_path):
    [trace] = read_content(tmp_path, GGA)
    assert len(trace.fixes) == 1 and not trace.has_date


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("hello\nworld", "not NMEA"),
        (GGA.replace("4130", "4131"), "corrupt messages: 1"),
        ("lat,lon\n1,1", "is named time"),
        ("time,lat,lon\n03/04/2026 12:00,1,1", "line 2: .* --date-order dmy or mdy"),
        ("time,lat,lon\n1,1,1\nsoon,1,1", "line 3: 'soon' is not a date and time"),
        ("time,lat,lon\n1,4130.0,1", "line 2: '4130.0' is not decimal degrees"),
        ("time,lat,lon\n1,41,5,-87,25", "line 2: 5 cells"),
        ('<gpx><trkpt lat="1" lon="1"/></gpx>', "no track points with times"),
        ("time,lat,lon\n46096.5,1,1\n46096.500058,1,1", "line 2: .* spreadsheet's day number"),
        ("time,lat,lon\n1.77358E+09,1,1", "line 2: .* lost digits"),
        ("date,time,lat,lon\n2026-03-15,43200,1,1", "'43200', is unclear"),
        ("time,lat,lon\n1,0,0\n2,,", "no record has both a valid position and a time .no fix: 2"),
        ('{"lat": 1, "lon": 1}', "not NMEA"),
        ('{"class":"TPV","mode":3,"lat":41', "corrupt messages: 1"),
        ("<osm/>", "not <gpx>"),
        ('<gpx>\n<trkpt lat="N" lon="1"/></gpx>', "line 2: lat='N' is not decimal degrees"),
        pytest.param("<gpx>" + "<trk>" * 10_000, "nested more than 32 deep", id="nested"),
        ('<!DOCTYPE gpx [<!ENTITY a "aa">]><gpx>&a;</gpx>', "entities are not allowed"),
        pytest.param("t,lat,lon" + "\n" * 5_000_001, "limit of 5,000,000 lines", id="lines"),
        (gzip.compress(b"time,lat,lon")[:-6], "gzip data is damaged"),
    ],
)
def test_invalid_trace_error_states_cause(content, cause, tmp_path):
    with pytest.raises(RoadwordError, match=cause):
        read_content(tmp_path, content)
