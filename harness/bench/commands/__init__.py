"""Benchmarks every command, each in its own process, and every HTTP request, on small and large inputs."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from roadword.harness.bench.commands import cases, inputs
from roadword.harness.bench.commands.inputs import LARGE, SMALL, InputSize
from roadword.harness.bench.commands.office_inputs import prepare_office
from roadword.harness.bench.daemon.daemon_fixture import (
    HOST,
    ROADWORD_COMMAND,
    DaemonFixture,
    find_free_port,
    send_request,
)
from roadword.harness.bench.daemon.load_generator import NeighbourSimulator, encode_tpv, generate_fixes
from roadword.harness.bench.distributed.cluster_fixture import ClusterFixture
from roadword.harness.bench.polling import wait_until
from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.harness.valhalla_tiles import build_tiles
from roadword.node.advisor.history import Site
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.sources import open_map

FIX_COUNT, FRAME_COUNT, DEVICE_COUNT = 1_000, 20, 200  # at scale 1
STARTUP_NOTE = "until it is ready"
MIN_COMPILE_TIME_S = 1.0  # shorter JIT compilation times are not reported


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield timings of all cases, with a note where an empty JIT cache is slower."""
    data_directory = data_directory and data_directory.resolve()
    with tempfile.TemporaryDirectory() as cache_directory:
        # The first pass has an empty JIT cache, as after an installation.
        run_cases = partial(_run_cases, data_directory, os.environ | {"NUMBA_CACHE_DIR": cache_directory})
        jit_cases = [case for case in cases.SCALED_CASES if not case.startswith(cases.COMMANDS_WITHOUT_JIT)]
        cold_timings = {timing.what: timing for timing in run_cases(SMALL, jit_cases)}
        for timing in run_cases(SMALL, cases.SCALED_CASES + cases.FIXED_CASES):
            cold = cold_timings.get(timing.what, timing)
            is_compiled = timing.unit == "s" and cold.value > timing.value + MIN_COMPILE_TIME_S
            yield timing._replace(note=f"{cold.value:.1f} after an install") if is_compiled else timing
        yield from run_cases(LARGE, cases.SCALED_CASES)


def _run_cases(
    data_directory: Path | None, env: dict[str, str], size: InputSize, lines: list[str]
) -> Iterator[Timing]:
    with ExitStack() as exit_stack:
        workspace = Workspace(size, data_directory, env, exit_stack)
        parameters = workspace.parameters
        for line in lines:
            if "{valhalla}" in line and not find_spec("valhalla"):  # only the `dev` extra has it
                continue
            template = line.partition(" & ")[0].replace("}/", "} /")
            label = re.sub(
                r"{(\w+)}", lambda match: str(parameters.get(match[1], match[1].upper())), template
            )
            yield workspace.measure_case(line)._replace(what=f"{size.name}: {label}")


