"""Imports the samples, which have real publishers' layouts and invented values."""

import gzip
from pathlib import Path

import pytest
from support.site_import import read_columns

from roadword.node.advisor.history import SensorLocation
from roadword.node.common.errors import RoadwordError

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture
def import_samples(import_texts):
    return lambda *names, **options: import_texts(
        *((SAMPLES / name).read_bytes() for name in names), timezone="UTC", **options
    )


@pytest.mark.parametrize(
    (
        "name",
        "sensors",
        "step_s",
        "steps",
        "variable",
        "quantity",
        "first_time",
        "first_value",
        "value_count",
    ),
    [
        ("sparse_probe.csv", 2, 900, 344, "B:travel_time_seconds", "journey_time", "13T00:00", 100, 14),
        ("tmc_merged.csv", 2, 900, 192, "101+00001:travel_time_seconds", "journey_time", "13T00:00", 60, 192),
        ("tmc_merged.csv", 2, 900, 192, "101+00002:travel_time_seconds", "journey_time", "13T00:00", 400, 56),
        ("webtris_api.csv", 1, 900, 740, "M9/1001A:56 - 60 mph", "count", "13T00:14", 81, 740),
        ("scats_location.csv", 2, 900, 288, "OAK_RD S of ELM_ST:count", "count", "13T00:15", 200, 288),
        ("scats_v00.csv", 4, 900, 1152, "11/2:count", "count", "13T00:15", 200, 1152),
        ("paris_two_arcs.csv", 2, 3600, 12, "11:Débit horaire", "count", "12T22:00", 100, 12),
        ("paris_two_arcs.csv", 2, 3600, 12, "11:Taux d'occupation", "occupancy", "12T22:00", 1, 12),
        ("madrid.csv", 2, 900, 8, "2001:intensidad", "count", "13T00:00", 401, 8),
        ("madrid.csv", 2, 900, 8, "2001:ocupacion", "occupancy", "13T00:00", 3, 7),
        ("madrid.csv", 2, 900, 8, "2001:vmed", "speed", "13T00:00", 60, 8),
        ("pems_station_5min.txt", 3, 300, 8, "400102:column10", "other", "13T00:00", 101, 8),
        ("headerless_text_first.txt", 4, 900, 1200, "column5", "other", "01T00:00", 1, 1200),
        ("bast_hourly.csv", 1, 3600, 72, "9001:KFZ_R1", "count", "13T01:00", 501, 72),
        ("astra_hours.csv", 1, 3600, 72, "501:count R2", "count", "13T01:00", 200, 72),
        ("utd19.csv", 2, 3600, 288, "K1.D1:flow", "count", "13T00:00", 100, 288),
        ("nyc_atr.csv", 2, 900, 192, "5001:Vol", "count", "13T00:00", 0, 192),
        ("muenster_day.csv", 2, 3600, 24, "MQ_01002_FV1_G (MQ2)", "other", "13T00:00", 200, 24),
    ],
)
def test_readings_need_no_option(
    import_samples, name, sensors, step_s, steps, variable, quantity, first_time, first_value, value_count
):
    site = import_samples(name)
    values = read_columns(site)[variable]
    assert (len(site.sensors), site.grid.step_s, site.grid.steps) == (sensors, step_s, steps)
    assert (site.grid.format(site.grid.start_s)[8:16], values[0]) == (first_time, first_value)
    assert (site.variables[site.column(variable)].quantity, steps - values.count(None)) == (
        quantity,
        value_count,
    )


@pytest.mark.parametrize(
    ("name", "sensors"), [("chp_incidents.csv", ("101+00001",)), ("city_incidents.csv", ())]
)
def test_incident_logs_are_events(import_samples, name, sensors):
    site = import_samples("tmc_readings.csv", name)
    assert ([event.sensors for event in site.events], len(site.variables)) == ([sensors] * 4, 6)


@pytest.mark.parametrize(
    ("names", "sensor", "expected"),
    [
        (["tmc_readings.csv", "tmc_identification.csv"], "101+00002", (41.82, -87.6, 41.82, -87.61)),
        (["ritis_zone.csv", "inventory_zone_id.csv"], "2", (28.51, -81.5)),
        (["ritis_zone.csv", "positions_no_header.csv"], "2", (37.25, -121.94)),
        (["scats_location.csv"], "OAK_RD N of ELM_ST", (-37.8, 145)),
        (["paris_two_arcs.csv"], "12", (48.82, 2.3)),
    ],
)
def test_positions_belong_to_the_sensors(import_samples, names, sensor, expected):
    site = import_samples(*names)
    assert (sorted(site.places), site.places[sensor]) == (sorted(site.sensors), SensorLocation(*expected))
    assert site.grid == import_samples(names[0], into="readings").grid


