import gzip
from contextlib import closing
from pathlib import Path

from roadword.harness.mobility.sumo.config import read_config
from roadword.harness.mobility.sumo.route_file_parser import list_eligible_cars, list_input_files


def test_only_cars_without_route_constraints_are_eligible(write_config):
    config = write_config(
        """<vType id="bus" vClass="bus"/>
        <vTypeDistribution id="cars"><vType id="small"/></vTypeDistribution>
        <vTypeDistribution id="mixed" vTypes="small bus"/>
        <trip id="early" depart="5"/> <trip id="car" type="cars" depart="0:00:20"/>
        <trip id="bus" type="bus" depart="20"/> <trip id="either" type="mixed" depart="20"/>
        <trip id="van" depart="20"><stop lane="x"/></trip> <trip id="taxi" depart="triggered"/>
        <flow id="f" begin="0" end="600" vehsPerHour="120"/> <flow id="g" begin="10" end="20" number="2"/>
        <trip id="late" depart="70"/>""",
        '<begin value="10"/>',
    )
    assert list_eligible_cars(read_config(config), minutes=1) == ["car", "f.0", "f.1", "g.0", "g.1"]


def test_referenced_types_and_routes_affect_eligibility(write_config):
    config = write_config(
        """<vType id="bus" vClass="bus"/> <vType id="long" refId="bus"/>
        <vType id="cab" refId="bus" vClass="taxi"/>
        <route id="free" edges="a"/> <route id="round" edges="a"><stop lane="a_0"/></route>
        <routeDistribution id="some"><route refId="free"/><route refId="round"/></routeDistribution>
        <routeDistribution id="listed" routes="free round"/>
        <vehicle id="bus" type="long" route="free" depart="0"/> <vehicle id="van" route="round" depart="0"/>
        <vehicle id="a" route="some" depart="0"/> <vehicle id="b" route="listed" depart="0"/>
        <vehicle id="cab" type="cab" route="free" depart="0"/> <vehicle id="car" route="free" depart="0"/>"""
    )
    assert list_eligible_cars(read_config(config), minutes=1) == ["cab", "car"]


def test_eligible_cars_match_sumo_departures(write_config, tmp_path, monkeypatch):
    config = write_config(
        """<route id="r" edges="{west}"/> <include href="more/trips.xml"/>
        <flow id="f" begin="0" end="40" period="20" route="r"/>
        <interval begin="10" end="40"><flow id="g" number="3" route="r"/></interval>""",
        '<additional-files value="${DIRECTORY}/my%20calibrator.xml"/><scale value="2"/>',
    )
    from roadword.harness.mobility.sumo.libsumo_session import LibsumoSession, libsumo

    monkeypatch.setenv("DIRECTORY", "more")
    (subdirectory := tmp_path / "more").mkdir()
    included = b'<routes><flow id="h" begin="0" end="9" number="1" route="r"/></routes>'
    (subdirectory / "trips.xml").write_bytes(gzip.compress(included))
    target = '<flow begin="0" end="60" speed="10"/>'
    (subdirectory / "my calibrator.xml").write_text(
        f'<a><calibrator id="c" edge="0" pos="5">{target}</calibrator></a>'
    )
    departed = []
    with closing(LibsumoSession(Path(config), {}, 1)) as session:
        for now_ms in range(0, 60_000, 1000):
            session.advance(now_ms)
            departed += libsumo.simulation.getDepartedIDList()
    assert sorted(list_eligible_cars(read_config(config), minutes=1)) == sorted(departed)
    assert len(departed) == 12
    assert subdirectory / "trips.xml" in list_input_files(config)
