import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.application_loader import APPLICATIONS, load_application_class
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import RoadPosition

HAZARDS = "user_plugins.py:Hazards"


@pytest.mark.parametrize("name", APPLICATIONS)
def test_built_in_application_loads_by_name(name):
    assert load_application_class(name.title()).name == name


@pytest.mark.parametrize("spec", [HAZARDS, "user_plugins:Hazards"])
def test_user_application_runs_across_a_relay_that_lacks_it(network, write_plugin, spec):
    policy, now = load_policy("roadword"), network.get_timestamp(1)
    sender, receiver = (network.create_node(name, policy, applications={spec: {}}) for name in "ab")
    relay = network.create_node("relay", policy)
    sender.update_position(now, RoadPosition(network.short, 5, 10))
    sender.send_input(now, "hazards", 3)
    network.exchange_frames([sender, relay], 1, 3)
    network.exchange_frames([relay, receiver], 3, 120)
    assert receiver.get_output(now, "hazards") == [(network.short, 3)]


@pytest.mark.parametrize(("significance_s", "flood_count"), [(1, 0), (40, 1)])
def test_application_receives_its_parameters(network, write_plugin, significance_s, flood_count):
    applications, now = {HAZARDS: {"significance_s": significance_s}}, network.get_timestamp(1)
    node = network.create_node(policy=load_policy("roadword"), applications=applications)
    node.update_position(now, RoadPosition(network.short, 5, 10))
    node.send_input(now, "hazards", 3)
    assert sum(frame.flood for frame in node.handle_timer(now).frames) == flood_count


@pytest.mark.parametrize(
    ("base", "body", "message"),
    [
        ("Eager", "pass", r"must be a subclass of .*\.VehicleApplication"),
        ("VehicleApplication", "pass", "must implement apply_report"),
        ("Hazards", "name = 'Two words'", "name must be a lower-case identifier, not 'Two words'"),
        ("Hazards", "kinds = {256}", "kinds must be a set of integers from 0 to 255"),
        ("Hazards", "kinds = {1}", "kind 1 belongs to travel times"),
        ("Hazards", "name = 'other'", "kind 200 belongs to hazards"),
        ("Hazards", "kinds = {201}", "another application has the name 'hazards'"),
        (
            "Hazards",
            "name, kinds = 'b', {201}; initialize_state = lambda self: 1 / 0",
            r"at line \d+: ZeroDivisionError",
        ),
    ],
)
def test_invalid_application_is_rejected_in_one_line(network, write_plugin, base, body, message):
    spec = write_plugin(base, body)
    with pytest.raises(RoadwordError, match=rf"\Aapplication {spec}.*{message}.*\Z"):
        network.create_node(applications={HAZARDS: {}, spec: {}})


@pytest.mark.parametrize(
    ("applications", "message"),
    [
        ({"weather": {}}, "unknown application 'weather'"),
        ({HAZARDS: {"significance_s": -1}}, f"node.applications.{HAZARDS}: significance_s: expected"),
        ({HAZARDS: {"radius_m": 1}}, "radius_m: unknown key"),
    ],
)
def test_invalid_settings_are_rejected_in_one_line(network, write_plugin, applications, message):
    with pytest.raises(RoadwordError, match=rf"\A.*{message}.*\Z"):
        network.create_node(applications=applications)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("weather", 1, "no application is named 'weather'"),
        ("hazards", "text", "invalid input for the application 'hazards'"),
        ("hazards", 70_000, r"value \(70000\) must be 0 to 65535"),
    ],
)
def test_invalid_input_is_rejected(network, write_plugin, name, data, message):
    node, now = network.create_node(applications={HAZARDS: {}}), network.get_timestamp(1)
    node.update_position(now, RoadPosition(network.short, 5, 10))
    with pytest.raises(RoadwordError, match=message):
        node.send_input(now, name, data)
