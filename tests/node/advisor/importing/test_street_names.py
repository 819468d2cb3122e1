"""An import stores the street names in lists of sensors and in readings."""

from pathlib import Path

import pytest

SAMPLES = Path(__file__).with_name("samples")


def create_readings(heading, first, second):
    rows = (f"2024-01-01 00:{m:02},A,{first},50\n2024-01-01 00:{m:02},B,{second},40\n" for m in (0, 5))
    return f"time,sensor,{heading},speed\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("names", "sensor", "expected"),
    [
        (["nyc_atr.csv"], "5001", "OAK ST, 1 Ave to 2 Ave"),
        (["paris_two_arcs.csv"], "11", "Chene"),
        (["tmc_readings.csv", "tmc_identification.csv"], "101+00001", "OAK RD"),
        (["ritis_zone.csv", "inventory_zone_id.csv"], "1", "Oak east, X1"),
    ],
)
def test_publishers_layouts(import_texts, names, sensor, expected):
    site = import_texts(*((SAMPLES / name).read_bytes() for name in names), timezone="UTC")
    assert site.street_names[sensor] == expected


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("Street Name", "Oak St", "Oak St"),
        ("to_street,from_street", "Elm St,Oak St", "Oak St to Elm St"),
        ("street,cross street", "Oak St,Elm St", "Oak St at Elm St"),
        ("road,description", "A40,A40 at Oak St", "A40 at Oak St"),
        ("road surface", "dry", None),
        ("county name", "Kent", None),
    ],
)
def test_name_columns_in_readings(import_texts, heading, cells, expected):
    site = import_texts(create_readings(heading, cells, "," * cells.count(",")))
    assert site.street_names == ({"A": expected} if expected else {})
    assert not expected or [variable.name for variable in site.variables] == ["A:speed", "B:speed"]


def test_text_that_varies_for_a_sensor_is_a_variable(import_texts):
    site = import_texts(create_readings("description", "clear", "clear").replace("clear", "fog", 1))
    assert not site.street_names and "A:description" in [variable.name for variable in site.variables]


def test_later_import_renames_and_an_empty_cell_erases_nothing(import_texts):
    import_texts(create_readings("street", "Oak St", "Elm St"))
    assert import_texts("id,street\na,Ash St\nB,\n").street_names == {"A": "Ash St", "B": "Elm St"}
    site = import_texts(create_readings("street", "", "Fir St").replace(",B,", ",b,"))
    assert site.street_names == {"A": "Ash St", "B": "Fir St"}
    site = import_texts("sensor,lat,lon,street\nA,56,10,\nB,,,Yew St\n")
    assert (site.street_names, list(site.places)) == ({"A": "Ash St", "B": "Yew St"}, ["A"])


def test_name_in_another_encoding_is_omitted_with_a_note(import_texts):
    site = import_texts(create_readings("street", "Søvej", "Elm St").encode("cp1252"))
    assert site.street_names == {"B": "Elm St"} and "--encoding" in str(import_texts.summary.notes)


def test_table_with_a_column_per_time_is_not_a_list_of_names(import_texts):
    times = ",".join(f"2024-01-01 0{hour}:00" for hour in range(4))
    site = import_texts(f"sensor,street,{times}\nA,Oak St,1,2,3,4\nB,Elm St,5,6,7,8\n")
    assert (site.street_names["B"], site.values()[0].tolist()) == ("Elm St", [1, 5])


@pytest.mark.parametrize(("heading", "cells"), [("street,", "Oak St,"), ("", "")])
def test_two_timestamp_columns_are_a_header(import_texts, heading, cells):
    site = import_texts(f"sensor,{heading}2024-01-01 00:00,2024-01-01 01:00\nA,{cells}1,2\nB,{cells}5,6\n")
    assert site.values().tolist() == [[1, 5], [2, 6]]
    assert site.street_names.get("A") == (cells[:-1] or None)