def test_identifiers_stay_text_at_any_size(import_samples, import_texts):
    import_samples("decimal_ids_small.csv")
    site = import_texts(gzip.decompress((SAMPLES / "decimal_ids_big.csv.gz").read_bytes()))
    assert [variable.name for variable in site.variables] == ["12.10:speed", "12.20:speed", "12.5:speed"]


def test_a_wide_export_imports(import_samples):
    assert import_samples("export_5000_sensors.csv.gz").values().shape == (2, 10_000)


def test_a_time_far_from_the_history_is_rejected(import_samples):
    import_samples("tmc_readings.csv")
    with pytest.raises(RoadwordError, match=r"line 2: the time 2042-03-16.* --allow-gap"):
        import_samples("year_typo.csv")


def create_rows(header, format_row):
    times = (f"2024-05-13 08:{minute:02}" for minute in range(0, 60, 5))
    return "\n".join([header, *(format_row(time, index) for time in times for index in (0, 1))])


@pytest.mark.parametrize("key", ["id", "xd_id", "Messstelle"])
def test_sensors_with_unaligned_clocks_stay_apart(import_texts, key):
    names = ["Oak", "Elm"] if key == "Messstelle" else ["7", "8"]
    site = import_texts(create_rows(f"{key},time,speed", lambda time, i: f"{names[i]},{time}:{i}0,{40 + i}"))
    assert {name: set(values) - {None} for name, values in read_columns(site).items()} == {
        f"{names[0]}:speed": {40},
        f"{names[1]}:speed": {41},
    }


@pytest.mark.parametrize(
    "headings",
    [
        [f"hour_{hour:02}" for hour in range(24)],
        [str(hour + 1) for hour in range(24)],
        [f"{hour:02}00" for hour in range(24)],
        [
            f"{(hour - 1) % 12 + 1}:00-{hour % 12 + 1}:00{'PM' if 11 <= hour < 23 else 'AM'}"
            for hour in range(24)
        ],
    ],
)
def test_a_period_is_stored_at_its_end(import_texts, headings):
    site = import_texts(f"site,date,{','.join(headings)}\nA,2024-05-13,{','.join(map(str, range(24)))}")
    assert (site.grid.format(site.grid.start_s), site.sensors) == ("2024-05-13T01:00:00", ["A"])
    assert site.values().ravel().tolist() == list(range(24))


def test_bands_without_a_unit_are_counts(import_texts):
    site = import_texts(
        "time,Speed 0-10,Speed 11-20,Speed 21-30,Speed 30+,speed\n2024-05-13 08:00,1,2,3,4,25"
    )
    assert [variable.quantity for variable in site.variables] == ["count"] * 4 + ["speed"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "CRASH DATE,CRASH TIME,LATITUDE,LONGITUDE,INJURED,COLLISION_ID",
            "05/13/2024,8:0{0},40.{0},-73.1,1,4{0}",
        ),
        ("uuid,published,type,reliability,latitude,longitude", "u{0},2024-05-13 08:0{0},JAM,5,40.{0},-73.1"),
    ],
)
def test_located_reports_are_events(import_samples, import_texts, header, row):
    import_samples("tmc_readings.csv")
    site = import_texts("\n".join([header, *map(row.format, range(4))]))
    assert [site.grid.format(event.start_s)[11:16] for event in site.events] == [f"08:0{n}" for n in range(4)]


def test_periods_may_have_units_totals_and_gaps(import_texts):
    header = "site,date," + ",".join(f"H{hour:02}" for hour in range(24))
    site = import_texts(f"{header}\n,{',veh' * 24}\nA,2024-05-13,n/a{',1.0' * 23}\nTotal,{',1' * 24}\n")
    assert read_columns(site) == {"A:count": [None] + [1] * 23}
    with pytest.raises(RoadwordError, match="H00 to H22 look like periods"):
        import_texts(f"{header.removesuffix(',H23')}\nA,2024-05-13{',1' * 23}\n")
