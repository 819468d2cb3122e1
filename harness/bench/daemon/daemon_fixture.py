"""An unmodified `roadword run` on loopback, with a mock gpsd, for benchmarks and tests."""

import json
import os
import select
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from roadword.harness.bench.polling import wait_until
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import FLEET_KEY, find_paths
from roadword.node.daemon.control_socket import DaemonNotRunningError, send_command
from roadword.node.gossip.frames import Frame
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.security.keys import format_keys, write_secret

HOST = "127.0.0.1"
ROADWORD_COMMAND = [sys.executable, "-c", "from roadword.node.cli.main import main; main()"]


def find_free_port(kind: socket.SocketKind = socket.SOCK_STREAM) -> int:
    """Return a loopback port that is currently unbound for sockets of type `kind`."""
    with socket.socket(type=kind) as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def send_request(address: str, method: str, path: str, body: str | None = None) -> None:
    """Send an HTTP request to `address` (host:port), and raise unless the status is 200."""
    with closing(HTTPConnection(address, timeout=90)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        content = response.read()
    if response.status != 200:
        raise RoadwordError(f"{method} {path} failed: {content[:500].decode(errors='replace')}")


class DaemonFixture:
    """A daemon with its own key, ports and directory. Its radio sends only to the socket `air`."""

    def __init__(self, directory: Path, map_file: Path, **changes: Any) -> None:
        """Each of `changes` sets a top-level configuration key, or updates a table."""
        self.file = directory / "roadword.toml"
        self.keyring = Keyring([generate_key()])
        self.peer_socket = socket.socket(type=socket.SOCK_DGRAM)
        self.peer_socket.bind((HOST, 0))
        self._gpsd = socket.create_server((HOST, 0))
        self._gpsd.settimeout(90)
        self._gps: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        peer = f"{HOST}:{self.peer_socket.getsockname()[1]}"
        self.config: dict[str, Any] = {
            "map": str(map_file),
            "radio": {"interface": "lo", "port": find_free_port(socket.SOCK_DGRAM), "peers": [peer]},
            "position": {"port": self._gpsd.getsockname()[1], "trust_system_clock": True},
            "http": {"listen": f"{HOST}:{find_free_port()}"},
        }
        directory.mkdir(parents=True, exist_ok=True)
        self.configure(**changes)
        self.paths = find_paths(self.file)
        write_secret(self.paths.get_secret_path(FLEET_KEY), format_keys(self.keyring.keys))

    def configure(self, **changes: Any) -> None:
        """Merge `changes` into the configuration, table by table, and rewrite its file."""
        for key, value in changes.items():
            self.config[key] = self.config.get(key, {}) | value if isinstance(value, dict) else value
        self.file.write_text(
            "".join(f"{key} = {_format_toml(value)}\n" for key, value in self.config.items())
        )

    @property
    def process(self) -> subprocess.Popen[bytes]:
        """The most recently launched daemon process."""
        assert self._process, "not started"
        return self._process

    @property
    def log(self) -> str:
        """The standard error output of all launches."""
        return self.file.with_name("log").read_text()

    def launch(self, prefix: Sequence[str] = (), env: Mapping[str, str] | None = None) -> None:
        """Spawn the daemon under the command `prefix`, with the extra variables `env`, without waiting."""
        self.disconnect_gps()
        while select.select([self._gpsd], [], [], 0)[0]:  # an earlier process's connections
            self._gpsd.accept()[0].close()
        # The node must not inherit systemd's variables from the test run.
        inherited = {
            key: value
            for key, value in os.environ.items()
            if key not in ("NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY")
        }
        with self.file.with_name("log").open("ab") as log:
            command = [*prefix, *ROADWORD_COMMAND, "run", str(self.file)]
            self._process = subprocess.Popen(command, stderr=log, env=inherited | dict(env or {}))

    def start(self, prefix: Sequence[str] = (), env: Mapping[str, str] | None = None) -> Self:
        """Call `launch` with `prefix` and `env`, and wait until the daemon reports its status."""
        self.launch(prefix, env)
        wait_until(self.poll_status, period_s=0.005)
        return self

    def poll_status(self) -> dict[str, Any] | None:
        """Return the status, or None while the node is starting."""
        if self.process.poll() is not None:
            raise RoadwordError(f"the node exited: {self.log[-2000:]}")
        with suppress(DaemonNotRunningError):
            return self.get_status()
        return None

    def get_status(self) -> dict[str, Any]:
        """Return the daemon's status, queried through its control socket."""
        status: dict[str, Any] = send_command(self.paths.control_socket, "status", 90)
        return status

    def get_counter(self, name: str, part: str | None = None) -> int:
        """Return the counter `name` of the status section `part` (default: top level), or 0 if absent."""
        status = self.get_status()
        return int((status[part] if part else status)["counts"].get(name, 0))

    def send_datagram(self, datagram: bytes | Frame) -> None:
        """Send `datagram` to the daemon's radio port. A `Frame` is sealed first."""
        sealed = self.keyring.seal(datagram) if isinstance(datagram, Frame) else datagram
        self.peer_socket.sendto(sealed, (HOST, self.config["radio"]["port"]))

    def send_gps(self, data: bytes) -> None:
        """Send `data` from the mock gpsd, first accepting the daemon's connection if necessary."""
        if not self._gps:
            self._gps, _ = self._gpsd.accept()
            self._gps.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._gps.sendall(data)

    def disconnect_gps(self) -> None:
        """Close the mock gpsd's connection to the daemon, if there is one."""
        if self._gps:
            self._gps.close()
        self._gps = None

    def read_proc_value(self, file: str, name: str) -> int:
        """Return the field `name` of the process's `file` in /proc: `status` or `io`."""
        lines = Path(f"/proc/{self.process.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def get_peak_mb(self) -> float:
        """Return the daemon's peak resident memory in MB."""
        return self.read_proc_value("status", "VmHWM") * 1024 / 1e6

    def get_cpu_s(self) -> float:
        """Return the daemon's user plus system CPU time in seconds."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> int:
        """Send SIGTERM to the daemon, and return its exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self.disconnect_gps()
        self._gpsd.close()
        self.peer_socket.close()


def _format_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
