"""A broker, site processes and a Dask cluster on loopback, for benchmarks and tests."""

import getpass
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Self

from roadword.harness.bench.daemon.daemon_fixture import HOST, find_free_port
from roadword.harness.bench.polling import wait_until
from roadword.node.advisor.history import TimeGrid, Variable, store
from roadword.node.advisor.history.variables import Values
from roadword.node.cli.site.match import match
from roadword.node.common.errors import require_extra
from roadword.node.roadside.controller import SITES_KEY, Controller, load_access
from roadword.node.roadside.controller.credentials import create_site_key

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
AMQTT_SCRIPT = """
import asyncio, sys
from amqtt.broker import Broker
async def main():
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Broker({"listeners": {"default": {"type": "tcp", "bind": sys.argv[1]}}, "plugins": plugins}).start()
    await asyncio.Event().wait()
asyncio.run(main())
"""


def write_site(directory: Path, grid: TimeGrid, variables: Sequence[Variable], values: Values) -> Path:
    """Write a site with `values` (steps by `variables`) on `grid`, and return its `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    store.rewrite_values(directory, store.Manifest(store.VERSION, grid, variables=tuple(variables)), values)
    return directory


class ClusterFixture:
    """A broker and a sites' key. Mosquitto has the shipped packet limit, and Nagle's algorithm enabled."""

    def __init__(self, directory: Path, mosquitto: bool = bool(MOSQUITTO)) -> None:
        self.directory, self.port, self.mosquitto = directory, find_free_port(), mosquitto
        self.processes: dict[str, BaseProcess] = {}
        self.config = self.write_config(directory)

    def write_config(self, directory: Path) -> Path:
        """Write a configuration for this broker and a new key in `directory`; return the file."""
        directory.mkdir(exist_ok=True)
        create_site_key(directory / "secrets" / SITES_KEY)
        file = directory / "roadword.toml"
        file.write_text(f'[mqtt]\nhost = "{HOST}"\nport = {self.port}\nname = "site"\ntls = false\n')
        return file

    def start_broker(self) -> None:
        """Start Mosquitto or amqtt on the loopback port, and wait until it listens."""
        command = [sys.executable, "-c", AMQTT_SCRIPT, f"{HOST}:{self.port}"]
        if self.mosquitto:
            file = self.directory / "mosquitto.conf"
            listener = f"listener {self.port} {HOST}\nallow_anonymous true\n"
            file.write_text(f"user {getpass.getuser()}\nmax_packet_size 32768\n{listener}")
            command = [str(MOSQUITTO), "-c", str(file)]
        self.broker = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def start_site(self, name: str, site: Path, *options: str, config: Path | None = None) -> None:
        """Run `roadword match serve` for `site` as `name`, forked from a preloaded fork server."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([f"{__package__}.preloaded"])
        arguments = ["serve", str(site), str(config or self.config), "--name", name, *options]
        self.processes[name] = process = context.Process(target=_run_command, args=(arguments,), daemon=True)
        process.start()

    def create_controller(self) -> Controller:
        """Return a controller with this cluster's broker and credentials."""
        return Controller(*load_access(self.config))

    def __enter__(self) -> Self:
        self.start_broker()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.kill()
            process.join()
        self.broker.kill()
        self.broker.wait()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex((HOST, self.port))


def _run_command(arguments: list[str]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    match.main(arguments)


@contextmanager
def start_dask_cluster(workers: int) -> Iterator[Any]:
    """Yield the client of a scheduler with `workers` single-threaded processes."""
    with require_extra("cluster"):
        import distributed
    dask: Any = distributed
    with (
        dask.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=HOST,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{HOST}:0"},
            silence_logs=60,
        ) as cluster,
        dask.Client(cluster, set_as_default=False) as client,
    ):
        yield client
