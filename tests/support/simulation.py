"""A simulation that a test advances step by step."""

from roadword.harness.environment import Simulation
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.job import Job
from roadword.node.plugins.policy_registry import load_policy


def create_simulation(router, scenario, policy, fleet_class=InlineFleet):
    """Return the simulation of `scenario` on seed 1, and an inline fleet that runs the named `policy`."""
    fleet = fleet_class(FleetConfig(router.roads, policy, scenario, 1), router, load_policy(policy))
    return Simulation(router, Job(scenario, policy, 1)), fleet
