import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from support.vehicle_fixture import ROADS, VehicleFixture

from roadword.harness.bench.polling import wait_until
from roadword.node.roads.mapfile import save_map


@pytest.fixture
def create_vehicle(tmp_path):
    """Return a factory of vehicles, which are killed when the test ends."""
    save_map(ROADS, tmp_path / "ring.map")
    with ExitStack() as stack:
        yield lambda name="a", **changes: stack.enter_context(
            VehicleFixture(tmp_path / name, tmp_path / "ring.map", **{"policy": "paper"} | changes)
        )


@pytest.fixture
def start_program():
    """Return a function that starts a program for the test's duration, or skips if it is missing."""
    with ExitStack() as stack:

        def start(*command, prefix=(), port=None, **options):
            path = shutil.which(command[0]) or shutil.which(command[0], path="/usr/sbin")
            if not path:
                pytest.skip(f"{command[0]} is not installed")
            process = stack.enter_context(
                subprocess.Popen([*prefix, path, *map(str, command[1:])], **options)
            )
            stack.callback(process.kill)
            if port:
                wait_until(lambda: _is_listening(port))
            return process

        yield start


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def create_namespace(start_program):
    """Return a factory of temporary network namespaces.

    A namespace is the prefix that runs a command in it.
    """
    has_tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    probe_command = [
        "unshare",
        "--net",
        "ip",
        "link",
        "add",
        "name",
        "x",
        "type",
        "veth",
        "peer",
        "name",
        "y",
    ]
    if not has_tools or subprocess.run(probe_command, capture_output=True).returncode:
        pytest.skip("network namespaces are not allowed here")

    class Namespace(list):
        def __init__(self):
            holder = start_program(
                "unshare", "--net", "sh", "-c", "echo; exec sleep 900", stdout=subprocess.PIPE
            )
            assert holder.stdout.readline()  # printed once the namespace exists
            self.pid = holder.pid
            super().__init__(["nsenter", f"--net=/proc/{holder.pid}/ns/net"])
            self.run_ip("link set lo up")

        def run_ip(self, arguments):
            return subprocess.run([*self, "ip", *arguments.split()], check=True, capture_output=True).stdout

    return Namespace


@pytest.fixture
def certificate(tmp_path, start_program):
    """One PEM file with a private key and its self-signed certificate, for 127.0.0.1."""
    arguments = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -addext"
    )
    openssl = start_program(
        "openssl", *arguments.split(), "subjectAltName=IP:127.0.0.1", stdout=subprocess.PIPE
    )
    (tmp_path / "test.pem").write_bytes(openssl.communicate()[0])
    return tmp_path / "test.pem"
