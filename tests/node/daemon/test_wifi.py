"""The Wi-Fi settings, with a stub of `iw`, and the OCB primer on loopback."""

import asyncio
import json
import os
import socket
import subprocess

import pytest
from support.office import run_command
from support.vehicle_fixture import ROADS

from roadword.node.cli.device.run import load_device
from roadword.node.cli.device.systemd_units import get_systemd_directory
from roadword.node.daemon import radio
from roadword.node.daemon.config import RadioConfig
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roads.mapfile import save_map


@pytest.fixture
def alias_file(tmp_path, monkeypatch):
    """The file from which the node reads the alias of `lo`."""
    monkeypatch.setattr(radio, "SYSFS_NET_DIRECTORY", tmp_path)
    (tmp_path / "lo").mkdir()
    return tmp_path / "lo/ifalias"


@pytest.mark.parametrize(
    ("alias", "expected_datagrams"),
    [
        ("roadword mode=ocb bit_rate_mbps=6\n", [b"", b"a", b"b", b"", b"c"]),
        ("roadword mode=adhoc bit_rate_mbps=6\n", [b"a", b"b", b"c"]),
        ("", [b"a", b"b", b"c"]),
    ],
)
async def test_only_ocb_sends_a_primer_before_each_burst(alias_file, alias, expected_datagrams):
    alias_file.write_text(alias)
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.settimeout(5)
        config = RadioConfig("lo", port=0, peers=(f"127.0.0.1:{peer.getsockname()[1]}",))
        link = radio.Radio(config, Health())
        link.update_interface()
        for burst in [b"a", b"b"], [b"c"]:
            for datagram in burst:
                link.send(datagram)
            await asyncio.sleep(2 * radio.PRIMER_DELAY_S)
        received = [peer.recvfrom(100) for _ in expected_datagrams]
        assert [datagram for datagram, _ in received] == expected_datagrams

        for datagram in b"", b"frame":
            peer.sendto(datagram, received[0][1])
        batches = asyncio.Queue()
        task = asyncio.create_task(link.run(lambda *datagrams: batches.put_nowait(datagrams)))
        assert await batches.get() == (b"frame",)
        task.cancel()
        link.close()


@pytest.mark.parametrize(
    ("variables", "is_rejected", "expected_request", "expected_rate"),
    [
        ("MODE=adhoc", False, "mcast-rate 6", 6),
        ("MODE=adhoc BIT_RATE_MBPS=5.5", False, "mcast-rate 5.5", 5.5),
        ("MODE=adhoc", True, "mcast-rate 6", 1),
        ("MODE=adhoc FREQUENCY_MHZ=5180 BIT_RATE_MBPS=12", True, "mcast-rate 12", 6),
        ("MODE=ocb FREQUENCY_MHZ=5900", False, "mcast_rate 12", 6),
        ("MODE=ocb FREQUENCY_MHZ=5900", True, "mcast_rate 12", 3),
    ],
)
def test_radio_setup_records_the_real_rate(
    create_namespace, tmp_path, alias_file, variables, is_rejected, expected_request, expected_rate
):
    host = create_namespace()
    host.run_ip("link add name radio0 type veth peer name radio1")
    (tmp_path / "iw").write_text(
        f'#!/bin/sh\necho "$*"\ncase "$*" in *mcast*) exit {is_rejected:d} ;; esac\n'
    )
    (tmp_path / "iw").chmod(0o755)
    script = ["sh", get_systemd_directory() / "radio-setup", "radio0"]
    environment = [f"PATH={tmp_path}:{os.environ['PATH']}", *variables.split()]
    assert f"{expected_request}\n" in subprocess.check_output(
        [*host, "env", *environment, *script], text=True
    )
    alias_file.write_text(json.loads(host.run_ip("-json link show radio0"))[0]["ifalias"])
    assert radio.find_interface("lo").bit_rate_mbps == expected_rate
    assert radio.limit_bit_rate("lo", 6) == min(expected_rate, 6)


@pytest.mark.parametrize("command", ["link set radio0 down", "address flush dev radio0"])
def test_radio_watch_exits_when_the_configuration_is_lost(create_namespace, start_program, tmp_path, command):
    host = create_namespace()
    host.run_ip("link add name radio0 type veth peer name radio1")
    (tmp_path / "sleep").write_text("#!/bin/sh\necho polled\nread -r line\n")  # the test ends each interval
    (tmp_path / "sleep").chmod(0o755)
    prefix = [*host, "env", "MODE=plain", f"PATH={tmp_path}:{os.environ['PATH']}"]
    subprocess.run([*prefix, "sh", get_systemd_directory() / "radio-setup", "radio0"], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    watcher = start_program("sh", get_systemd_directory() / "radio-watch", "radio0", prefix=prefix, **pipes)
    watcher.stdin.write(b"\n")
    assert [watcher.stdout.readline() for _ in range(2)] == [b"polled\n"] * 2
    host.run_ip(command)
    host.run_ip("link set radio0 up")
    watcher.stdin.write(b"\n")
    assert b"configuring it again" in watcher.stdout.readline()


@pytest.mark.parametrize(("link_rate_mbps", "expected_mbps"), [(1, 1), (12, 6)])
def test_airtime_budget_uses_a_slower_link_rate(tmp_path, alias_file, link_rate_mbps, expected_mbps):
    save_map(ROADS, tmp_path / "city.map")
    run_command("init", tmp_path, "--interface", "lo")
    alias_file.write_text(f"roadword mode=adhoc bit_rate_mbps={link_rate_mbps}\n")
    assert load_device(tmp_path / "roadword.toml").factory.spec.settings.bit_rate_mbps == expected_mbps
