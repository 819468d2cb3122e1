"""Handles the console's and the device's requests to a site's advisor and to the other sites."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from roadword.node.advisor.advice import Advice, Advisor
from roadword.node.advisor.advice.advisor import HORIZONS_S
from roadword.node.advisor.advice.redaction import get_cutoff_s, redact_event, redact_events
from roadword.node.advisor.advice.sensor_descriptions import BELOW_THRESHOLD_REASON
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.event_deletion import set_event_deleted
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside import bulletin
from roadword.node.roadside.controller import Controller, load_access
from roadword.node.roadside.service import messages as m
from roadword.node.roadside.service.chart import build_chart
from roadword.node.roadside.service.event_form import EventForm
from roadword.node.roadside.service.event_log import format_event, query_log
from roadword.node.roadside.service.event_writer import save_event

type Json = dict[str, Any]

ADVICE_CACHE_TTL_S = 10.0
MAX_CLOCK_SKEW_S = 30
MAX_RECENT_EVENTS = 6
MAX_SUGGESTIONS = 40


class AdvisorQueries:
    """Handles the requests that concern the site in `directory`. Not thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._cache: tuple[object, float, Advice] | None = None

    @cached_property
    def advisor(self) -> Advisor:
        """The site's advisor, created on first use."""
        return Advisor(Site(self._directory))

    def handle_request(self, request: m.LocalRequest, now_s: float | None = None) -> Any:
        """Return the response to `request`. `now_s` is the current Unix time (default: the system's)."""
        match request:
            case m.OverviewRequest(at, quick):
                return self._get_overview(at, quick, now_s)
            case m.ChartRequest():
                return build_chart(self.advisor, request)
            case EventForm():
                return self._save_form(request)
            case m.LogRequest():
                return query_log(self.advisor.site, request, now_s)
            case m.DeleteEventRequest(event_id) | m.RestoreEventRequest(event_id):
                is_deleted = isinstance(request, m.DeleteEventRequest)
                set_event_deleted(self._directory, event_id, is_deleted)
                return {"id": event_id, "deleted": is_deleted}
            case m.RefreshRequest(variables):
                return self._refresh_advice(variables, now_s)

    def _get_overview(self, at: str | None, quick: bool, now_s: float | None) -> Json:
        advice, site = self._get_advice(at, quick, now_s), self.advisor.site
        grid, event_ids = site.grid, {problem["event"] for problem in advice["problems"]}
        visible = redact_events(site.events, get_cutoff_s(advice["at_s"] if at else None, now_s))
        events = [event for event in visible if event.start_s <= advice["at_s"]]
        older, recent = events[:-MAX_RECENT_EVENTS], events[-MAX_RECENT_EVENTS:]
        listed = [event for event in older if event.id in event_ids] + recent
        # `_get_advice` may return cached advice, so the states are not read from the tracker.
        below_threshold = [s["sensor"] for s in advice["sensors"] if BELOW_THRESHOLD_REASON in s["reason"]]
        return {
            **advice,
            "at": grid.format(advice["at_s"]),
            "timezone": grid.timezone,
            "simulated": any(event.id.startswith("simulated-") for event in site.events),
            "lines": [
                {"sensor": name, "line": [[location.lon, location.lat], location.end[::-1]]}
                for name, location in site.places.items()
            ],
            "street_names": site.street_names,
            "below_threshold": below_threshold,
            "log": [format_event(grid, event) for event in reversed(listed)],
            "causes": _get_most_common(event.cause for event in visible),
            "interventions": _get_most_common(event.intervention for event in visible),
        }

    def _save_form(self, form: EventForm) -> Json:
        site = self.advisor.site
        site.refresh()
        cutoff_s = get_cutoff_s(site.resolve_time_s(form.at) if form.at else None)
        return format_event(site.grid, redact_event(save_event(site, form), cutoff_s))

    def _refresh_advice(self, variables: list[str], now_s: float | None) -> m.RefreshResponse:
        self._cache = None
        advice, forecasts = self._get_advice(None, False, now_s), []
        if advice["status"] == "ok" and variables:
            forecast_set = self.advisor.forecaster.forecast(advice["as_of_s"], bulletin.HORIZONS_S, variables)
            forecasts = [m.PointForecast(f.variable, f.time_s, f.value) for f in forecast_set]
        return m.RefreshResponse(dict(advice), forecasts)

    def _get_advice(self, at: str | None, quick: bool, now_s: float | None) -> Advice:
        site, at_s = self.advisor.site, None
        site.refresh()
        if at:
            at_s = site.resolve_time_s(at)
        elif now_s and abs(now_s - time.time()) > MAX_CLOCK_SKEW_S:  # GPS overrides the system clock
            at_s = int(now_s)
        # A reading in an existing step leaves the manifest unchanged, but the chart would show it.
        key = at, site.manifest, site.values()[-self.advisor.tracker.detector.late_steps - 1 :].tobytes()
        if self._cache and self._cache[0] == key and time.monotonic() < self._cache[1]:
            return self._cache[2]
        self.advisor.horizons_s = () if quick else HORIZONS_S
        advice = self.advisor.advise(at_s, now_s)
        if not quick:
            self._cache = key, time.monotonic() + ADVICE_CACHE_TTL_S, advice
        return advice


def _get_most_common(texts: Iterable[str]) -> list[str]:
    return [text for text, _ in Counter(filter(None, texts)).most_common(MAX_SUGGESTIONS)]


class AdvisorService:
    """Dispatches requests to `queries`, on the single thread of `executor`, or to `controller`."""

    def __init__(self, queries: AdvisorQueries, executor: Executor, controller: Controller | None) -> None:
        self._queries, self._executor, self._controller = queries, executor, controller

    async def call(self, request: m.Request, now_s: float | None = None) -> Any:
        """Return the response to `request` at the Unix time `now_s`."""
        match request:
            case m.SitesRequest():
                return await self._get_controller().sites()
            case m.MatchRequest(at, sensors, k):
                return await self._get_controller().match(at=at, sensors=sensors, k=k)
            case m.ImpactRequest(site, at, sensors):
                return await self._get_controller().impact(site, at=at, sensors=sensors)
            case _:
                future = self._executor.submit(self._queries.handle_request, request, now_s)
                return await asyncio.wrap_future(future)

    def _get_controller(self) -> Controller:
        if not self._controller:
            raise RoadwordError("this console is not linked to other sites")
        return self._controller


@asynccontextmanager
async def open_advisor_service(
    directory: Path, config_file: Path | None, health: Health
) -> AsyncIterator[AdvisorService]:
    """Serve the site in `directory`. With a `config_file`, the other sites can be queried too."""
    async with AsyncExitStack() as exit_stack:
        executor = ThreadPoolExecutor(1, "advisor")
        exit_stack.callback(executor.shutdown, wait=False, cancel_futures=True)
        controller = None
        if config_file:
            controller = await exit_stack.enter_async_context(Controller(*load_access(config_file), health))
        yield AdvisorService(AdvisorQueries(directory), executor, controller)
