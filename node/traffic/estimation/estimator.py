"""The interface of an estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from roadword.node.gossip.application import Application
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import NEVER
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.traffic.parameters import TrafficParameters
from roadword.node.traffic.traversal import Progress, is_jam


class Estimator(ABC):
    """Maintains `times_s`, the estimated travel time of every segment.

    Replace `times_s` at a change, and never write to the old array. `evidence` holds, by id, the reports
    that rebuild the estimates after a restart. `update_utc_ms` is when `update_estimates` next has work. With
    `uses_newest_only`, the database keeps one report per segment. `retract_report` removes one from it. With
    `spreads_routes`, each vehicle perturbs its costs, so that near-equal routes are all used.
    """

    uses_newest_only = True
    spreads_routes = False

    def __init__(
        self, roads: RoadMap, parameters: TrafficParameters, retract_report: Callable[[Report], None]
    ) -> None:
        self.roads, self.parameters, self.retract_report = roads, parameters, retract_report
        self.times_s = roads.free_flow_s
        self.evidence: dict[int, Report] = {}
        self.update_utc_ms = NEVER
        self.initialize_state()

    @abstractmethod
    def add_report(self, report: Report, segment: int, utc_s: int, is_local: bool = False) -> float:
        """Add `report`, and return the seconds by which it corrects the estimate; 0 if it is not new."""

    @abstractmethod
    def update_estimates(self, utc_ms: int) -> None:
        """Bring `times_s` up to date."""

    def initialize_state(self) -> None:
        """Create the estimator's own attributes."""
        return

    def admit_report(self, report: Report, segment: int, utc_s: int, pseudonym: int) -> bool:
        """Return whether to accept `report` from the sender `pseudonym`."""
        return True

    def is_congested(self, report: Report, segment: int) -> bool:
        """Return whether `report` shows congestion on `segment`, without changing anything."""
        return is_jam(report.travel_s, self.roads.free_flow_s.item(segment))

    def get_congestion_state(self, segment: int) -> tuple[bool, float]:
        """Return whether `segment` was last reported congested, and that report's weight from 0 to 1."""
        return False, 0.0

    def get_delay_tolerance_s(self, progress: Progress) -> float:
        """Return the further delay that `progress` needs for a STUCK report; zero or less reports it now."""
        return NEVER

    def enable_intersection_delay_prior(self) -> None:
        """Called at the first GPS fix. The start of a drive is private, so no wait will be measured soon."""
        return

    def mark_provisional(self, report: Report) -> None:
        """Called before the node's own `report` is added, if it may still be retracted as private."""
        return

    def confirm_report(self, report: Report, segment: int) -> None:
        """Called when a provisional `report` is no longer private, and may enter lasting state."""
        return

    def predict_route_time_s(self, route: list[int], fractions: list[float]) -> float:
        """Return the expected time for `fractions` of the segments in `route`, for a departure now."""
        return float(self.times_s[route] @ fractions)

    def compute_route_variance(self, route: list[int], fractions: list[float]) -> float:
        """Return the variance, in square seconds, of the time for `fractions` of the segments in `route`."""
        return 0.0

    def compute_times_without_forecasts_s(self) -> Floats | None:
        """Return the expected times from vehicles' reports alone, without changing anything.

        A roadside unit stores them for steps without a report. With None, those steps stay missing.
        """
        return None

    def get_applications(self) -> list[Application]:
        """Return the applications for the estimator's own report kinds."""
        return []

    def dump_tables(self) -> dict[str, bytes]:
        """Return large learned state by name. Each changed table is stored at a limited rate."""
        return {}

    def load_tables(self, tables: dict[str, bytes]) -> None:
        """Restore the result of `dump_tables`, possibly another estimator's. Called before `load_state`."""
        return

    def dump_state(self) -> list[float]:
        """Return what was learned in addition to `evidence`."""
        return []

    def load_state(self, state: list[float]) -> None:
        """Restore the result of `dump_state`, possibly another estimator's."""
        return
