"""Selects the forecasts to broadcast to vehicles. It has no I/O, so a simulation can use it too.

bulletin = Bulletin(roads)
bulletin.follow(site.variables, ties.tied)
forecasts = forecaster.forecast(now_s, HORIZONS_S, bulletin.variables)
for forecast in bulletin.due(forecasts, now_s):
    node.forecast(now, *forecast)
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from roadword.node.advisor.history import Quantity, Variable
from roadword.node.common.tabular.headings import split_words
from roadword.node.roads.network import RoadMap
from roadword.node.roadside.ties import SensorMapping
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS

HORIZONS_S = (300, 600, 900, 1200, 1800)  # from the latest readings, which may lag
MIN_CONGESTION_RATIO, MIN_DELAY_S = 1.5, 20.0  # thresholds on the total over a sensor's segments
MIN_RELATIVE_CHANGE = 0.2  # a smaller change waits for REPEAT_INTERVAL_S
REPEAT_INTERVAL_S = 300
FORECAST_SPAN_S = DEFAULT_PARAMETERS.estimator.forecast_span_s
MAX_BATCH_SIZE = 40  # vehicles rate-limit each sender
MIN_SPEED_MPS = 0.5
MPS_BY_UNIT = {"km/h": 1 / 3.6, "mph": 0.44704, "m/s": 1.0}
UNIT_BY_WORD = {"mph": "mph", "kph": "km/h", "kmh": "km/h", "km": "km/h", "mps": "m/s"}


class Prediction(Protocol):
    """The fields of a `Forecast` that this module reads."""

    @property
    def variable(self) -> str: ...
    @property
    def time_s(self) -> int: ...
    @property
    def value(self) -> float | None: ...


class SegmentForecast(NamedTuple):
    segment: int
    travel_s: float
    horizon_min: int


class _Source(NamedTuple):
    segments: tuple[int, ...]
    is_speed: bool
    scale: float  # to metres a second, or to multiples of the free-flow time


class Bulletin:
    """Publishes forecasts of congested segments, and a final one when congestion is no longer expected."""

    def __init__(self, roads: RoadMap, speed_unit: str = "km/h") -> None:
        self.roads = roads
        self._speed_unit = speed_unit
        self._sources: dict[str, _Source] = {}
        self._published: dict[int, tuple[float, float, float]] = {}  # (travel_s, sent_s, target_s)

    @property
    def variables(self) -> list[str]:
        """The names of the variables to forecast."""
        return list(self._sources)

    def follow(self, variables: Iterable[Variable], mappings: Mapping[str, SensorMapping]) -> None:
        """Select from `variables` the journey time, or else the speed, of each sensor in `mappings`."""
        selected: dict[str, tuple[str, _Source]] = {}
        for variable in sorted(variables, key=lambda variable: variable.quantity is Quantity.SPEED):
            mapping = mappings.get(variable.sensor)
            if mapping and not variable.retired and (source := self._create_source(variable, mapping)):
                selected.setdefault(variable.sensor, (variable.name, source))
        self._sources = dict(selected.values())

    def due(self, forecasts: Iterable[Prediction], now_s: float) -> list[SegmentForecast]:
        """Return the segment forecasts to broadcast at the Unix time `now_s`, the largest change first."""
        roads = self.roads
        self._published = {s: p for s, p in self._published.items() if now_s <= p[2] + FORECAST_SPAN_S}
        expected: dict[int, tuple[bool, float, int]] = {}
        for name, (time_s, value) in self._select_horizons(forecasts, now_s).items():
            segments, is_speed, scale = self._sources[name]
            free_s = roads.free_flow_s[list(segments)]
            if is_speed:
                times_s = roads.length_m[list(segments)] / max(value * scale, MIN_SPEED_MPS)
            else:
                times_s = free_s * value * scale
            threshold_s = max(MIN_CONGESTION_RATIO * free_s.sum(), free_s.sum() + MIN_DELAY_S)
            for segment, travel_s in zip(segments, times_s.clip(free_s).tolist(), strict=True):
                candidate = bool(times_s.sum() >= threshold_s), travel_s, time_s
                expected[segment] = max(expected.get(segment, candidate), candidate)

        changes = []
        for segment, (is_congested, travel_s, time_s) in expected.items():
            free_flow_s, published = roads.free_flow_s.item(segment), self._published.get(segment)
            previous_s, sent_s, target_s = published or (free_flow_s, 0, 0)
            changed = abs(travel_s - previous_s) > MIN_RELATIVE_CHANGE * previous_s
            repeat = now_s >= sent_s + REPEAT_INTERVAL_S and time_s > target_s
            if (changed or repeat) if is_congested else published:
                priority = abs(travel_s - previous_s) + MIN_RELATIVE_CHANGE * (travel_s - free_flow_s)
                changes.append((priority, segment))
        batch = []
        for _, segment in sorted(changes, reverse=True)[:MAX_BATCH_SIZE]:
            is_congested, travel_s, time_s = expected[segment]
            self._published[segment] = travel_s, now_s, time_s
            if not is_congested:
                del self._published[segment]
            batch.append(SegmentForecast(segment, travel_s, max(1, round((time_s - now_s) / 60))))
        return batch

    def _select_horizons(self, forecasts: Iterable[Prediction], now_s: float) -> dict[str, tuple[int, float]]:
        """Return each variable's furthest (time_s, value) within FORECAST_SPAN_S, or else its nearest.

        A vehicle stores one forecast for each segment, and applies it only within that span of its time.
        """
        best: dict[str, tuple[int, float]] = {}
        for forecast in sorted(forecasts, key=lambda forecast: forecast.time_s):
            name, horizon_s = forecast.variable, forecast.time_s - now_s
            is_eligible = horizon_s > 0 and (name not in best or horizon_s <= FORECAST_SPAN_S)
            if is_eligible and forecast.value is not None and name in self._sources:
                best[name] = forecast.time_s, forecast.value
        return best

    def _create_source(self, variable: Variable, mapping: SensorMapping) -> _Source | None:
        words = split_words(variable.name.rpartition(":")[2])
        if variable.quantity is Quantity.SPEED:
            unit = next((UNIT_BY_WORD[word] for word in words if word in UNIT_BY_WORD), self._speed_unit)
            return _Source(mapping.segments, True, MPS_BY_UNIT[unit])
        if variable.quantity is Quantity.JOURNEY_TIME and mapping.free_flow_s and "delay" not in words:
            in_minutes = "minutes" in words or words[-1] in ("min", "mins")
            return _Source(mapping.segments, False, (60 if in_minutes else 1) / mapping.free_flow_s)
        return None
