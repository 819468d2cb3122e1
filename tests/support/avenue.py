"""An estimator on one straight road, with parameters that do not depend on the fitted defaults."""

from functools import cache
from itertools import count

from roadword.harness.fitting.search import INITIAL_VALUES, INTERVAL_KEY, create_parameters
from roadword.node.gossip.reports import Kind, Report
from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.traffic.estimation.travel_time_estimator import TravelTimeEstimator

START_S = 1_699_885_800  # a Monday, 14:30 UTC and 08:30 in the map's solar time; the start of a slot
# A few incidents are a large fraction of a small map, so the prior for widespread congestion is disabled.
PARAMETER_VALUES = INITIAL_VALUES | {INTERVAL_KEY: 1, "widespread_congestion.uncongested_pseudo_count": 1e6}
_report_ids = count(1)


@cache
def create_avenue_map(road_type=RoadType.PRIMARY):
    """Return 40 blocks of 10 s each, eastward, with a side street at each junction."""
    junctions = {n: (100 * n, 0) for n in range(41)} | {100 + n: (100 * n, 100) for n in range(41)}
    avenue = Road(range(41), road_type, backward_kph=0)
    return sketch_map(junctions, one_way=[(n, 100 + n) for n in range(41)], roads=[avenue])


class Avenue:
    """`values` override parameters by TABLE.KEY. All `time_s` arguments are relative to START_S."""

    def __init__(self, values=None, road_type=RoadType.PRIMARY):
        self.roads = create_avenue_map(road_type)
        self.parameters = create_parameters(PARAMETER_VALUES | (values or {}))
        self.estimator = TravelTimeEstimator(self.roads, self.parameters, lambda report: None)
        [self.exchange] = self.estimator.get_applications()

    def get_segment(self, block):
        return find_segment_between(self.roads, block, block + 1)

    def create_report(self, block, travel_s, time_s, kind=Kind.MEASURED, horizon_min=0):
        segment_id = self.roads.ids.item(self.get_segment(block))
        return Report(
            next(_report_ids), segment_id, START_S + time_s, round(10 * travel_s), kind, horizon_min
        )

    def add_report(self, block, travel_s, time_s, kind=Kind.MEASURED, is_local=False, horizon_min=0):
        self.advance_clock(time_s)
        report = self.create_report(block, travel_s, time_s, kind, horizon_min)
        return self.estimator.add_report(report, self.get_segment(block), report.time_s, is_local)

    def drive_blocks(self, times_s, time_s):
        """Add the node's own measurements, with one element of `times_s` for each block from the first."""
        for block, travel_s in enumerate(times_s):
            self.add_report(block, travel_s, time_s, is_local=True)

    def advance_clock(self, time_s):
        self.estimator.update_estimates((START_S + time_s) * 1000)

    def get_estimate_s(self, block, time_s):
        self.advance_clock(time_s)
        return self.estimator.times_s.item(self.get_segment(block))
