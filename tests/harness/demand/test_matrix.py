from collections import Counter

import numpy as np
import pytest

from roadword.harness.demand.matrix import load_matrix
from roadword.harness.demand.prepare import prepare_demand
from roadword.harness.job import Job
from roadword.harness.scenario import Matrix, load_scenario
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError

LONG = "origin,destination,trips\n1,2,3\n2,1,1200\n2,3,2\n"


@pytest.fixture
def segments(router):
    return router.roads.largest_component[[10, 150, 300]].tolist()


@pytest.fixture
def fields(router, segments):
    """The placeholders of each zone: {a} is its `lat,lon`, and {a_id} its segment id."""
    values = {}
    for name, segment in zip("abc", segments, strict=True):
        lon, lat = router.roads.get_shape(segment)[-1]
        values |= {name: f"{lat:.6f},{lon:.6f}", f"{name}_id": f"{router.roads.ids.item(segment):016x}"}
    return values


@pytest.fixture
def load(router, write_file, fields):
    def load(matrix, zones="zone,lat,lon\n1,{a}\n2,{b}\n3,{c}\n", **settings):
        file = write_file("od.csv", matrix.format(**fields))
        zones = zones and write_file("zones.csv", zones.format(**fields))
        return load_matrix(Matrix(file, zones, **settings), router.roads)

    return load


def get_pair_trips(matrix, segments):
    numbers = [next((n for n, s in enumerate(segments, 1) if s in zone), None) for zone in matrix.zones]
    pairs = zip(matrix.origins, matrix.destinations, matrix.trips.tolist(), strict=True)
    return {(numbers[origin], numbers[destination]): trips for origin, destination, trips in pairs}


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "Morning peak\n\nFrom Zone;To Zone;Flow (veh/h)\n2;3;2,0\n\n01;02;3,0\n2;1;1.200,0\nTotal;;1.205,0\n",
        ",o_taz,d_taz,purpose,count\n0,1.0,2.0,work,1\n1,1.0,2.0,shop,2\n2,2.0,1.0,work,1200\n3,2.0,3.0,work,2\n",
        "destination\torigin\tdistance_km\tdemand\n2\t1\t1.5\t3\n1\t2\t1.5\t1200\n3\t2\t2.5\t2\n9\t9\t0\t0\n",
        "1,2,3\n2,1,1200\n2,3,2\n3,1,0\n",
        ",1,2,3\n1,0,3,0\n2,1200,0,2\n3,0,0,0\n",
        'Trips 2026\nO\\D,3,2,1,Total\n1,-,3,,3\n2,2,,"1,200.0",1202\n3,,,,\nTotal,2,3,1200,1205\n',
        "{c_id},{b_id},{a_id},remarks,zone\n0,3,0,guess,{a_id}\n2,0,1200,count,{b_id}\n0,0,0,count,{c_id}\n",
        "{a_id},{b_id},{c_id}\n0,3,0\n1200,0,2\n0,0,0\n",
        "period = 7\norigin,1,2,3\n1,0,3,0\n2,1200,0,2\n",
        "0,1,2,3\n1,0,3,0\n2,1200,0,2\n3,0,0,0\n4,0,0,0\n",
        "origin_lat,origin_lon,dest_lat,dest_lon,trips\n{a},{b},3\n{b},{a},1200\n{b},{c},2\n",
        "from_segment,to_segment,trips\n{a_id},{b_id},3\n{b_id},{a_id},1200\n{b_id},{c_id},2\n",
        ",{a_id},{b_id},{c_id}\n{a_id},0,3,0\n{b_id},1200,0,2\n",
    ],
)
def test_every_layout_gives_the_same_trips(load, segments, text):
    assert get_pair_trips(load(text), segments) == {(1, 2): 3, (2, 1): 1200, (2, 3): 2}


@pytest.mark.parametrize(
    "zones",
    [
        "Name,TAZ,Latitude,Longitude\nNorth,3,{c}\nEast,2,{b}\nWest,1,{a}\n",
        "id,y,x\n1,{a}\n2,{b}\n3,{c}\n",
        "zone;segment_id\n1;{a_id}\n2;{b_id}\n3;{c_id}\n",
    ],
)
def test_every_layout_of_zones_gives_the_same_trips(load, segments, zones):
    assert get_pair_trips(load(LONG, zones), segments) == {(1, 2): 3, (2, 1): 1200, (2, 3): 2}


