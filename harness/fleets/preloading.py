"""Loads shared modules and map tables before the fork."""

from roadword.harness.fleets.messages import FleetConfig, get_timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.routing import Router


def preload_node(config: FleetConfig, router: Router) -> object:
    """Run a temporary node, which loads only what this run uses.

    The caller must keep the result alive, because some tables are weakly referenced.
    """
    roads = config.roads
    node = config.create_node(0, router, load_policy(config.policy))
    segment = roads.largest_component.item(0)
    node.set_destination(roads.get_successors(segment).item(0))
    for now in map(get_timestamp, range(0, 60_000, 5000)):
        if config.scenario.gps.noise_m:
            lon, lat = roads.get_shape(segment)[0].tolist()
            node.update_gps_fix(now, GpsFix(lat, lon))
        else:
            node.update_position(now, RoadPosition(segment, 0.0, 0.0))
        node.handle_timer(now)
    return node, roads.index_of
