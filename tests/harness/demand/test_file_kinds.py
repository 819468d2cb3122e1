import gzip

import pytest

from roadword.harness.demand.matrix import load_matrix
from roadword.harness.demand.trace_reader import load_recorded_fleet
from roadword.harness.experiments.sweeps.grid import load_grid
from roadword.harness.scenario import Matrix, Traces
from roadword.node.common.errors import RoadwordError

TRACE = "bus,time,lat,lon\n7,2024-01-01 08:00:00,41.1,-87.1\n7,2024-01-01 08:00:05,41.1,-87.1001\n"
TRIP_LIST = (
    "pickup_time,pickup_lat,pickup_lon,dropoff_lat,dropoff_lon\n2024-01-01 08:00,41.1,-87.1,41.2,-87.2\n"
)
OTHER_FILES = [
    ('<?xml version="1.0"?><!-- <configuration/> --><routes/>', "a SUMO route file"),
    (gzip.compress(b"<net/>"), "a SUMO network"),
    ("<tripinfos/>", "SUMO's tripinfo output"),
    ('<data><interval><tazRelation from="a"/></interval></data>', "a SUMO tazRelation file"),
    ("<osm/>", "an OpenStreetMap file"),
    ("<svg/>", "XML with the root element <svg>"),
    ('{"type": "FeatureCollection", "features": []}', "GeoJSON"),
    ("$OR;D2\n7.00 8.00\n1.00\n", "a VISUM matrix"),
    ("<NUMBER OF ZONES> 24\n", "a TNTP file"),
    ("$node_(0) set X_ 1.0\n", "an ns-2 mobility trace"),
    (b"\x89HDF\r\n", "an HDF5 file"),
    ("time,speed\n2024-01-01 08:00,50\n2024-01-01 08:05,51\n", "a time series without positions"),
    ("zone,lat,lon\nA,41.1,-87.1\nB,41.2,-87.2\n", "a table of locations without times"),
]


@pytest.mark.parametrize(("content", "description"), OTHER_FILES)
def test_a_file_of_another_kind_is_named(router, write_file, content, description):
    file = write_file("input", content)
    with pytest.raises(RoadwordError, match=f"input is {description}.*, not an origin-destination matrix"):
        load_matrix(Matrix(file), router.roads)
    with pytest.raises(RoadwordError, match=f"input is {description}.*, not a GPS trace"):
        load_recorded_fleet(Traces(file), router.roads, None)
    with pytest.raises(RoadwordError, match=f"input is {description}.*, not a scenario"):
        load_grid(file)


@pytest.mark.parametrize("content", [TRACE, "<fcd-export/>", "<gpx/>"])
def test_a_trace_given_as_a_matrix_names_its_option(router, write_file, content):
    with pytest.raises(RoadwordError, match="pass it with --traces"):
        load_matrix(Matrix(write_file("input", content)), router.roads)


@pytest.mark.parametrize("content", ["from,to,trips\nA,B,3\n", ",A,B,C\nA,0,1,1\nB,2,0,1\n", TRIP_LIST])
def test_a_matrix_given_as_a_trace_names_its_option(router, write_file, content):
    with pytest.raises(RoadwordError, match=r"is an origin-destination matrix, .* pass it with --matrix"):
        load_recorded_fleet(Traces(write_file("input", content)), router.roads, None)


def test_broken_toml_keeps_its_own_error(write_file):
    with pytest.raises(RoadwordError, match="'vehicles = = 3'"):
        load_grid(write_file("mine.toml", "vehicles = = 3\n"))
