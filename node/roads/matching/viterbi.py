"""Hidden Markov model map matching (Newson and Krumm, 2009), decoded by online Viterbi beam search.

Each hypothesis is extended along legal turns, so a typical step needs no spatial query and no route search.
Costs are negative log likelihoods. Off-map is an additional state.
"""

from heapq import heappop, heappush
from typing import NamedTuple

from msgspec import Struct

from roadword.node.roads.matching.geometry import MAX_MATCH_DISTANCE_M, Geometry, project_point

NOISE_M = 8.0  # standard deviation of receiver and map error combined
MAX_CORRELATION = 0.8  # upper bound on the lag-1 autocorrelation of the position error
FORGETTING_FACTOR = 0.98  # per step, for the autocorrelation estimate
TRANSITION_SCALE_M = 6.0  # the difference between road and straight-line distance that costs 1
SEARCH_MARGIN_M = 25.0
BEAM_WIDTH = 10.0
BREAK_COST = 14.0  # an illegal transition: a U-turn, a missing road or a banned turn
OFF_MAP_COST = 6.0  # per step
RECOVERY_COST = 3.5  # a best step of this cost triggers a search for other roads
MAX_HYPOTHESES = 12
MAX_LAG = 40  # steps
MAX_GAP_M = 3000.0  # the longest distance between fixes for which a route is searched
OFF_MAP = -1


class Leg(NamedTuple):
    """The fixes since the previous step. The last one is the observation to match."""

    times_ms: list[int]
    points: list[complex]


class Step(Struct, gc=False):
    """The matched position of a leg. A Struct, because many are created and most are soon discarded."""

    leg: Leg
    piece: int = OFF_MAP
    along_m: float = 0.0
    error: complex = 0j  # from the matched position to the fix
    driven_m: float | None = None  # since the previous step; None if no road connects the two
    entered: tuple[int, ...] = ()  # the segments entered since the previous step


type Hypothesis = tuple[float, int, Step, tuple[Step, ...]]  # cost, segment, last step, earlier open steps
type Candidates = dict[int, Hypothesis]  # the best hypothesis for each segment


