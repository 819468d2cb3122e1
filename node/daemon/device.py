"""A device: a NodeDriver with its radio, position source, MQTT client, HTTP server and control socket.

Other roles subclass `Device`, and extend `open_resources`, `get_routes`, `get_checks`, `get_status` and
`run_periodic_checks`.
"""

import asyncio
import base64
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from starlette.routing import BaseRoute

from roadword.node.common.errors import RoadwordError
from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.allocator import trim_heap
from roadword.node.daemon.clock import DeviceClock, is_system_clock_synchronised
from roadword.node.daemon.config import Config, Paths, load_config
from roadword.node.daemon.control_socket import serve_commands
from roadword.node.daemon.fleet.credentials import Credentials, read_credentials
from roadword.node.daemon.fleet.identity import Identity
from roadword.node.daemon.fleet.update_files import apply_update
from roadword.node.daemon.fleet.updater import Updater
from roadword.node.daemon.gps.position_sources import PositionSource, PositionState
from roadword.node.daemon.lifecycle import Job, lock_directory
from roadword.node.daemon.monitoring.counter_alerts import CounterAlerts
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.daemon.node_factory import NodeFactory, load_node_factory
from roadword.node.daemon.radio import Radio, limit_bit_rate
from roadword.node.daemon.storage.training_data_sink import TrainingDataSink
from roadword.node.daemon.trip import Trip
from roadword.node.daemon.web.api import Api, create_app
from roadword.node.daemon.web.server import WebServer
from roadword.node.gossip.reports import TYPICAL
from roadword.node.security.enrollment import parse_enrollment
from roadword.node.security.keys import compute_fingerprint, parse_keys
from roadword.node.security.manifest import Update
from roadword.node.vehicle import Node

if TYPE_CHECKING:
    from roadword.node.daemon.mqtt.uplink import Uplink
    from roadword.node.daemon.storage.recorder import Recorder

log = logging.getLogger(__name__)

RELOADABLE_KEYS = {"map", "policy", "vehicle", "node"}
FLUSH_INTERVAL_MS = 4000
STATUS_FORMAT = 1
RELEASE = version("roadword")
CLOCK_WARNING = "the time is unknown, so no reports are created, accepted or sent; waiting for GPS or NTP"


