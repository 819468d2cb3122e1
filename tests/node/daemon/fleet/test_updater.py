"""The updater's handling of crashes and bad files, with a mock download and reload."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

import pytest
from support.office import OfficeFixture, run_command

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Config, load_config
from roadword.node.daemon.device import Device
from roadword.node.daemon.fleet import updater as updater_module
from roadword.node.daemon.fleet.credentials import read_credentials
from roadword.node.daemon.fleet.identity import Identity
from roadword.node.daemon.fleet.update_files import apply_update, get_file_paths
from roadword.node.daemon.fleet.updater import MAX_ATTEMPTS, Updater
from roadword.node.daemon.monitoring.health import Health
from roadword.node.security.manifest import Update, UpdateFile

SETTINGS = b"[node]\nrange_m = 400\n"


@pytest.fixture
def node(tmp_path, create_vehicle, monkeypatch):
    """An enrolled node whose manifest names SETTINGS."""
    monkeypatch.setattr(updater_module, "MIN_BACKOFF_S", 0.01)
    office = OfficeFixture(tmp_path / "office")
    (tmp_path / "settings.toml").write_bytes(SETTINGS)
    office.run("update", "--settings", tmp_path / "settings.toml")
    node = office.enroll_node(create_vehicle(node={"database_reports": 7}))
    node.paths.state.mkdir()
    return node


@asynccontextmanager
async def run_updater(node, contents=(SETTINGS,)):
    """Yield an updater after its first result, and the updates that it loaded."""
    identity = Identity(read_credentials(node.paths.get_secret_path), node.paths, health := Health())
    updater, loaded, remaining = Updater(node.paths.state / "updates", identity, health), [], list(contents)

    async def download(file, path):
        path.write_bytes(remaining.pop(0))

    async def load_update(update):
        loaded.append(update)

    updater.observers.append((finished := asyncio.Event()).set)
    task = asyncio.create_task(updater.run(download, load_update, node.file))
    await asyncio.wait_for(finished.wait(), 30)
    yield updater, loaded
    task.cancel()
    await asyncio.wait([task])


async def test_a_corrupt_download_is_repeated_and_a_confirmed_update_loads_at_the_start(node, monkeypatch):
    monkeypatch.setattr(updater_module, "CONFIRMATION_DELAY_S", 0)
    async with run_updater(node, [b"corrupt", SETTINGS]) as (updater, loaded):
        await asyncio.sleep(0.01)
        assert len(loaded) == 1
    settings = Device(*load_config(node.file, Config)).factory.spec.settings
    assert (settings.range_m, settings.database_reports) == (400, 7)
    next(iter(get_file_paths(updater.directory, updater.active))).write_bytes(b"[damaged")
    assert Device(*load_config(node.file, Config)).factory.spec.settings.range_m == 250


async def test_an_update_that_ends_the_process_repeatedly_is_abandoned(node):
    for attempt in range(MAX_ATTEMPTS + 1):
        async with run_updater(node) as (updater, loaded):
            assert len(loaded) == (attempt < MAX_ATTEMPTS)
    assert updater.get_status() == {"state": "failed", "files": {}, "missing_bytes": 0}


async def test_an_update_is_confirmed_even_if_the_next_one_is_never_fetched(node, tmp_path, monkeypatch):
    monkeypatch.setattr(updater_module, "CONFIRMATION_DELAY_S", 0.05)
    (tmp_path / "settings.toml").write_text("[node]\nrange_m = 500\n")
    run_command("fleet", "update", office := tmp_path / "office", "--settings", tmp_path / "settings.toml")
    run_command("fleet", "manifest", office, "-o", manifest := tmp_path / "manifest")
    identity = Identity(read_credentials(node.paths.get_secret_path), node.paths, health := Health())
    updater, is_stalled = Updater(node.paths.state / "updates", identity, health), asyncio.Event()
    updater.observers.append(lambda: identity.install_file(manifest.read_bytes()))

    async def download(file, path):
        if updater.active.files:
            is_stalled.set()
            await asyncio.Future()
        path.write_bytes(SETTINGS)

    task = asyncio.create_task(updater.run(download, lambda update: asyncio.sleep(0), node.file))
    await asyncio.wait_for(is_stalled.wait(), 30)
    task.cancel()
    await asyncio.wait([task])
    assert Device(*load_config(node.file, Config)).factory.spec.settings.range_m == 400


def test_settings_cannot_add_code(node, tmp_path):
    config, _ = load_config(node.file, Config)
    for text in (
        b'policy = "roadword:module:Ranker"',
        b'[node.applications."module:App"]',
        b'node.goal = "a:b"',
    ):
        update = Update(settings=UpdateFile(hashlib.sha256(text).hexdigest(), len(text), bytes(32)))
        next(iter(get_file_paths(tmp_path, update))).write_bytes(text)
        with pytest.raises(RoadwordError, match="an update cannot add"):
            apply_update(config, update, tmp_path)
