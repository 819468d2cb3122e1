import pytest
from click.testing import CliRunner

from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.contracts import ContractError, check_application, check_plugin, check_strategy

PLAN = "def plan_broadcast(self, *_): return "
FLOOD_EVERY_SECOND = """def should_flood(self, report, significance_s, utc_s):
        previous_s, self.flood_s = vars(self).get("flood_s"), utc_s
        return utc_s != previous_s"""
APPLY = "def apply_report(self, report, *arguments): "


@pytest.mark.parametrize(
    "spec",
    ["roadword", "paper", "newest", "roadword:age", "user_plugins.py:PROTOCOL", "user_plugins.py:Hazards"],
)
def test_valid_plugins_pass(write_plugin, spec):
    result = CliRunner().invoke(check_plugin, [spec])
    assert (result.exit_code, result.output) == (0, f"{spec} passes its contract test.\n")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def should_flood(self, *_): return False", "a neighbour must accept a new report"),
        (FLOOD_EVERY_SECOND, "a flood must end"),
        (PLAN + "BroadcastPlan([], b'', 0)", "a timer must be in the future"),
        (
            PLAN + "BroadcastPlan([self.database.reports[0]._replace(segment_id=5)], b'', 9)",
            "only stored reports may be sent",
        ),
        (
            PLAN + "BroadcastPlan([self.database.reports[0]._replace(kind=4)], b'', 9)",
            "only stored reports may be sent",
        ),
        (
            "sizes = iter(range(999))\n    " + PLAN + "BroadcastPlan([], bytes(next(self.sizes)), 60)",
            "a seed must fix the frames",
        ),
    ],
)
def test_strategy_that_violates_a_rule_fails(write_plugin, body, message):
    with pytest.raises(ContractError, match=message):
        check_strategy(write_plugin("Eager", body) + ":age")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("example_inputs = ()", "example_inputs must create a report"),
        ("def validate_report(self, *_): return 'report_invalid'", "a neighbour must accept a new report"),
        ("def handle_timer(self, now): return now.mono_ms", "a timer must be in the future"),
        (
            "features = {'ratio': lambda candidates: candidates['age_s'] + float('inf')}",
            "features must be finite",
        ),
        ("def get_output(self, now): return object()", "get_output must be encodable as JSON"),
        ("def get_output(self, now): return id(self)", "get_output must survive a restart"),
        (
            APPLY + "return super().apply_report(report, *arguments) if report.travel_ds else -1",
            "returned -1",
        ),
        (APPLY + "return 30.0", "counted twice"),
    ],
)
def test_application_that_violates_a_rule_fails(write_plugin, body, message):
    with pytest.raises(ContractError, match=message):
        check_application(write_plugin("Hazards", body))


def test_application_parameters_are_validated(write_plugin):
    with pytest.raises(RoadwordError, match="significance_s"):
        check_application("user_plugins.py:Hazards", {"significance_s": 0})


@pytest.mark.parametrize(
    ("base", "body", "message"),
    [
        ("Eager", "def should_flood(self, *_): return False", "contract violated"),
        ("Eager", "def plan_broadcast(self, *_): pass", "TypeError"),
        ("Hazards", APPLY + "pass", "not float"),
        ("Hazards", "(", "SyntaxError"),
    ],
)
def test_command_reports_a_failure_in_one_line(write_plugin, base, body, message):
    result = CliRunner().invoke(check_plugin, [write_plugin(base, body)])
    [line] = result.output.splitlines()
    assert result.exit_code == 1 and message in line
