import pytest

from roadword.harness.mobility.sumo.prepare import prepare_sumo
from roadword.harness.scenario import Scenario, SumoSettings
from roadword.node.common.errors import RoadwordError

FLOW = '<flow id="f" begin="0" end="200" period="5" from="{west}" to="{east}"/>'


def test_equipped_share_or_vehicles_sets_the_fleet_size(write_config):
    config = write_config(FLOW)
    scenario = prepare_sumo(Scenario(sumo=SumoSettings(config, equipped_share=0.25)))
    assert (scenario.vehicles, scenario.mobility) == (10, "sumo")
    assert scenario.map.endswith("town.net.xml")
    assert prepare_sumo(scenario) == scenario
    for requested, expected in (7, 7), (100, 40):
        assert prepare_sumo(Scenario(vehicles=requested, sumo=SumoSettings(config))).vehicles == expected


@pytest.mark.parametrize(
    ("routes", "options", "cause"),
    [
        (FLOW, "<input>", "run.sumocfg: line 1: broken XML"),
        (FLOW, '<additional-files value="gone.xml"/>', "additional-files: there is no file .*gone.xml"),
        (FLOW, '<net-file value="town.net.xml,cars.rou.xml"/>', "must name one net-file"),
        ('<trip id="a" depart="soon"/>', "", "cars.rou.xml: line 1: 'soon' is not a time"),
        ('<flow id="f" period="1e-9"/>', "", "over the limit"),
        ('<flow id="f" period="nan"/>', "", "'nan' is not a time"),
        ('<include href="cars.rou.xml"/>', "", "cars.rou.xml is included twice"),
        pytest.param("<a>" * 100, "", "nested more than 32 deep", id="deep"),
        pytest.param(FLOW, " " * 2**20, "over the limit of 1 MB", id="large"),
        ("", "", "no car without stops"),
    ],
)
def test_invalid_configuration_error_names_the_cause(write_config, routes, options, cause):
    with pytest.raises(RoadwordError, match=cause):
        prepare_sumo(Scenario(sumo=SumoSettings(write_config(routes, options))))


def test_sumo_device_requires_sumo_mobility():
    with pytest.raises(RoadwordError, match="--mobility sumo"):
        prepare_sumo(Scenario(policies=("sumo-device",)))