class Device:
    driver: NodeDriver
    trip: Trip
    position_source: PositionSource

    def __init__(self, config: Config, paths: Paths) -> None:
        """Load the key, the map and the model, without writing files or opening sockets."""
        self.paths = paths
        self.health = Health()
        self.identity = Identity(read_credentials(paths.get_credential_path), paths, self.health)
        self.keyring = self.identity.keyring
        self.updater = Updater(paths.state / "updates", self.identity, self.health)
        self._local_config = config  # without the fleet's update
        try:
            self.config, self.factory = self._load_factory(config, self.updater.active)
        except (RoadwordError, OSError) as error:
            if not self.updater.active.files:
                raise
            log.error("cannot load the fleet's update, so the node starts with its own files: %s", error)
            self.updater.active = Update()
            self.config, self.factory = self._load_factory(config, self.updater.active)
        self.clock = DeviceClock(
            (lambda: True) if config.position.trust_system_clock else is_system_clock_synchronised
        )
        self.radio = Radio(config.radio, self.health)
        self.uplink: Uplink | None = None
        self.recorder: Recorder | None = None
        self.started_ms = self._flushed_ms = self.clock.get_mono_ms()
        self._alerts = CounterAlerts(self.health)
        self._reload_lock = asyncio.Lock()
        self._alerted_keys = self.keyring.keys

    async def open_resources(self, exit_stack: AsyncExitStack) -> list[Job]:
        config, paths = self.config, self.paths
        exit_stack.enter_context(lock_directory(paths.state))
        if config.http.enabled:
            web_server = WebServer(create_app(self.get_routes()), config.http, paths)
            listener = exit_stack.enter_context(web_server.listen())
        if config.record.enabled:
            from roadword.node.daemon.storage.recorder import Recorder

            self.recorder = Recorder(paths.state / "recordings", round(config.record.max_mb * 1e6))
            exit_stack.callback(self.recorder.flush)
        self.driver = NodeDriver(
            self._create_node(config, self.factory), self.keyring, paths.database, self.radio, self.clock
        )
        exit_stack.callback(self.driver.close)
        self.identity.observers.append(self._handle_identity_change)
        self._handle_identity_change()
        self.position_source = PositionSource(
            config.position, self.clock, self.health, self.driver.update_gps_fix
        )
        self.position_source.set_map(self.factory.geometry)
        self.trip = Trip(
            self.driver, self.factory, paths.state / "trip.json", self.clock, lambda: self.position_source.fix
        )
        if config.examples:
            features = list(self.factory.policy.load_features(config.node))
            examples = TrainingDataSink(config.examples, features, config.node.goal or "", paths, self.health)
            exit_stack.callback(examples.close)
            self.driver.observers.append(examples.handle_events)
        if config.mqtt:
            from roadword.node.daemon.mqtt.uplink import Uplink

            self.uplink = Uplink(
                config.mqtt,
                paths,
                self.driver,
                self.identity,
                self.clock,
                self.health,
                self._get_published_status,
                self.trip.set_point,
            )
            self.updater.observers.append(self.uplink.schedule_status)
            exit_stack.callback(self.uplink.close)
        exit_stack.callback(self.radio.close)
        handlers = {"status": self._handle_status, "reload": self._handle_reload, "apply": self._handle_apply}
        await exit_stack.enter_async_context(serve_commands(paths.control_socket, handlers, self.health))

        self._log_configuration()
        jobs = [self.radio.run(self.receive_datagrams), self.position_source.run()]
        download = self.uplink.download_file if self.uplink else None
        jobs.append(self.updater.run(download, self._load_update, paths.resolve_path(self._local_config.map)))
        if config.http.enabled:
            jobs.append(web_server.run(listener))
            log.info("page and API at %s://%s", "https" if config.http.tls else "http", config.http.listen)
        return jobs + (self.uplink.create_jobs() if self.uplink else [])

    def receive_datagrams(self, *datagrams: bytes) -> None:
        """Pass the sealed `datagrams` to the node driver."""
        self.driver.receive_datagrams(*datagrams)

    def get_checks(self) -> Sequence[Callable[[Any], str]]:
        """Return the role's additional checks for `roadword check`."""
        return ()

    def get_routes(self) -> list[BaseRoute]:
        """Return the routes of the HTTP API."""
        return Api(self).get_routes()

    def run_periodic_checks(self) -> str:
        had_time = self.clock.now().utc_ms is not None
        self.clock.update_source()
        now = self.clock.now()
        if now.utc_ms is not None and not had_time:
            self.driver.schedule_timer()
        self.radio.update_interface()
        self.position_source.check_fix()
        self.identity.save_manifest()
        if self.uplink:
            self.uplink.save_outbox()
        if self.recorder:
            if now.mono_ms >= self._flushed_ms + FLUSH_INTERVAL_MS:
                self._flushed_ms = now.mono_ms
                self.recorder.flush()
            self.health.set_warning("record", self.recorder.error)
        self.health.set_warning("database", self.driver.store.error)
        self.health.set_warning("clock", CLOCK_WARNING if now.utc_ms is None else None)
        self._alerts.update_alerts(now.mono_ms, self.driver.node.counters)
        status = self.get_status()
        summary = f"{status['reports']} reports, {status['radio']['neighbours']} neighbours"
        return "; ".join([summary, *status["warnings"].values()])

    def get_position_state(self) -> PositionState:
        """Return the position source's state, with the node's position on the map."""
        return self.position_source.get_state(self.factory.geometry, self.driver.node.position)

    def get_status(self) -> dict[str, Any]:
        """Return the status document, which contains no position or destination."""
        now, node, spec, keyring = self.clock.now(), self.driver.node, self.factory.spec, self.keyring
        idle_ms = self._alerts.get_idle_ms("frames_heard", now.mono_ms)
        fleet = self.identity.get_status()
        report_count = sum(report.kind != TYPICAL for report in node.reports)
        return {
            "format": STATUS_FORMAT,
            "running": True,
            "release": RELEASE,
            "role": self.config.role,
            "uptime_s": (now.mono_ms - self.started_ms) // 1000,
            "warnings": dict(self.health.warnings),
            "map": {"digest": spec.map_digest, "segments": len(node.roads)},
            "policy": {"name": spec.policy, "model_sha256": spec.model_sha256},
            "applications": list(self.factory.applications),
            "keys": [
                {"fingerprint": compute_fingerprint(key), "opened": keyring.open_counts[key]}
                for key in (keyring.keys if self.identity.security.has_key else ())
            ],
            "fleet": fleet and fleet | {"update": self.updater.get_status()},
            "clock": {"source": self.clock.source, "time": format_iso_time(now.utc_ms)},
            "position": {
                "source": self.config.position.source,
                "has_fix": self.position_source.fix is not None,
                "on_map": self.get_position_state() == "on_map",
                "counts": dict(self.position_source.counts),
            },
            "radio": {
                "interface": self.config.radio.interface,
                "up": self.radio.interface is not None,
                "neighbours": node.count_neighbours(now),
                "last_heard_s": idle_ms and idle_ms // 1000,
                "counts": dict(self.radio.counts),
            },
            "mqtt": self.uplink.get_status() if self.uplink else None,
            "recording": str(self.recorder.path) if self.recorder else None,
            "reports": min(report_count, spec.settings.database_reports),
            "counts": dict(node.counters),
        }

    async def reload(self, credentials: Credentials | None = None) -> dict[str, Any]:
        """Apply `credentials` and the current map, model and settings atomically, and return the status."""
        async with self._reload_lock:
            try:
                local_config, _ = load_config(self.paths.file, type(self.config))
                # systemd's copies of the secrets are not updated after the start.
                if not credentials and "CREDENTIALS_DIRECTORY" not in os.environ:
                    credentials = read_credentials(self.paths.get_credential_path)
                await self._replace_factory(local_config, self.updater.active)
            except RoadwordError as error:
                log.error("reload failed, so nothing changed: %s", error)
                self.health.warnings["reload"] = f"the last reload failed: {error}"
                raise
            if credentials:
                self.identity.set_credentials(credentials)
            self._log_configuration()
            keys_to_compare = [key for key in local_config.__struct_fields__ if key not in RELOADABLE_KEYS]
            changed = ", ".join(
                key for key in keys_to_compare if getattr(local_config, key) != getattr(self.config, key)
            )
            self.health.set_warning("reload", f"changes to {changed} need a restart" if changed else None)
            return self.get_status()

    async def _load_update(self, update: Update) -> None:
        async with self._reload_lock:
            await self._replace_factory(self._local_config, update)
            self._log_configuration()

    def _load_factory(
        self, local_config: Config, update: Update, previous: NodeFactory | None = None
    ) -> tuple[Config, NodeFactory]:
        config = apply_update(local_config, update, self.updater.directory)
        bit_rate_mbps = limit_bit_rate(config.radio.interface, config.node.bit_rate_mbps)
        config = replace(config, node=replace(config.node, bit_rate_mbps=bit_rate_mbps))
        return config, load_node_factory(config, self.paths, previous)

    async def _replace_factory(self, local_config: Config, update: Update) -> None:
        """Switch to the files of `local_config` and `update`, or raise RoadwordError and change nothing."""
        previous = self.factory
        try:
            config, factory = await asyncio.to_thread(self._load_factory, local_config, update, previous)
            if self.config.examples and config.node.goal != self.config.node.goal:
                raise RoadwordError(f"node.goal {config.node.goal!r} needs a new examples.file; restart")
            is_changed = (factory.spec, factory.user_modules) != (previous.spec, previous.user_modules)
            if is_changed:
                factory.validate_node(self.driver.node.create_snapshot(self.clock.now()))
        except OSError as error:
            raise RoadwordError(str(error)) from error
        if factory.spec.map_digest != previous.spec.map_digest:
            self._alerts.reset_alert("frame_other_map", self.driver.node.counters)
        if is_changed:
            self.trip.replace_node(self._create_node(config, factory), factory)
            self.position_source.set_map(factory.geometry)
            self.factory = factory
            self.position_source.check_fix()  # or the status would show a fixed node off the map
        self._local_config = local_config
        del factory, previous
        trim_heap()

    def _handle_identity_change(self) -> None:
        self.driver.security = self.identity.security
        self.driver.schedule_timer()
        if self.keyring.keys != self._alerted_keys:
            self._alerted_keys = self.keyring.keys
            self._alerts.reset_alert("frame_bad_seal", self.driver.node.counters)

    def _get_published_status(self) -> dict[str, Any]:
        status, fix = self.get_status(), self.position_source.fix
        if fix and self.config.mqtt and self.config.mqtt.publish_position:
            status["position"] |= {"lat": fix.lat, "lon": fix.lon}
        return status

    def _create_node(self, config: Config, factory: NodeFactory) -> Node:
        seed, mono_ms = os.urandom(32), self.clock.get_mono_ms()
        if self.recorder:
            return self.recorder.create_node(config, self.paths, factory, seed, mono_ms)
        return factory.create_node(Node, seed, mono_ms)

    def _log_configuration(self) -> None:
        spec, keys = self.factory.spec, " ".join(map(compute_fingerprint, self.keyring.keys))
        log.info("map %.12s, policy %s, keys %s", spec.map_digest, spec.policy, keys)

    async def _handle_status(self, request: dict[str, Any]) -> dict[str, Any]:
        return self.get_status()

    async def _handle_reload(self, request: dict[str, Any]) -> dict[str, Any]:
        keys, enrollment = request.get("keys"), request.get("enrollment")
        return await self.reload(
            Credentials(
                parse_keys(str(keys), "the request") if keys or not enrollment else [],
                parse_enrollment(str(enrollment).encode(), "the request") if enrollment else None,
            )
        )

    async def _handle_apply(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            data = base64.b64decode(str(request.get("manifest")))
        except ValueError as error:
            raise RoadwordError("manifest is not base64") from error
        return {"changed": self.identity.install_file(data), "status": self.get_status()}
