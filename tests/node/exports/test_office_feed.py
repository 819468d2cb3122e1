"""The office keeps a running Valhalla up to date."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from support.office import OfficeFixture
from support.routers import BYPASS_OSM, EAST, WEST, ValhallaRouter

from roadword.harness.bench.daemon.daemon_fixture import find_free_port
from roadword.harness.bench.polling import wait_until
from roadword.harness.valhalla_tiles import build_tiles
from roadword.node.daemon.mqtt.messages import seal_reports
from roadword.node.gossip.reports import Report
from roadword.node.office.config import load_office
from roadword.node.office.server import OfficeServer
from roadword.node.security.encryption import Keyring


@pytest.fixture
def office(tmp_path, bypass, tiles):
    office = OfficeFixture(tmp_path / "office")
    (office.directory / "roadword.toml").write_text(
        f'map = "{bypass.path}"\n[http]\nlisten = "127.0.0.1:{find_free_port()}"\n'
        '[valhalla]\ntraffic = "../valhalla/traffic.tar"\ninterval_s = 0.1\n'
    )
    return office


@asynccontextmanager
async def serve_office(office):
    server = OfficeServer(*load_office(office.directory))
    async with AsyncExitStack() as exit_stack:
        tasks = [asyncio.create_task(job) for job in await server.open_resources(exit_stack)]
        try:
            yield server
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def send_jam(server, office, bypass):
    utc_s = int(time.time())
    report = Report(1, bypass.roads.ids.item(bypass.jam), utc_s, 6000)
    server._receive_reports(
        "topic", seal_reports(Keyring([office.registry.fleet_key]), "topic", [report], utc_s)
    )


def is_detour(router):
    return router.find_trip(WEST, EAST).distance_m > 3500


async def test_a_report_reroutes_valhalla_until_the_office_stops(office, bypass, router):
    async with serve_office(office) as server:
        await asyncio.to_thread(wait_until, lambda: server._get_status([])["valhalla"]["updated_s"])
        assert not is_detour(router)
        send_jam(server, office, bypass)
        await asyncio.to_thread(wait_until, lambda: server._get_status([])["valhalla"]["segments"])
        assert is_detour(router) and server._get_status([])["valhalla"]["unmatched_segments"] == 0
    assert not is_detour(router)


async def test_the_office_warns_without_a_traffic_file_and_follows_rebuilt_tiles(office, bypass, tiles):
    async with serve_office(office) as server:
        send_jam(server, office, bypass)
        await asyncio.to_thread(wait_until, lambda: server._get_status([])["valhalla"]["segments"])
        (tiles / "traffic.tar").unlink()
        await asyncio.to_thread(wait_until, lambda: "valhalla" in server._get_status([])["warnings"])
        (source := tiles / "new.osm").write_text(
            BYPASS_OSM.replace("primary", "residential")
        )  # other edge ids
        router = ValhallaRouter(build_tiles(source, tiles))
        await asyncio.to_thread(wait_until, lambda: "valhalla" not in server._get_status([])["warnings"])
        assert is_detour(router)
