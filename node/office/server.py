"""The service behind `roadword fleet serve`: follows the registry and the broker, and serves the page."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import DeviceClock
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.lifecycle import Job, lock_directory
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.client import MqttClient
from roadword.node.daemon.web.api import create_app, create_geojson_response, create_json_response, get_bbox
from roadword.node.daemon.web.geojson import build_roads
from roadword.node.daemon.web.metrics import CONTENT_TYPE
from roadword.node.daemon.web.server import WebServer
from roadword.node.daemon.web.static_files import get_page_routes
from roadword.node.office.config import REGISTRY, OfficeConfig
from roadword.node.office.device_table import STATES, DeviceTable
from roadword.node.office.metrics import render_metrics
from roadword.node.office.publisher import create_client_id, publish_office
from roadword.node.office.registry import read_registry
from roadword.node.office.rollout import get_files_directory
from roadword.node.office.travel_times import TravelTimes
from roadword.node.office.valhalla_feed import ValhallaFeed
from roadword.node.roads.sources import open_map
from roadword.node.security.encryption import Keyring
from roadword.node.security.keys import compute_fingerprint

log = logging.getLogger(__name__)

STATUS_FORMAT = 1
POLL_INTERVAL_S = 0.25  # of the registry's file
SAVE_INTERVAL_S = 10.0
RETRY_INTERVAL_S = 30.0
NO_BROKER_WARNING = "there is no [mqtt] table, so no status or report arrives"
NO_MAP_WARNING = "there is no map; run `roadword fleet update --map`, or set `map` in the configuration"


class OfficeServer:
    def __init__(self, config: OfficeConfig, paths: Paths) -> None:
        self._config, self._paths = config, paths
        self._health, self._clock = Health(), DeviceClock(lambda: True)
        self._registry_stat = self._stat_registry()
        self._registry = read_registry(paths)
        self._keyring = Keyring([self._registry.fleet_key])
        self._client = config.mqtt and MqttClient(config.mqtt, paths, self._health, create_client_id())
        self._travel_times: TravelTimes | None = None
        self._map_path: Path | None = None
        self._valhalla = config.valhalla and ValhallaFeed(config.valhalla, paths)

    async def open_resources(self, exit_stack: AsyncExitStack) -> list[Job]:
        """Implement `lifecycle.Service`."""
        http, mqtt = self._config.http, self._config.mqtt
        self._exit_stack = exit_stack
        exit_stack.enter_context(lock_directory(self._paths.state))
        web_server = WebServer(create_app(self._get_routes()), http, self._paths)
        listener = exit_stack.enter_context(web_server.listen())
        self._table = DeviceTable(self._paths.state / "devices.json", self._config, self._registry)
        exit_stack.callback(self._save_table)
        await self._update_map()
        jobs = [web_server.run(listener), self._follow_registry(), self._save_periodically()]
        if mqtt and (client := self._client):
            client.subscribe(messages.format_status_topic(mqtt.prefix, "+"), self._receive_status)
            client.subscribe(messages.format_destination_topic(mqtt.prefix, "+"), self._receive_destination)
            client.subscribe(messages.format_reports_topic(mqtt.prefix), self._receive_reports)
            jobs += [client.run(), self._publish_changes(mqtt, client)]
        else:
            self._health.set_warning("mqtt", NO_BROKER_WARNING)
        if feed := self._valhalla:
            exit_stack.callback(feed.close)
            jobs.append(self._update_valhalla(feed))
        log.info("the fleet page is at %s://%s/", "https" if http.tls else "http", http.listen)
        return jobs

    def run_periodic_checks(self) -> str:
        """Implement `lifecycle.Service`."""
        self._clock.update_source()
        if self._travel_times:
            self._health.set_warning("database", self._travel_times.driver.store.error)
        return "; ".join([f"manifest {self._registry.version}", *self._health.warnings.values()])

    async def reload(self) -> None:
        """Implement `lifecycle.Service`: read the map again."""
        self._map_path = None

    def _get_routes(self) -> list[BaseRoute]:
        async def get_status(request: Request) -> Response:
            return create_json_response(self._get_status(self._table.list_devices(time.time())))

        async def get_devices(request: Request) -> Response:
            devices = self._table.list_devices(time.time())
            return create_json_response({"status": self._get_status(devices), "devices": devices})

        async def get_metrics(request: Request) -> Response:
            devices = self._table.list_devices(time.time())
            return Response(render_metrics(self._get_status(devices), devices), media_type=CONTENT_TYPE)

        async def get_travel_times(request: Request) -> Response:
            return create_geojson_response(self._get_travel_times().build_geojson(get_bbox(request)))

        async def get_roads(request: Request) -> Response:
            return create_geojson_response(build_roads(self._get_travel_times().geometry, get_bbox(request)))

        return [
            *get_page_routes(Path(__file__).with_name("assets")),
            Route("/api/status", get_status),
            Route("/api/devices", get_devices),
            Route("/api/travel-times", get_travel_times),
            Route("/api/roads", get_roads),
            Route("/metrics", get_metrics),
        ]

    def _get_travel_times(self) -> TravelTimes:
        if not self._travel_times:
            raise HTTPException(404, self._health.warnings.get("map", NO_MAP_WARNING))
        return self._travel_times

    def _get_status(self, devices: list[dict[str, Any]]) -> dict[str, Any]:
        registry, travel_times = self._registry, self._travel_times
        active = [device for device in devices if device["enrolled"] and device["state"] != "revoked"]
        states, updates = Counter(row["state"] for row in devices), Counter(row["update"] for row in active)
        return {
            "format": STATUS_FORMAT,
            "time_s": int(time.time()),
            "office": compute_fingerprint(registry.authority.public_key),
            "manifest_version": registry.version,
            "files": registry.rollout.stable.hashes,
            "canary_files": registry.rollout.canary.hashes if registry.rollout.canary_indexes else None,
            "map": travel_times.geometry.roads.digest if travel_times else None,
            "mqtt_connected": self._client.connected.is_set() if self._client else None,
            "valhalla": self._valhalla.status if self._valhalla else None,
            "show_positions": self._config.show_positions,
            "devices": {state: states[state] for state in STATES},
            "outdated_devices": sum(row["manifest_version"] != registry.version for row in active),
            "updates": {state: updates[state] for state in ("current", "pending", "failed")},
            "warnings": self._health.warnings,
            "counts": {**self._table.counts, **(travel_times.driver.node.counters if travel_times else {})},
        }

    def _receive_status(self, topic: str, payload: bytes) -> None:
        self._update_registry()  # a device can answer a new manifest before the next poll
        self._table.receive_status(topic, payload, time.time())

    def _receive_destination(self, topic: str, payload: bytes) -> None:
        self._update_registry()
        self._table.receive_destination(topic, payload)

    def _receive_reports(self, topic: str, payload: bytes) -> None:
        self._update_registry()
        self._table.counts["report_messages"] += 1
        if self._travel_times:
            self._travel_times.driver.receive_backhaul_datagram(payload, topic.encode())

    def _stat_registry(self) -> tuple[int, int, int]:
        result = self._paths.get_secret_path(REGISTRY).stat()
        return result.st_ino, result.st_mtime_ns, result.st_size

    def _update_registry(self) -> None:
        try:
            if (registry_stat := self._stat_registry()) != self._registry_stat:
                self._registry, self._registry_stat = read_registry(self._paths), registry_stat
                self._keyring.set_keys([self._registry.fleet_key])
                self._table.set_registry(self._registry)
            self._health.set_warning("registry", None)
        except (RoadwordError, OSError) as error:
            self._health.set_warning("registry", str(error))

    async def _follow_registry(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            self._update_registry()
            await self._update_map()

    async def _update_map(self) -> None:
        if file := self._registry.rollout.stable.map:
            path = get_files_directory(self._paths) / file.sha256
        elif self._config.map:
            path = self._paths.resolve_path(self._config.map)
        else:
            self._health.set_warning("map", None if self._travel_times else NO_MAP_WARNING)
            return
        if path == self._map_path:
            return
        self._map_path = path
        try:
            roads = await asyncio.to_thread(open_map, path)
        except (RoadwordError, OSError) as error:
            self._health.set_warning("map", str(error))
            return
        self._health.set_warning("map", None)
        if self._travel_times:
            self._travel_times.set_map(roads)
        else:
            self._travel_times = TravelTimes(roads, self._paths, self._keyring, self._clock)
            self._exit_stack.callback(self._travel_times.driver.close)

    async def _publish_changes(self, config: MqttConfig, client: MqttClient) -> None:
        """Publish each new manifest, and publish again after a reconnect: the broker may have lost it."""
        published: tuple[int, int] | None = None
        published_files = None
        while True:
            await client.connected.wait()
            state = client.connection_count, self._registry.version
            files = client.connection_count, self._registry.rollout.stable, self._registry.rollout.canary
            if state != published:
                try:
                    await publish_office(config, self._paths, files != published_files)
                    published, published_files = state, files
                    self._health.set_warning("publish", None)
                except RoadwordError as error:
                    self._health.set_warning("publish", f"{error}; retrying")
                    await asyncio.sleep(RETRY_INTERVAL_S)
            await asyncio.sleep(POLL_INTERVAL_S)

    async def _update_valhalla(self, feed: ValhallaFeed) -> None:
        while True:
            await asyncio.sleep(
                min(POLL_INTERVAL_S, feed.interval_s)
            )  # the node's first timer runs before this
            if self._travel_times:
                try:
                    await asyncio.to_thread(feed.write_times, *self._travel_times.get_live_times())
                    self._health.set_warning("valhalla", None)
                except (RoadwordError, OSError) as error:
                    self._health.set_warning("valhalla", str(error))
                await asyncio.sleep(max(feed.interval_s - POLL_INTERVAL_S, 0))

    async def _save_periodically(self) -> None:
        while True:
            await asyncio.sleep(SAVE_INTERVAL_S)
            self._save_table()

    def _save_table(self) -> None:
        try:
            self._table.save_records()
            self._health.set_warning("devices", None)
        except RoadwordError as error:
            self._health.set_warning("devices", str(error))
