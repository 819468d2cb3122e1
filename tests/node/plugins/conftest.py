import sys

import pytest

PLUGINS = """
from roadword.node.application import VehicleApplication
from roadword.node.common.parameters import Parameters, Positive
from roadword.node.gossip.strategies.strategy import BroadcastPlan, DisseminationStrategy
from roadword.node.plugins.newest import NewestEstimator
from roadword.node.policy import ProtocolSpec


class Eager(DisseminationStrategy):
    def should_flood(self, report, significance_s, utc_s):
        return significance_s > 0


PROTOCOL = ProtocolSpec(Eager, NewestEstimator, "random")


class HazardParameters(Parameters, frozen=True):
    significance_s: Positive = 30.0


class Hazards(VehicleApplication):
    name, kinds, parameters_type, input_type = "hazards", frozenset({200}), HazardParameters, int
    features = {"severity": lambda candidates: candidates.rows["travel_ds"]}
    example_inputs = (3,)

    def initialize_state(self):
        self.latest = {}

    def handle_input(self, now, data):
        self.vehicle.create_report(now, self.vehicle.position.segment, 200, data)

    def apply_report(self, report, subject, utc_s, is_local):
        if subject in self.latest and self.latest[subject].time_s >= report.time_s:
            return 0.0
        self.latest[subject] = report
        return self.parameters.significance_s

    def get_output(self, now):
        return sorted((subject, report.travel_ds) for subject, report in self.latest.items())
"""


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    """Undo the additions of plugin loading to `sys.path` and `sys.modules`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("user_plugins", None)


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Return a function that writes PLUGINS, and a subclass `Custom` of `base` with `body`, to a file."""
    monkeypatch.chdir(tmp_path)

    def write_file(base="object", body="pass"):
        (tmp_path / "user_plugins.py").write_text(f"{PLUGINS}\nclass Custom({base}):\n    {body}\n")
        return "user_plugins.py:Custom"

    write_file()
    return write_file
