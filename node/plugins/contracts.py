"""Contract tests for plugins: `python -m roadword.node.plugins.contracts mine.py:Mine`."""

import math
import random
from collections.abc import Callable
from typing import Any

import click
import msgspec

from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.events import ReportAccepted, ReportCreated
from roadword.node.gossip.example_labeler import ExamplesLabelled
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import MEASURED, TYPICAL, Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.application_loader import APPLICATIONS
from roadword.node.plugins.plugin_import import guard_function, load_object
from roadword.node.plugins.policy_registry import load_policy, split_policy
from roadword.node.policy import Policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node, Output

START_S = 1_700_000_000
DURATION_S = 180
UNASSIGNED_KIND = 127
SUMMARIZED_SEGMENT_COUNT = 50  # enough for a node to offer summaries


class ContractError(RoadwordError):
    """A strategy or an application violates its contract."""


def check_strategy(policy_name: str) -> None:
    """Raise ContractError unless the strategy of `policy_name`, as in `--policy`, keeps its contract."""

    def add_inputs(node: Node, now: Timestamp) -> None:
        assert node.position is not None
        node.create_report(now, node.position.segment, MEASURED, 3000)
        for segment in range(0, len(node.roads), len(node.roads) // SUMMARIZED_SEGMENT_COUNT):
            node.create_report(now, segment, MEASURED, round(11 * node.roads.free_flow_s.item(segment)))
        unknown = Report(1, 1, START_S, 1, UNASSIGNED_KIND)
        node.receive_frames(now, [Frame(START_S, 1, 0, True, 0, 0, [unknown], b"\x01\xff\xff\xff")])

    _run_clique(load_policy(policy_name), NodeSettings(), add_inputs)


def check_application(spec: str, parameters: dict[str, Any] | None = None) -> None:
    """Raise ContractError unless the application `spec`, with `parameters`, keeps its contract."""
    policy, settings = load_policy("roadword:age"), NodeSettings(applications={spec: parameters or {}})
    settings = msgspec.structs.replace(settings, goal="correction")
    [(application_class, typed_parameters, _)] = policy.load_applications(settings)
    name = application_class.name

    def add_inputs(node: Node, now: Timestamp) -> None:
        for data in application_class.example_inputs:
            node.send_input(now, name, data)

    receiver, now = _run_clique(policy, settings, add_inputs), _get_timestamp(DURATION_S)
    try:
        output = msgspec.json.encode(receiver.get_output(now, name))
    except TypeError as error:
        raise ContractError(f"get_output must be encodable as JSON: {error}") from error
    restarted = _create_node(receiver.router, policy, settings, 0)
    restarted.restore_snapshot(receiver.create_snapshot(now))
    _require(
        msgspec.json.encode(restarted.get_output(now, name)) == output, "get_output must survive a restart"
    )
    application, rng = application_class(restarted, typed_parameters), random.Random(0)
    for report_id in range(500):
        subject, kind = rng.randrange(len(receiver.roads)), rng.choice(sorted(application.kinds))
        value, extra = rng.choice((0, 1, 0xFFFF, rng.getrandbits(16))), rng.choice((0, rng.getrandbits(8)))
        report = Report(
            report_id, receiver.roads.ids.item(subject), START_S - rng.randrange(600), value, kind, extra
        )
        if not application.validate_report(report, subject, START_S, report_id):
            significance_s = application.apply_report(report, subject, START_S, False)
            _require(0 <= significance_s < math.inf, f"apply_report returned {significance_s} for {report}")
            _require(not application.apply_report(report, subject, START_S, False), f"{report} counted twice")


def _run_clique(
    policy: Policy, settings: NodeSettings, add_inputs: Callable[[Node, Timestamp], None]
) -> Node:
    """Run three nodes in mutual range twice, with inputs to the first. Return one of the receivers."""
    router, runs = Router(generate_city(blocks=12)), []
    summaries: set[Report] = set()  # they enter a database without an event
    for _ in range(2):
        nodes = [_create_node(router, policy, settings, index) for index in range(3)]
        add_inputs(nodes[0], _get_timestamp(1))
        outputs: list[list[Output]] = []
        for second in range(1, DURATION_S):
            frames = [frame for output in outputs[-1] for frame in output.frames] if outputs else []
            for node in nodes:
                node.receive_frames(_get_timestamp(second), frames)
            outputs.append([node.handle_timer(_get_timestamp(second)) for node in nodes])
            summaries.update(report for node in nodes for report in node.reports if report.kind == TYPICAL)
            _require(
                min(o.next_timer_ms for o in outputs[-1]) > 1000 * second, "a timer must be in the future"
            )
        runs.append([output for step in outputs for output in step])
    events = [event for output in runs[0] for event in output.events]
    created = {event.report for event in events if isinstance(event, ReportCreated)}
    accepted = {event.report for event in events if isinstance(event, ReportAccepted)}
    sent = [frame for output in runs[0] for frame in output.frames]
    _require(bool(created), "example_inputs must create a report")
    _require(bool(created & accepted), f"a neighbour must accept a new report within {DURATION_S} s")
    stored = created | accepted | summaries
    _require(all(stored.issuperset(frame.reports) for frame in sent), "only stored reports may be sent")
    flood_ages_s = [frame.sent_s - report.time_s for frame in sent if frame.flood for report in frame.reports]
    _require(max(flood_ages_s, default=0) < 120, "a flood must end")
    _require(sent == [frame for output in runs[1] for frame in output.frames], "a seed must fix the frames")
    batches = [event.batch for event in events if isinstance(event, ExamplesLabelled)]
    _require(all(math.isfinite(batch.matrix.sum()) for batch in batches), "features must be finite")
    return nodes[1]


def _create_node(router: Router, policy: Policy, settings: NodeSettings, index: int) -> Node:
    node = Node(router, policy, settings, bytes([index]), 0)
    node.update_position(_get_timestamp(0), RoadPosition(router.roads.largest_component.item(0), 1.0, 10.0))
    return node


def _get_timestamp(second: int) -> Timestamp:
    return Timestamp(1000 * second, 1000 * (START_S + second))


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise ContractError(f"contract violated: {rule}")


def _is_application(spec: str) -> bool:
    if spec in APPLICATIONS or ":" not in (class_spec := split_policy(spec)[0]):
        return spec in APPLICATIONS
    loaded = load_object(spec, class_spec, None)[0]
    return isinstance(loaded, type) and issubclass(loaded, VehicleApplication)


@click.command()
@click.argument("spec")
def check_plugin(spec: str) -> None:
    """Run the contract test of SPEC: a strategy, a protocol or an application, by name or as file.py:NAME."""
    try:
        check: Callable[[str], None] = check_application if _is_application(spec) else check_strategy
        guard_function(check, f"{spec} returned a value that the node cannot use", None)(spec)
    except RoadwordError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"{spec} passes its contract test.")


if __name__ == "__main__":
    check_plugin()
