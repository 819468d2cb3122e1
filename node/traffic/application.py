"""The travel-time application: connects an estimator and a route planner to the engine."""

from roadword.node.gossip.application import Application
from roadword.node.gossip.reports import FORECAST, Kind, Report
from roadword.node.roads.routing import Router
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.traffic.label_functions import LabelFunction, Receipt
from roadword.node.traffic.route_planner import RoutePlanner

MAX_SPEED_MPS = 85.0


class TravelTimeApplication(Application):
    kinds = frozenset(kind.value for kind in Kind)
    is_paced = True

    def __init__(
        self, router: Router, estimator: Estimator, planner: RoutePlanner, label_function: LabelFunction
    ) -> None:
        self.subject_indexes = router.roads.index_of
        self._router, self._length_m = router, router.roads.length_m.data
        self._estimator, self._planner, self._label_function = estimator, planner, label_function

    def validate_report(self, report: Report, subject: int, utc_s: int, pseudonym: int) -> str | None:
        travel_ds = report.travel_ds
        if not travel_ds or (travel_ds + 1) * MAX_SPEED_MPS < 10 * self._length_m[subject]:
            return "report_absurd"
        return (
            None
            if self._estimator.admit_report(report, subject, utc_s, pseudonym)
            else "report_uncorroborated"
        )

    def apply_report(self, report: Report, subject: int, utc_s: int, is_local: bool) -> float:
        return self._estimator.add_report(report, subject, utc_s, is_local)

    def get_replacement_key(self, report: Report) -> int | None:
        """A forecast is stored beside its segment's measurement, and never replaces it."""
        if not self._estimator.uses_newest_only:
            return None
        return -report.segment_id if report.kind == FORECAST else report.segment_id

    def get_digest_state(self, report: Report, subject: int) -> tuple[bool, float] | None:
        return None if report.kind == FORECAST else self._estimator.get_congestion_state(subject)

    def label_report(self, report: Report, subject: int, significance_s: float) -> float:
        times_s, route = self._estimator.times_s, self._planner.route
        return self._label_function(Receipt(report, subject, significance_s, times_s, route, self._router))
