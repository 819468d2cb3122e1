"""Validates a scenario's SUMO settings before any run, without importing a SUMO library."""

from msgspec.structs import replace

from roadword.harness.fleets.reference_policies import DEVICE_POLICY
from roadword.harness.mobility.sumo.config import read_config
from roadword.harness.mobility.sumo.route_file_parser import list_eligible_cars
from roadword.harness.scenario import MAX_VEHICLES, Scenario
from roadword.node.common.errors import RoadwordError


def prepare_sumo(scenario: Scenario) -> Scenario:
    """Return `scenario` with the mobility, map and vehicle count of any .sumocfg. This is idempotent."""
    settings = scenario.sumo
    if not settings.config:
        if settings.equipped_share:
            raise RoadwordError("sumo.equipped_share needs sumo.config; on a map, put it above [sumo]")
        if scenario.mobility != "sumo" and DEVICE_POLICY in map(str.lower, scenario.policies):
            raise RoadwordError(f"the policy {DEVICE_POLICY} needs --mobility sumo")
        return scenario
    config = read_config(settings.config)
    if scenario.map not in (None, str(config.net)):
        raise RoadwordError(f"{config.path} names its own network, so omit the map {scenario.map}")
    car_count = len(list_eligible_cars(config, scenario.minutes))
    if not car_count:
        raise RoadwordError(
            f"{config.path}: no car without stops departs within {scenario.minutes:g} minutes of its begin, "
            f"which is at {config.begin_s:g} s"
        )
    fraction = settings.equipped_share
    vehicles = max(round(fraction * car_count), 1) if fraction else min(scenario.vehicles, car_count)
    if vehicles > MAX_VEHICLES:
        raise RoadwordError(f"sumo.equipped_share: {vehicles:,} cars are over the limit of {MAX_VEHICLES:,}")
    return replace(scenario, mobility="sumo", map=str(config.net), vehicles=vehicles)