class Viterbi:
    """Online decoder. A step is finalized when all hypotheses in the beam contain it."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._beam: list[Hypothesis] = []  # sorted by cost
        self._last_emitted: Step | None = None
        self._point = 0j
        self._error, self._covariance, self._variance = 0j, 200.0, 200.0
        self._finalized: Step | None = None  # the latest finalized step other than `best`

    @property
    def best(self) -> Step | None:
        """The latest step of the most likely hypothesis."""
        return self._beam[0][2] if self._beam else None

    @property
    def before_best(self) -> Step | None:
        """The step that precedes `best`."""
        return self._beam[0][3][-1] if self._beam and self._beam[0][3] else self._finalized

    def get_open_steps(self) -> list[Step]:
        """Return the steps of the most likely hypothesis that are not yet finalized."""
        if not self._beam:
            return []
        _, _, step, history = self._beam[0]
        return [] if step is self._last_emitted else [*history, step]

    def finish(self) -> list[Step]:
        """Finalize and return the open steps, and clear the beam."""
        steps, self._beam = self.get_open_steps(), []
        return steps

    def add_leg(self, leg: Leg) -> list[Step]:
        """Advance the model by the observation `leg`, and return the newly finalized steps."""
        point, beam = leg.points[-1], self._beam
        motion, self._point = point - self._point, point
        candidates: Candidates = {}
        if not beam:
            self._add_nearby(candidates, leg, 0j, 0.0, ())
            candidates[OFF_MAP] = (OFF_MAP_COST + BREAK_COST / 2, OFF_MAP, Step(leg), ())
        else:
            previous_cost = beam[0][0]
            min_cost = self._extend_beam(candidates, leg, abs(motion))
            off_map = next((hypothesis for hypothesis in beam if hypothesis[1] == OFF_MAP), None)
            if off_map or min_cost > previous_cost + RECOVERY_COST:
                source, cost = beam[0], previous_cost + BREAK_COST / 2
                if off_map and off_map[0] < cost:
                    source, cost = off_map, off_map[0]
                history = self._get_history(source)
                candidates[OFF_MAP] = (cost + OFF_MAP_COST, OFF_MAP, Step(leg), history)
                self._add_nearby(candidates, leg, motion, cost + BREAK_COST / 2, history)
        return self._prune_beam(candidates)

    def _get_history(self, hypothesis: Hypothesis) -> tuple[Step, ...]:
        """Return the steps of `hypothesis` that are not yet finalized."""
        return () if hypothesis[2] is self._last_emitted else (*hypothesis[3], hypothesis[2])

    def _extend_beam(self, candidates: Candidates, leg: Leg, moved_m: float) -> float:
        """Extend each hypothesis to every reachable segment, into `candidates`. Return the minimum cost."""
        point, edges, min_cost = leg.points[-1], self._geometry.pieces, 1e18
        if moved_m > MAX_GAP_M:
            return min_cost
        correlation = min(max(self._covariance / self._variance, 0.0), MAX_CORRELATION)
        scale_m = TRANSITION_SCALE_M + 0.05 * moved_m  # roads curve more between sparse fixes
        for hypothesis in self._beam:
            cost, segment, step, _ = hypothesis
            if segment == OFF_MAP or cost > min_cost + BEAM_WIDTH:
                continue
            index, along_m, error = step.piece, step.along_m, step.error
            history, start_index = self._get_history(hypothesis), index
            limit_m = moved_m * (1.3 if moved_m < 60 else 1.8) + SEARCH_MARGIN_M + abs(error)
            expected = error * correlation
            driven_m = -along_m  # to the start of the current edge
            entered: tuple[int, ...] = ()
            frontier: list[tuple[float, int, tuple[int, ...]]] = []
            visited = {index}
            while True:
                start, rotation, length_m, segment, _, is_last, successors = edges[index]
                local = (point - start) * rotation
                along_m = local.real
                if along_m > 0 or index == start_index:  # otherwise the previous edge is at least as near
                    along_m = length_m if along_m > length_m else along_m if along_m > 0 else 0.0
                    error = (local - along_m) / rotation
                    if abs(error) < MAX_MATCH_DISTANCE_M:
                        transition_cost = abs(driven_m + along_m - moved_m) / scale_m
                        total = cost + _compute_emission_cost(abs(error - expected)) + transition_cost
                        if total < min_cost + BEAM_WIDTH and (
                            segment not in candidates or total < candidates[segment][0]
                        ):
                            step = Step(leg, index, along_m, error, driven_m + along_m, entered)
                            candidates[segment] = (total, segment, step, history)
                            if total < min_cost:
                                min_cost = total
                driven_m += length_m
                if driven_m + abs(local - length_m) < limit_m:
                    for successor in successors:
                        if successor not in visited:
                            visited.add(successor)
                            path = (*entered, edges[successor][3]) if is_last else entered
                            heappush(frontier, (driven_m, successor, path))
                if not frontier:
                    break
                driven_m, index, entered = heappop(frontier)
        return min_cost

    def _add_nearby(
        self, candidates: Candidates, leg: Leg, motion: complex, cost: float, history: tuple[Step, ...]
    ) -> None:
        """Add to `candidates` a hypothesis for every nearby segment, regardless of connectivity."""
        point, edges = leg.points[-1], self._geometry.pieces
        for index in self._geometry.find_nearby(point):
            edge = edges[index]
            along_m, error_m = project_point(edge, point)
            if error_m < MAX_MATCH_DISTANCE_M:
                misalignment = 1 - (motion * edge.rotation).real / abs(motion) if motion else 0.0
                total = cost + _compute_emission_cost(error_m) + 3 * misalignment
                if edge.segment not in candidates or total < candidates[edge.segment][0]:
                    step = Step(leg, index, along_m, point - edge.start - along_m / edge.rotation)
                    candidates[edge.segment] = (total, edge.segment, step, history)

    def _prune_beam(self, candidates: Candidates) -> list[Step]:
        """Prune `candidates` to the beam, and return the steps common to all remaining hypotheses."""
        beam = sorted(candidates.values())  # segments differ, so steps are never compared
        cost, _, step, history = beam[0]
        while len(beam) > MAX_HYPOTHESES or beam[-1][0] > cost + BEAM_WIDTH:
            beam.pop()
        # Receiver drift and map offsets give autocorrelated errors; white noise does not.
        error = step.error / max(1.0, abs(step.error) / NOISE_M)
        self._covariance = self._covariance * FORGETTING_FACTOR + (error * self._error.conjugate()).real
        self._error, self._variance = error, self._variance * FORGETTING_FACTOR + abs(error) ** 2 + 1e-6
        if len(history) > MAX_LAG:
            beam = [hypothesis for hypothesis in beam if hypothesis[3][0] is history[0]]
        self._beam = beam
        if len(beam) == 1:
            self._finalized, self._last_emitted = history[-1] if history else self._last_emitted, step
            return [*history, step]
        prefix_size = len(history)
        for hypothesis in beam:
            while prefix_size and hypothesis[3][prefix_size - 1] is not history[prefix_size - 1]:
                prefix_size -= 1
        if not history:
            self._finalized = self._last_emitted
        if prefix_size:
            self._finalized = history[prefix_size - 1]
            self._beam = [(*hypothesis[:3], hypothesis[3][prefix_size:]) for hypothesis in beam]
        return list(history[:prefix_size])


def _compute_emission_cost(error_m: float) -> float:
    """Return the Huber loss of `error_m`: quadratic near the road and linear beyond, for heavy tails."""
    sigmas = error_m / NOISE_M
    return sigmas * sigmas / 2 if sigmas < 2 else 2 * sigmas - 2
