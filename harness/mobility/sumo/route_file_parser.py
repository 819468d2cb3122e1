"""Lists the cars of a SUMO configuration that can be equipped, with the ids that SUMO will assign."""

import math
from pathlib import Path

from roadword.harness.mobility.sumo.config import DAY_S, SumoConfig, parse_number, parse_time_s, read_config
from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import SizeLimit
from roadword.node.common.xml_stream import parse_xml

CAR_CLASSES = frozenset({"passenger", "private", "taxi", "hov", "evehicle"})
DEMAND_SIZE = SizeLimit(1_000_000_000, "split it, or keep only the hours that you simulate")
MAX_CARS = 5_000_000
MAX_INCLUDE_DEPTH = 16
EPSILON = 1e-9

type Attributes = dict[str, str]


def list_eligible_cars(config: SumoConfig, minutes: float) -> list[str]:
    """Return the ids of the cars that depart in the first `minutes` and have no route constraint."""
    return _RouteFileParser(config, minutes).cars


def list_input_files(source: str) -> list[Path]:
    """Return the configuration at `source`, the files that it names, and their includes."""
    config = read_config(source)
    return [config.path, config.net, *expand_includes(config.additional + config.routes)]


def expand_includes(files: list[Path]) -> list[Path]:
    """Return the additional or route `files`, and their includes."""
    no_demand = SumoConfig(Path(), Path(), [], files, begin_s=0, end_s=0, scale=0)
    return list(_RouteFileParser(no_demand, 0).files)


class _RouteFileParser:
    def __init__(self, config: SumoConfig, minutes: float) -> None:
        self.cars: list[str] = []
        self.files: dict[Path, None] = {}  # an ordered set
        self._config, self._end_s = config, min(config.begin_s + 60 * minutes, config.end_s)
        self._is_car = {"DEFAULT_VEHTYPE": True, "DEFAULT_TAXITYPE": True}  # by type
        self._routes_with_stops: set[str] = set()  # ids of routes and route distributions
        self._include_stack: list[Path] = []  # each file includes the next
        self._open_elements: dict[str, Attributes] = {}  # by element name
        for path in config.additional + config.routes:
            self._parse_file(path)

    def _parse_file(self, path: Path) -> None:
        self.files[path.resolve()] = None
        self._include_stack.append(path)
        with open_input_file(path, DEMAND_SIZE) as content:
            parse_xml(content, self._on_start_element, self._on_end_element)
        self._include_stack.pop()

    def _on_start_element(self, element: str, attributes: Attributes) -> None:
        self._open_elements[element], element_id = attributes, attributes.get("id", "")
        if element == "vType":
            inherited = self._is_car.get(attributes.get("refId", ""), True)
            is_car = attributes["vClass"] in CAR_CLASSES if "vClass" in attributes else inherited
            self._is_car[element_id] = is_car
            if distribution := self._open_elements.get("vTypeDistribution"):
                self._is_car[distribution.get("id", "")] &= is_car
        elif element == "vTypeDistribution":
            self._is_car[element_id] = all(map(self._is_car.get, attributes.get("vTypes", "").split()))
        elif element == "stop" or not self._routes_with_stops.isdisjoint(_get_route_ids(element, attributes)):
            for ancestor in self._open_elements.values():
                ancestor["stops"] = "true"
        elif element == "include":
            path = self._include_stack[-1].parent / attributes.get("href", "")
            if path.resolve() in self.files or len(self._include_stack) > MAX_INCLUDE_DEPTH:
                raise RoadwordError(f"{path.name} is included twice, or more than {MAX_INCLUDE_DEPTH} deep")
            self._parse_file(path)

    def _on_end_element(self, element: str, text: str) -> None:
        attributes = self._open_elements.pop(element, {})
        if element in ("route", "routeDistribution") and "stops" in attributes and "id" in attributes:
            self._routes_with_stops.add(attributes["id"])
        # A calibrator's flow is a target for its edge, not demand.
        if element not in ("vehicle", "trip", "flow") or "calibrator" in self._open_elements:
            return
        is_constrained = attributes.get("via") or attributes.get("line") or attributes.get("stops")
        if is_constrained or not self._is_car.get(attributes.get("type", "DEFAULT_VEHTYPE")):
            return
        if element == "flow":
            attributes = self._open_elements.get("interval", {}) | attributes
        start = attributes.get("begin", "begin") if element == "flow" else attributes.get("depart", "")
        if start.endswith("riggered") or start in ("split", "now"):  # the departure time is unknown
            return
        start_s = self._config.begin_s if start == "begin" else parse_time_s(start)
        if element == "flow":
            count = self._count_flow_vehicles(attributes, start_s)
            self.cars += (f"{attributes.get('id', '')}.{index}" for index in range(count))
        elif self._config.begin_s <= start_s < self._end_s:
            self.cars.append(attributes.get("id", ""))

    def _count_flow_vehicles(self, flow: Attributes, start_s: float) -> int:
        """Return the number of departures of `flow` in the run, or their mean for a random flow.

        SUMO numbers a flow's vehicles from the first one that it simulates.
        """
        config, stop_s = self._config, parse_time_s(flow.get("end", "-1"))
        if stop_s < 0:
            stop_s = config.end_s if config.end_s < math.inf else start_s + DAY_S
        per_s = config.scale * _get_rate_per_s(flow, stop_s - start_s)
        max_count = config.scale * parse_number(flow["number"]) if "number" in flow else math.inf
        departed = min((min(stop_s, self._end_s) - start_s) * per_s, max_count)
        skipped = max(config.begin_s - start_s, 0) * per_s
        if not departed > skipped >= 0:
            return 0
        if len(self.cars) + departed - skipped > MAX_CARS:
            raise RoadwordError(f"flow {flow.get('id')}: the demand is over the limit of {MAX_CARS:,} cars")
        return math.ceil(departed - EPSILON) - math.ceil(skipped - EPSILON)


def _get_route_ids(element: str, attributes: Attributes) -> list[str]:
    key = {"route": "refId", "routeDistribution": "routes"}.get(element, "route")
    return attributes.get(key, "").split()


def _get_rate_per_s(flow: Attributes, span_s: float) -> float:
    if period := flow.get("period"):
        return (
            parse_number(period[4:-1])
            if period.startswith("exp(")
            else 1 / max(parse_time_s(period), EPSILON)
        )
    if hourly := flow.get("vehsPerHour") or flow.get("perHour"):
        return parse_number(hourly) / 3600
    if probability := flow.get("probability"):
        return parse_number(probability)
    return parse_number(flow.get("number", "0")) / max(span_s, 1e-3)