def test_unnamed_rows_follow_the_zones_file_and_a_trip_list_counts_rows(load, segments):
    assert get_pair_trips(load("0,4\n1,0\n", "zone,lat,lon\nx,{c}\ny,{a}\n"), segments) == {
        (3, 1): 4,
        (1, 3): 1,
    }
    assert get_pair_trips(load("trip_id,from,to\n7,1,2\n8,1,2\n9,3,1\n"), segments) == {(1, 2): 2, (3, 1): 1}
    assert get_pair_trips(load(",1,2\n1,0,3\n2,5,0\n"), segments) == {(1, 2): 3, (2, 1): 5}
    numbered = "0,1,2,3\n1,0,3,0\n2,5,0,0\n3,0,0,0\n"
    assert get_pair_trips(load(numbered), segments) == {(1, 2): 3, (2, 1): 5}


def test_the_sample_has_the_exact_counts_and_does_not_depend_on_the_layout(load, segments):
    matrix = load(LONG)
    trips = matrix.sample_trips(1205, 60_000, 4)
    zone_of = {segment: index for index, zone in enumerate(matrix.zones) for segment in zone}
    assert sorted(Counter((zone_of[t.origin], zone_of[t.destination]) for t in trips).values()) == [
        2,
        3,
        1200,
    ]
    assert len({trip.origin for trip in trips}) > 10
    assert np.mean([trip.departure_ms for trip in trips]) == pytest.approx(30_000, rel=0.1)
    assert load(",3,2,1\n2,2,0,1200\n1,0,3,0\n").sample_trips(1205, 60_000, 4) == trips


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("origin,destination,trips\n1,2,-3\n", "line 2: -3 in 'trips' is not a number of trips"),
        ("origin,destination,trips\n1,2,many\n2,1,lots\n", "line 2: 'many' in 'trips'"),
        ("origin,destination,trips\n1,7,3\n", "no location for the zones '7'"),
        ("origin,destination,trips\n1,,3\n", "line 2: the origin or the destination is empty"),
        ("origin,destination,trips\n1,2,0\n", "has no trips"),
        ("origin,destination,am,pm\n1,2,3,4\n", "'am', 'pm' counts the trips"),
        ("origin,destination,peak hour\n1,2,3\n", "'peak hour' counts the trips"),
        ("origin,destination,hour,trips\n1,2,7,4\n1,2,8,4\n", "'hour' has several periods"),
        ("a,b,c\n1,2,3\n1,3,3\n", "the zone '1' has more than one row"),
        ("1,2,3\n2,1,4\n3,1,5\n", "no header"),
        ("from,to,trips\n{a_id},00000000000000ab,1\n", "segment 00000000000000ab is not in the map"),
    ],
)
def test_a_bad_matrix_names_the_cause(load, text, message):
    with pytest.raises(RoadwordError, match=message):
        load(text)


def test_zones_that_are_missing_or_off_the_map(load, segments):
    with pytest.raises(RoadwordError, match="pass --zones"):
        load(LONG, None)
    zones = "zone,lat,lon\n1,{a}\n2,{b}\n3,10.5,10.5\n"
    with pytest.raises(RoadwordError, match="2 of 1,205 trips have an end off the map: the zone '3'"):
        load(LONG, zones)
    assert get_pair_trips(load(LONG, zones, skip_off_map=True), segments) == {(1, 2): 3, (2, 1): 1200}


def test_each_trip_is_a_vehicle_and_both_fleets_agree(router, write_file, fields, segments):
    file = write_file("od.csv", "from,to,trips\n{a_id},{b_id},60\n{b_id},{c_id},30\n".format(**fields))
    scenario = load_scenario("incidents", matrix={"file": file}, minutes=2)
    assert prepare_demand(scenario, router.roads).vehicles == 3
    presence, routes = [], {}

    def before_step(simulation, fleet):
        present = set(range(3)) - simulation.mobility.absent
        presence.append(present)
        for index in present:
            route = simulation.mobility.vehicles[index].route
            routes.setdefault(index, (route[0], route[-1]))

    inline = run_job(router, Job(scenario, "roadword", 1), before_step=before_step)
    assert Counter(routes.values()) == {(segments[0], segments[1]): 2, (segments[1], segments[2]): 1}
    assert not presence[0]
    assert sum(map(len, presence)) == pytest.approx(3 * inline.metrics["trip_s"], abs=3)
    assert inline.counts["trips"] == 3 and inline.metrics["regret_s"] >= 0
    processes = run_job(router, Job(scenario, "roadword", 1, "processes"))
    assert (processes.metrics, processes.counts) == (inline.metrics, inline.counts)
