"""The parameters of one run, and the mobility model that they select."""

from typing import NamedTuple

from roadword.harness.days import Day
from roadword.harness.demand.matrix_mobility import MatrixMobility
from roadword.harness.demand.trace_mobility import TraceMobility
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.mobility.built_in import BuiltInMobility
from roadword.harness.mobility.mobility_model import MobilityModel
from roadword.harness.mobility.parking.mobility import ParkingMobility
from roadword.harness.scenario import Scenario
from roadword.node.common.errors import RoadwordError, require_extra
from roadword.node.roads.routing import Router


class Job(NamedTuple):
    """The parameters of one run. `playback` records frames for the report's map."""

    scenario: Scenario
    policy: str
    seed: int
    fleet: str = "inline"
    playback: bool = False
    bus: str = "udp"


def open_mobility(router: Router, job: Job, day: Day | None = None) -> MobilityModel:
    """Return the mobility model of `job` on `day`, by default the first. The caller must close it."""
    if job.scenario.parking:
        if job.policy in REFERENCE_POLICIES:
            raise RoadwordError(
                f"the policy {job.policy} runs no applications, so it cannot search for parking"
            )
        return ParkingMobility(router, job.scenario, job.seed, job.scenario.parking)
    if job.scenario.traces:
        return TraceMobility(router.roads, job.scenario, job.seed)
    if job.scenario.mobility == "builtin":
        return (MatrixMobility if job.scenario.matrix else BuiltInMobility)(
            router, job.scenario, job.seed, day
        )
    with require_extra("sumo"):
        from roadword.harness.mobility.sumo.mobility import SumoMobility
    return SumoMobility(router, job.scenario, job.seed, job.policy)
