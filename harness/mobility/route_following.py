"""Route following for nodes whose position may be late or wrong, or that may be down."""

from roadword.harness.fleets.messages import StepRequest
from roadword.harness.mobility.mobility_model import MobilityModel
from roadword.node.roads.routing import Route, Router


def merge_routes(current: Route, planned: Route) -> Route:
    """Return `current` up to its first segment that is in `planned`, followed by the rest of `planned`."""
    for offset, segment in enumerate(current):
        if segment in planned:
            return current[:offset] + planned[planned.index(segment) :]
    return current


class RouteFollowers:
    """Converts the nodes' planned routes to routes that start at the vehicles' true positions."""

    def __init__(self, router: Router, mobility: MobilityModel) -> None:
        self._router = router
        self._mobility = mobility
        self._unrouted: dict[int, None] = {}  # an ordered set of vehicles with no route to their destination
        self._destinations: dict[int, int] = {}

    def record_destinations(self, requests: dict[int, StepRequest]) -> None:
        """Store the new destinations in `requests` (by vehicle index), and mark them unrouted."""
        for index, request in requests.items():
            if request.destination is not None:
                self._destinations[index] = request.destination
                self._unrouted[index] = None

    def set_route(self, index: int, planned: Route, now_ms: int) -> None:
        """Apply the route `planned` to vehicle `index`, if it ends at the current destination."""
        if planned and planned[-1] == self._destinations.get(index):
            segment = self._mobility.vehicles[index].route[0]
            current = [segment] if segment in planned else self._get_fallback_route(index)
            self._unrouted.pop(index, None)
            self._mobility.set_route(index, merge_routes(current, planned), now_ms)

    def start_unrouted_trips(self, now_ms: int) -> None:
        """Give the fallback route to each vehicle whose node planned none."""
        for index in self._unrouted:
            self._mobility.set_route(index, self._get_fallback_route(index), now_ms)
        self._unrouted.clear()

    def _get_fallback_route(self, index: int) -> Route:
        """Return the current route if it reaches the destination, or else the fastest at free flow."""
        route, destination = self._mobility.vehicles[index].route, self._destinations[index]
        if route[-1] == destination:
            return route
        return self._router.find_route(self._router.roads.free_flow_s, route[0], destination) or route