class Workspace:
    """A directory with inputs, two node configurations and a broker. Attributes fill the placeholders."""

    def __init__(
        self, size: InputSize, data_directory: Path | None, env: dict[str, str], exit_stack: ExitStack
    ) -> None:
        self._env, self._exit_stack = env, exit_stack
        self._directory = directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        broker = exit_stack.enter_context(ClusterFixture(directory / "backend"))
        mqtt = {"host": HOST, "port": broker.port, "name": "van", "tls": False, "publish_status": True}
        site = {"folder": str(directory / "site"), "retune": False}
        roles: dict[str, Any] = {"node": {"mqtt": mqtt}, "rsu": {"role": "roadside", "site": site}}
        self._daemons = {
            name: exit_stack.enter_context(DaemonFixture(directory / name, directory / "city.map", **config))
            for name, config in roles.items()
        }
        self._roads = open_map(source := inputs.prepare_map(size, data_directory, directory))
        self._fixes = list(islice(generate_fixes(self._roads), FIX_COUNT * size.scale))
        self._write_trace()
        self.source = shlex.quote(str(source))
        self.readings = shlex.join(map(str, inputs.prepare_readings(size, data_directory, directory)))
        self.parameters = {"scale": size.scale, "vehicles": 20 * size.scale, "minutes": 2 * size.scale}
        self.parameters["draws"] = 1 + size.scale // 3
        prepare_office(directory / "office", DEVICE_COUNT * size.scale, HOST, broker.port)
        self.office = f"{HOST}:{find_free_port()}"
        self.port = find_free_port()
        self.console = f"{HOST}:{self.port}"
        self.node, self.rsu = (daemon.config["http"]["listen"] for daemon in self._daemons.values())
        self.destination = json.dumps({"lat": self._fixes[-1].lat, "lon": self._fixes[-1].lon})
        points = [{"lat": fix.lat, "lon": fix.lon} for fix in self._fixes[FIX_COUNT // 2 :: FIX_COUNT // 2]]
        self.stops_body = json.dumps({"stops": points[:5]})
        self.origin_point, self.destination_point = (
            f"{fix.lat},{fix.lon}" for fix in (self._fixes[0], self._fixes[-1])
        )
        self.impact_body = json.dumps({"site": "north"})

    def __getitem__(self, name: str) -> object:
        return self.parameters.get(name) or getattr(self, name)

    def measure_case(self, line: str) -> Timing:
        """Time the command, daemon startup or HTTP request that the template `line` describes."""
        command = line.format_map(self)
        if line[0].isupper():
            return self._measure_request(*command.split(" ", 2))
        if line.startswith("run "):
            return self._measure_startup(self._daemons[line.removeprefix("run ")])
        return self._measure_command(*command.split(" & "))

    def _measure_request(self, method: str, url: str, body: str | None = None) -> Timing:
        address, _, path = url.partition("/")
        request = partial(send_request, address, method, f"/{path}", body)
        first_s = measure_best_s(request, 1)
        return Timing("", measure_best_s(request) * 1e3, "ms", note=f"the first took {first_s * 1e3:.0f}")

    def _measure_command(self, arguments: str, ready_text: str = "") -> Timing:
        log = Path(tempfile.mkdtemp(dir=self._directory), "log")
        start_s = time.perf_counter()
        with log.open("wb") as file:
            command = [*ROADWORD_COMMAND, *shlex.split(arguments)]
            process = subprocess.Popen(command, cwd=self._directory, env=self._env, stdout=file, stderr=file)
        self._exit_stack.callback(process.wait)
        self._exit_stack.callback(process.kill)
        if ready_text:
            wait_until(lambda: ready_text in log.read_text() or process.poll() is not None, 120, 0.005)
        if process.poll() is not None if ready_text else process.wait():
            raise RoadwordError(f"`roadword {arguments}` failed: {log.read_text()[-500:]}")
        return Timing("", time.perf_counter() - start_s, "s", note=STARTUP_NOTE if ready_text else "")

    def _write_trace(self) -> None:
        start_s = int(time.time()) - len(self._fixes)
        lines = (encode_tpv(utc_s, fix) for utc_s, fix in enumerate(self._fixes, start_s))
        (self._directory / "drive.json").write_bytes(b"".join(lines))

    def _measure_startup(self, daemon: DaemonFixture) -> Timing:
        """Time the startup of `daemon`, then send it fixes and reports to populate its responses."""
        elapsed_s = measure_best_s(daemon.start, 1)
        neighbours = NeighbourSimulator(self._roads, pool=40)
        for fix in self._fixes[:3]:
            daemon.send_gps(encode_tpv(time.time(), fix))
            time.sleep(0.5)
        for _ in range(FRAME_COUNT * self.parameters["scale"]):
            neighbours.add_reports(int(time.time()), 40)
            daemon.send_datagram(neighbours.create_frame(int(time.time()), 40))
            time.sleep(0.01)
        return Timing("", elapsed_s, "s", note=STARTUP_NOTE)

    @cached_property
    def valhalla(self) -> str:
        """The relative path of a directory with Valhalla's tiles for the map."""
        return build_tiles(Path(*shlex.split(self.source)), self._directory / "valhalla").parent.name

    @cached_property
    def _site(self) -> Site:
        return Site(self._directory / "site")

    @property
    def variable(self) -> str:
        """The first traffic variable's name, shell-quoted."""
        return shlex.quote(self._traffic_variables[0])

    @property
    def tuned_variables(self) -> str:
        """The first `scale` traffic variables, shell-quoted and joined by `--variable`."""
        return " --variable ".join(map(shlex.quote, self._traffic_variables[: self.parameters["scale"]]))

    @property
    def recent_time(self) -> str:
        """The formatted time one hour before the site's last step."""
        return self._site.grid.format(self._site.resolve_time_s("last") - 3600)

    @property
    def chart_body(self) -> str:
        """The JSON body of a chart request for the first traffic variable."""
        return json.dumps({"at_s": self._site.resolve_time_s("last"), "variable": self._traffic_variables[0]})

    @property
    def event_body(self) -> str:
        """The JSON body of a request that logs a crash at `recent_time`."""
        return json.dumps({"start": self.recent_time, "cause": "crash"})

    @cached_property
    def event_id_body(self) -> str:
        """The JSON body of a request that deletes or restores the latest event."""
        self._site.refresh()
        return json.dumps({"id": self._site.events[-1].id})

    @property
    def _traffic_variables(self) -> list[str]:
        return [variable.name for variable in self._site.variables if variable.congested_when]
