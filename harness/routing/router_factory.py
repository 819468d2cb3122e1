"""Construction of the router shared by all nodes and metrics in one process."""

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router

CACHE_BYTES = 128 << 20


def create_shared_router(roads: RoadMap) -> Router:
    """Return a LandmarkRouter for `roads` if numba is available, else a Router. Their routes are equal."""
    try:
        from roadword.harness.routing.alt_router import LandmarkRouter
    except ImportError, RoadwordError:  # numba is missing, or incompatible with this NumPy
        return Router(roads, CACHE_BYTES)
    return LandmarkRouter(roads, CACHE_BYTES)
