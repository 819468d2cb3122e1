"""A plugin's mistakes and unusual input do not corrupt the node or disclose its position."""

import pytest

from roadword.harness.api import simulate
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import GpsFix
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import sketch_map, to_lon_lat
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node

ROADS = sketch_map({1: (0, 0), 2: (200, 0)}, two_way=[(1, 2)])
NOW, UTC_S = Timestamp(60_000, 1_700_000_000_000), 1_700_000_000
PLUGINS = """
from roadword.node.application import VehicleApplication


class BySegment(VehicleApplication):
    name, kinds = "by_segment", frozenset({128})

    def apply_report(self, report, subject, utc_s, is_local):
        return 0.0

    def get_replacement_key(self, report):
        return report.segment_id


class NoDeadline(BySegment):
    def handle_timer(self, now):
        pass


def label_all(receipt):
    return 1
"""


@pytest.fixture
def create_node(tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)

    def create(application="BySegment", policy="roadword", role=Role.VEHICLE):
        settings = NodeSettings(applications={f"plugins.py:{application}": {}})
        return Node(Router(ROADS), load_policy(policy, tmp_path), settings, b"seed", 0, role)

    return create


def receive_reports(node, *reports):
    node.receive_frames(NOW, [Frame(UTC_S, 1, 0, False, 0, 0, list(reports))])


def test_equal_replacement_keys_of_two_applications_do_not_collide(create_node):
    node, segment_id = create_node(), ROADS.ids.item(0)
    receive_reports(node, Report(1, segment_id, UTC_S - 1, 3000), Report(2, segment_id, UTC_S, 1, 128))
    assert [report.id for report in node.reports] == [1, 2]


@pytest.mark.parametrize("policy", ["newest", "roadword", "paper"])
def test_a_report_id_that_is_reused_for_another_segment_is_tolerated(create_node, policy):
    node, (first, second) = create_node(policy=policy), ROADS.ids.tolist()
    fields = [(1, first, -9, 0), (2, first, -9, 1), (1, second, -9, 0), (3, first, 0, 0), (4, second, 0, 0)]
    receive_reports(
        node, *(Report(id_, segment, UTC_S + age_s, 200, kind) for id_, segment, age_s, kind in fields)
    )
    assert {3, 4} <= node.evidence.keys()


@pytest.mark.parametrize("has_fix", [False, True])
@pytest.mark.parametrize("role", Role)
def test_only_a_vehicle_withholds_reports_from_where_it_starts(create_node, role, has_fix):
    node = create_node(role=role)
    if has_fix:
        node.update_gps_fix(NOW, GpsFix(*to_lon_lat((100, 0))[::-1]))
    node.create_report(NOW, 0, 128, 1)
    is_published = any(isinstance(event, ReportCreated) for event in node.handle_timer(NOW).events)
    assert is_published == (role != Role.VEHICLE)


def test_a_result_of_the_wrong_type_names_the_plugin_and_the_method(create_node):
    with pytest.raises(RoadwordError, match=r"NoDeadline failed.*handle_timer returned None, not int"):
        create_node("NoDeadline").handle_timer(NOW)


def test_api_options_name_files_relative_to_the_working_directory(create_node, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = {"goal": "plugins.py:label_all", "applications": {"plugins.py:BySegment": {}}}
    results = simulate("incidents", node=node, policies=["roadword"], vehicles=2, minutes=1, seeds=1)
    assert results["scenario"]["node"]["goal"] == f"{tmp_path}/plugins.py:label_all"
