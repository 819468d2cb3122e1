"""A roadside unit (RSU): a stationary device with a site history and an advisor."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from roadword.node.advisor.history import Site, parse_duration_s, store
from roadword.node.common.errors import RoadwordError, require_extra
from roadword.node.daemon.config import Config, Paths
from roadword.node.daemon.device import Device
from roadword.node.daemon.lifecycle import Job
from roadword.node.daemon.node_factory import NodeFactory
from roadword.node.daemon.web.api import Api, create_json_response
from roadword.node.gossip.events import ReportAccepted
from roadword.node.gossip.reports import Kind
from roadword.node.roadside import alerts
from roadword.node.roadside.bulletin import Bulletin
from roadword.node.roadside.config import RoadsideConfig
from roadword.node.roadside.console.api import ConsoleInfo, get_console_routes
from roadword.node.roadside.ingest.history_writer import HistoryWriter
from roadword.node.roadside.readings import find_nearest_segments
from roadword.node.roadside.service.advisor_process import AdvisorProcessClient
from roadword.node.roadside.service.messages import RefreshRequest, RefreshResponse
from roadword.node.roadside.service.tuning_scheduler import TuningScheduler
from roadword.node.roadside.ties import Ties
from roadword.node.vehicle import Node, Output

ADVICE_WARNING_DELAY_S = 300
MAX_SEEN_REPORTS = 50_000


class Roadside(Device):
    config: RoadsideConfig

    def __init__(self, config: RoadsideConfig, paths: Paths) -> None:
        with require_extra("roadside"):
            for name in "numba", "pymoo":  # only child processes import them, to save memory here
                if not find_spec(name):
                    raise ModuleNotFoundError(name=name)
        super().__init__(config, paths)
        site, roads = config.site, self.factory.roads
        directory = site.get_directory(paths)
        ties = Ties(roads, config.overrides)
        self.history_writer = HistoryWriter(directory, paths.state, site, ties, self.clock, self.health)
        self.advisor = AdvisorProcessClient(directory, paths.file if site.match else None, self.health)
        stamp_file, interval_s = paths.state / "retuned", parse_duration_s(site.retune_every)
        self.tuning_scheduler = TuningScheduler(directory, stamp_file, interval_s, self.clock, self.health)
        self.bulletin = Bulletin(roads, site.speed_unit)
        self.counts: Counter[str] = Counter()
        self._advice: dict[str, Any] = {"status": None, "as_of": None, "problems": []}
        self._advice_payloads: dict[str, bytes] = {}
        self._seen_ids: OrderedDict[int, None] = OrderedDict()
        self._has_segments = False

    async def open_resources(self, exit_stack: AsyncExitStack) -> list[Job]:
        directory = self.history_writer.directory
        if (directory / store.MANIFEST).exists() or store.has_site_files(directory):
            Site(directory)  # raises if the site is damaged or has a newer format
        jobs = await super().open_resources(exit_stack)
        self._select_segments()
        self.driver.observers.append(self._handle_events)
        mqtt = self.config.mqtt
        if mqtt and self.uplink:
            self.uplink.set_report_commit(self._commit_reports)
            topic = mqtt.get_topic("feed")
            if self.config.site.take_feed:
                self.uplink.client.subscribe(
                    f"{topic}/#",
                    lambda name, data: self.history_writer.receive_message(name[len(topic) + 1 :], data),
                    self.history_writer.commit_entries,
                )
            else:  # the broker persists the subscription of an earlier run
                self.uplink.client.unsubscribe(f"{topic}/#")
        if mqtt and self.config.site.publish_advice:
            jobs.append(self._publish_advice())
        if self.config.site.retune:
            jobs.append(self.tuning_scheduler.run(lambda: self._advice["status"] == "ok"))
        exit_stack.push_async_callback(self.history_writer.close)
        jobs += [self.history_writer.run(), self.history_writer.journal_reports()]
        return [*jobs, self._run_advisor(), self._refresh_advice_periodically()]

    def get_routes(self) -> list[BaseRoute]:
        async def get_mappings(request: Request) -> Response:
            return create_json_response(await asyncio.to_thread(self.history_writer.ties.to_json))

        name = self.config.mqtt.name if self.config.mqtt else None
        info = ConsoleInfo(name or "Roadside unit", has_node=True, linked=self.config.site.match, site=name)
        routes = get_console_routes(lambda request: self.advisor.call(request, self._get_time_s()), info)
        return [*routes, Route("/api/ties", get_mappings), *Api(self).get_node_routes()]

    def run_periodic_checks(self) -> str:
        roads = self.factory.roads
        if self.bulletin.roads is not roads:  # a reload has changed the map
            self.bulletin = Bulletin(roads, self.config.site.speed_unit)
            self.history_writer.ties, self._has_segments = Ties(roads, self.config.overrides), False
        self._select_segments()
        if site := self.history_writer.site:
            self.history_writer.estimates.sample_node(site.grid, self.driver.node, self.clock.now())
        return super().run_periodic_checks()

    def _select_segments(self) -> None:
        roads, count, fix = self.factory.roads, self.config.site.report_segments, self.position_source.fix
        if not self._has_segments:
            position = self.config.position
            lat, lon = (fix.lat, fix.lon) if fix else (position.lat, position.lon)
            if count >= len(roads) or (lat is not None and lon is not None):
                self.history_writer.segment_ids = find_nearest_segments(roads, lat or 0, lon or 0, count)
                self._has_segments = True

    def get_status(self) -> dict[str, Any]:
        history_writer, advice = self.history_writer, self._advice
        site, ties = history_writer.site, history_writer.ties
        evictions = site.manifest.evictions if site else ()
        return super().get_status() | {
            "site": {
                "variables": len(site.variables) if site else 0,
                "steps": site.grid.steps if site else 0,
                "waiting": history_writer.pending_count,
                "evicted_steps": site.manifest.evicted_steps if site else 0,
                "last_eviction": evictions[-1].format_message(site.grid) if site and evictions else None,
                "tied": len(ties.tied),
                "unmatched": list(ties.unmatched),
                "advice": advice["status"],
                "as_of": advice["as_of"],
                "problems": len(advice["problems"]),
                "advisor_pid": self.advisor.pid,
                "retune": self.tuning_scheduler.get_status() if self.config.site.retune else None,
                "counts": dict(history_writer.counts + self.counts),
            }
        }

    def get_checks(self) -> Sequence[Callable[[Any], str]]:
        from roadword.node.roadside import preflight_checks as checks

        return checks.check_site, checks.check_sensors, checks.check_match

    def _create_node(self, config: Config, factory: NodeFactory) -> Node:
        spec = msgspec.structs.replace(factory.spec, roadside=True)
        return super()._create_node(config, replace(factory, spec=spec))

    def _handle_events(self, output: Output) -> None:
        """Store each accepted travel-time report once, and publish reports of any kind from the radio.

        Forecasts are not published, since their origin does that.
        """
        accepted = []
        for event in output.events:
            if isinstance(event, ReportAccepted) and (report := event.report).id not in self._seen_ids:
                self._seen_ids[report.id] = None
                if len(self._seen_ids) > MAX_SEEN_REPORTS:
                    self._seen_ids.popitem(last=False)
                if report.kind in Kind:
                    accepted.append(report)
                is_published = report.kind != Kind.FORECAST and not event.via_backhaul
                if is_published and self.uplink and self.uplink.outbox is not None:
                    self.uplink.outbox.add_reports([report])
        if accepted:
            self.history_writer.receive_reports(accepted)

    async def _commit_reports(self) -> None:
        self.driver.handle_timer()
        await self.history_writer.commit_entries()

    def _get_time_s(self) -> float | None:
        utc_ms = self.clock.now().utc_ms
        return utc_ms / 1000 if utc_ms else None

    async def _run_advisor(self) -> None:
        await self.history_writer.opened.wait()
        await self.advisor.run()

    async def _refresh_advice_periodically(self) -> None:
        loop, interval_s = asyncio.get_running_loop(), parse_duration_s(self.config.site.advise_every)
        while True:
            if not (self.advisor.pid and (now_s := self._get_time_s())):
                await asyncio.sleep(0.2)
                continue
            started_s = loop.time()
            warning = loop.call_later(
                ADVICE_WARNING_DELAY_S, self.health.set_warning, "advisor", "no new advice for five minutes"
            )
            try:
                await self._refresh_advice(now_s)
                self.health.set_warning("advisor", None)
            except RoadwordError as error:
                self.health.set_warning("advisor", str(error))
            finally:
                warning.cancel()
            # On a slow machine, this leaves half of the advisor's time for console requests.
            await asyncio.sleep(max(interval_s, min(loop.time() - started_s, 3 * interval_s)))

    async def _refresh_advice(self, now_s: float) -> None:
        bulletin, site, ties = self.bulletin, self.history_writer.site, self.history_writer.ties
        if site and self.config.site.broadcast_forecasts and ties.roads is bulletin.roads:
            bulletin.follow(site.variables, ties.tied)
        result = await self.advisor.call(RefreshRequest(bulletin.variables), now_s)
        response = msgspec.convert(result, RefreshResponse)
        self._advice, self._advice_payloads = response.advice, alerts.encode_messages(response.advice)
        self.counts["surveys"] += 1
        now, node = self.clock.now(), self.driver.node
        if now.utc_ms and bulletin.roads is node.roads:
            for forecast in bulletin.due(response.forecasts, now.utc_ms / 1000):
                node.forecast(now, *forecast)
                self.counts["forecasts_broadcast"] += 1
                self.driver.schedule_timer(now)

    async def _publish_advice(self) -> None:
        assert self.uplink and self.config.mqtt
        broker, sent = self.uplink.client, dict[str, tuple[int, bytes]]()
        while True:
            await broker.connected.wait()
            for kind, payload in self._advice_payloads.items():
                state = broker.connection_count, payload  # a restarted broker may have lost the message
                topic = self.config.mqtt.get_topic(kind)
                if sent.get(kind) != state and await broker.publish(topic, payload, True):
                    sent[kind] = state
            await asyncio.sleep(0.5)
