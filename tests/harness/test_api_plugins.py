"""The `strategies` and `applications` arguments of the Python API."""

import sys
from pathlib import Path

import pytest

from roadword.harness import api
from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.common.parameters import Count, Parameters
from roadword.node.gossip.strategies.flooding import FloodingStrategy
from roadword.node.plugins.newest import NEWEST

OPTIONS = {"vehicles": 8, "minutes": 2, "seeds": 1}


class Flooding(FloodingStrategy):
    pass


class HeartbeatParameters(Parameters, frozen=True):
    period_ms: Count = 60_000


class Heartbeat(VehicleApplication):
    """Floods one report per period."""

    name, kinds, parameters_type = "heartbeat", frozenset({200}), HeartbeatParameters

    def initialize_state(self):
        self.deadline_ms, self.report_ids = 0, set()

    def apply_report(self, report, subject, utc_s, is_local):
        is_new = report.id not in self.report_ids
        self.report_ids.add(report.id)
        return 30.0 * is_new

    def handle_timer(self, now):
        if now.mono_ms >= self.deadline_ms:
            self.deadline_ms = now.mono_ms + self.parameters.period_ms
            self.vehicle.create_report(now, 0, 200, 1)
        return self.deadline_ms


@pytest.fixture(autouse=True)
def isolate_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def plugin_file(tmp_path):
    """A copy of this module, from which the classes above load by path."""
    return Path(__file__).copy(tmp_path / "plugins.py")


def test_strategy_classes_protocols_and_files_run_as_policies(plugin_file):
    strategies = {"class": Flooding, "file": f"{plugin_file}:Flooding", "protocol": NEWEST}
    results = api.simulate(strategies=strategies, policies=["newest"], **OPTIONS)["policies"]
    assert list(results) == ["newest", *strategies]
    assert results["class"] == results["file"] != results["protocol"] == results["newest"]


def test_application_classes_and_files_run_with_their_parameters(plugin_file):
    from_class, from_file, with_defaults = (
        api.simulate(applications=applications, policies=["roadword"], **OPTIONS)["policies"]
        for applications in (
            {Heartbeat: {"period_ms": 10_000}},
            {f"{plugin_file}:Heartbeat": {"period_ms": 10_000}},
            {Heartbeat: {}},
        )
    )
    assert from_class == from_file != with_defaults


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategies": [Flooding]}, "strategies: expected a dict"),
        ({"strategies": {"mine": Heartbeat}}, "must be a subclass of .*DisseminationStrategy"),
        ({"strategies": {"paper": Flooding}}, "'paper' is the name of a built-in policy"),
        ({"strategies": {"mine": Flooding}, "fleet": "processes"}, "other processes cannot import 'mine'"),
        ({"applications": {Flooding: {}}}, "must be a subclass of .*VehicleApplication"),
        ({"applications": {Heartbeat: {"period_ms": 0}}}, "period_ms: expected"),
    ],
)
def test_invalid_plugin_is_rejected_in_one_line(arguments, message):
    with pytest.raises(RoadwordError, match=rf"\A.*{message}.*\Z"):
        api.simulate(policies=["age"], **OPTIONS, **arguments)
