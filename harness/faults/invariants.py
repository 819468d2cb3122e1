"""The invariants that every node must satisfy at every step, under any fault."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any, NoReturn

from roadword.harness.faults.summary_ledger import SummaryLedger
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import FleetConfig, StepReply, StepRequest
from roadword.node.gossip.application import Application
from roadword.node.gossip.congestion_control import MAX_PERIOD_S, compute_airtime_us
from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import MAX_SEALED_BYTES
from roadword.node.gossip.neighbour_table import MAX_SKEW_S
from roadword.node.gossip.reports import MEASURED, Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.policy import Policy
from roadword.node.roads.routing import Router
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.vehicle import Node, Output

DATABASE = "database bound"
AIRTIME = "airtime budget"
ALTERED = "no report altered"
TWICE = "none counted twice"
FUTURE = "no future report"

_get_time_s = attrgetter("time_s")


class InvariantError(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class CheckedFleet(InlineFleet):
    """An inline fleet that raises InvariantError in the step in which a node violates an invariant."""

    def __init__(self, config: FleetConfig, router: Router, policy: Policy) -> None:
        self._ledger = SummaryLedger(router.roads, _raise_double_count)
        estimator = _create_checked_estimator(policy.estimator, self._ledger)
        super().__init__(config, router, replace(policy, estimator=estimator))
        self._settings = settings = config.scenario.node
        self._max_duty_cycle = min(settings.duty_cycle, settings.channel_share)
        self._refilled_us = [0.0] * len(self.nodes)  # when each token bucket is out of debt
        self.originals: dict[int, Report] = {}

    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterator[tuple[int, StepReply]]:
        for request in requests.values():
            self.originals.update((report.id, report) for report in request.forecasts)
        for index, reply in super().step(now_ms, requests):
            for size, _ in reply.frames:
                self._check_airtime(index, now_ms, size)
            yield index, reply

    def run_timer(self, node: Node, now: Timestamp) -> Output:
        output = node.handle_timer(now)
        utc_s = (now.utc_ms or 0) // 1000
        for report in (event.report for event in output.events if isinstance(event, ReportCreated)):
            if self.originals.setdefault(report.id, report) != report:
                raise InvariantError(ALTERED, f"two reports were created with the same id: {report}")
            if report.time_s > utc_s:
                raise InvariantError(FUTURE, f"a node created a report {report.time_s - utc_s} s early")
        self._check_database(node, now)
        sent = [report for frame in output.frames for report in frame.reports]
        for verb, reports, summaries in (
            ("stores", node.reports, self._ledger.offered),
            ("applies", node.evidence.values(), ()),
            ("sent", sent, self._ledger.offered),
        ):
            for report in reports:
                if (original := self.originals.get(report.id)) != report and report not in summaries:
                    raise InvariantError(ALTERED, f"a node {verb} {report}, not {original}")
            if (ahead_s := max(map(_get_time_s, reports), default=0) - utc_s) > MAX_SKEW_S:
                raise InvariantError(FUTURE, f"a node {verb} a report {ahead_s} s ahead of its clock")
        return output

    def _check_database(self, node: Node, now: Timestamp) -> None:
        """Check the stored reports, and the buffer of at most as many arrivals before the next ranking."""
        capacity, buffered = self._settings.database_reports, len(node.reports)
        if buffered > 2 * capacity:
            raise InvariantError(
                DATABASE, f"a node has {buffered} reports in memory, for a limit of {capacity}"
            )
        if buffered > capacity and (stored := len(node.create_snapshot(now).reports)) > capacity:
            raise InvariantError(DATABASE, f"a node stores {stored} reports, for a limit of {capacity}")

    def _check_airtime(self, index: int, now_ms: int, size: int) -> None:
        """Check a frame of `size` bytes against a token bucket that starts empty and spans MAX_PERIOD_S."""
        if size > MAX_SEALED_BYTES:
            raise InvariantError(AIRTIME, f"node {index} sent a frame of {size} bytes")
        now_us, min_us = now_ms * 1000, now_ms * 1000 - MAX_PERIOD_S * 1e6
        refill_us = compute_airtime_us(size, self._settings.bit_rate_mbps) / self._max_duty_cycle
        refilled_us = self._refilled_us[index] = max(self._refilled_us[index], min_us) + refill_us
        if refilled_us > now_us + 1:
            excess_us = (refilled_us - now_us) * self._max_duty_cycle
            raise InvariantError(AIRTIME, f"node {index} exceeded its airtime budget by {excess_us:.0f} us")


def _raise_double_count(detail: str) -> NoReturn:
    raise InvariantError(TWICE, detail)


def _create_checked_estimator(estimator_class: Any, ledger: SummaryLedger) -> type[Estimator]:
    """Return a subclass which updates `ledger`, and checks that a repeated report changes nothing."""

    class CheckedEstimator(estimator_class):  # type: ignore[misc]
        def initialize_state(self) -> None:
            super().initialize_state()
            self._counted_ids = set[int]()

        def get_applications(self) -> list[Application]:
            applications: list[Application] = super().get_applications()
            for application in applications:
                ledger.instrument_application(application, self.dump_tables)
            return applications

        def remove_report(self, report: Report, segment: int) -> None:
            self._counted_ids.discard(report.id)
            super().remove_report(report, segment)

        def add_report(self, report: Report, segment: int, utc_s: int, is_local: bool = False) -> float:
            is_repeat = report.id in self._counted_ids
            before = is_repeat and self._capture_state(report)
            ledger.measurement_counts[segment] += is_local and report.kind == MEASURED
            correction_s: float = super().add_report(report, segment, utc_s, is_local)
            if is_repeat and (correction_s or before != self._capture_state(report)):
                _raise_double_count(f"an estimator counted {report} again")
            if report.id in self.evidence:
                self._counted_ids.add(report.id)
            return correction_s

        def _capture_state(self, report: Report) -> object:
            return self.dump_state(), self.dump_tables(), report.id in self.evidence

    return CheckedEstimator
