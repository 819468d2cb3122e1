"""Node crashes and GPS outages."""

import heapq
from collections import defaultdict

from roadword.harness.fleets.messages import STEP_MS, StepRequest
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.node.roads.routing import Route


class OnOffProcess:
    """An alternating renewal process for each of `count` nodes, determined by `seed` and `purpose`."""

    def __init__(self, count: int, per_hour: float, mean_s: float, seed: int, purpose: str) -> None:
        self.off: set[int] = set()
        self._per_hour, self._mean_s = per_hour, mean_s
        self._rng = create_generator(seed, purpose)
        self._transitions = sorted((self._draw_uptime_ms(), i) for i in range(count if per_hour else 0))

    def advance(self, now_ms: int) -> list[int]:
        """Return the nodes that changed state by `now_ms`."""
        changed = []
        while self._transitions and self._transitions[0][0] <= now_ms:
            index = self._transitions[0][1]
            self.off ^= {index}
            duration_ms = self._draw_time_ms(self._mean_s) if index in self.off else self._draw_uptime_ms()
            heapq.heapreplace(self._transitions, (now_ms + duration_ms, index))
            changed.append(index)
        return changed

    def _draw_uptime_ms(self) -> int:
        return self._draw_time_ms(3600 / self._per_hour)

    def _draw_time_ms(self, mean_s: float) -> int:
        return max(round(1000 * min(self._rng.exponential(mean_s), 1e12)), STEP_MS)


class Outages:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        faults, node_count, vehicle_count = scenario.faults, scenario.node_count, scenario.vehicles
        self._crashes = OnOffProcess(node_count, faults.crashes_per_hour, faults.crash_s, seed, "crashes")
        self._gps = OnOffProcess(
            vehicle_count, faults.gps_outages_per_hour, faults.gps_outage_s, seed, "blind"
        )
        self._assignments: dict[int, tuple[int | None, Route | None]] = {}  # (destination, fixed route)
        self.down = self._crashes.off

    def advance(self, now_ms: int, requests: defaultdict[int, StepRequest]) -> None:
        """Add reboots to `requests`, each with the node's assignment, which may have changed while it was
        down.
        """
        for index, request in requests.items():
            if request.destination is not None or request.fixed_route:
                self._assignments[index] = request.destination, request.fixed_route
        for index in self._crashes.advance(now_ms):
            if index not in self.down:
                request = requests[index]
                request.reboot, request.positions = True, []
                request.destination, request.fixed_route = self._assignments.get(index, (None, None))
        for index in self._gps.advance(now_ms):
            requests[index]

    def suppress_positions(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        """Remove the positions from the `requests` of vehicles in a GPS outage."""
        for index in requests.keys() & self._gps.off:
            requests[index].positions, requests[index].fix = [], (now_ms, None)
