"""UDP broadcast, inside network namespaces that the tests create."""

import json
import os
import subprocess
import sys
import time

import pytest
from support.vehicle_fixture import encode_rmc

from roadword.harness.bench.polling import wait_until
from roadword.node.cli.device.systemd_units import get_systemd_directory
from roadword.node.daemon.storage.snapshot_store import read_snapshot

RADIO = {"interface": "radio0", "port": 47474, "peers": []}


def connect_host(switch, host, name, address):
    """Add the interface radio0 to `host`, with its veth peer `name` in the namespace `switch`."""
    switch.run_ip(f"link add name {name} type veth peer name radio0 netns {host.pid}")
    switch.run_ip(f"link set {name} up")
    host.run_ip(f"address add {address} dev radio0")
    host.run_ip("link set radio0 up")


def run_radio_setup(host):
    script = [*host, "sh", get_systemd_directory() / "radio-setup", "radio0"]
    subprocess.run(script, env=os.environ | {"MODE": "plain"}, check=True)


def read_congestion_report_ids(node):
    congested_id = int(node.format_segment_id(5, 6), 16)
    return {
        report.id
        for report in read_snapshot(node.paths.database).reports
        if report.segment_id == congested_id
    }


# The default policy may wait minutes before it sends a report to a new neighbour.
@pytest.mark.parametrize("policy", ["paper", *["roadword"] * (os.environ.get("ROADWORD_FULL") == "1")])
def test_relay_carries_report_between_disconnected_nodes(
    create_vehicle, create_namespace, start_program, policy
):
    switch, hosts = create_namespace(), {name: create_namespace() for name in "abc"}
    settings = {"radio": RADIO, "policy": policy, "node": {"range_m": 0.001}}  # the shortest period
    sender, relay, receiver = (create_vehicle(name, **settings) for name in "abc")
    sender.configure(position={"port": 2947, "trust_system_clock": False})
    for node in relay, receiver:
        node.configure(position={"source": "fixed", **node.get_point(3, 50)})
        node.paths.get_secret_path("fleet.key").write_bytes(
            sender.paths.get_secret_path("fleet.key").read_bytes()
        )
    for node, host in zip((sender, relay, receiver), hosts.values(), strict=True):
        node.start(prefix=host)
    assert "does not exist" in wait_until(lambda: relay.get_status()["warnings"].get("radio"))
    switch.run_ip("link add name range type bridge")
    switch.run_ip("link set range up")
    for name, address in ("a", "10.7.0.1/20"), ("b", "10.7.9.2/20"), ("c", "10.9.0.3/14"):
        connect_host(switch, hosts[name], f"to-{name}", address)
    switch.run_ip("link set to-a master range")
    switch.run_ip("link set to-b master range")

    gps_master, gps_slave = os.openpty()
    os.chmod(gps_slave, 0o666)  # noqa: PTH101 (gpsd drops its privileges)
    # A separate IPC namespace hides gpsd's time from any NTP daemon on this machine.
    ipc_prefix = [*hosts["a"], "unshare", "--ipc"]
    start_program(
        "gpsd", "-N", "-n", "-b", os.ttyname(gps_slave), prefix=ipc_prefix, stderr=subprocess.DEVNULL
    )
    fixes = (
        sender.create_fixes(2, 3, 4, 5)
        + sender.create_fixes(5, 6, speed_mps=2)
        + sender.create_fixes(6, 7, 8, 9, 20, 21, 1)
    )
    utc_s = int(time.time()) - 180  # the jam is replayed quickly, and then the drive goes on in real time

    def send_fix(fix):
        nonlocal utc_s
        utc_s += 1
        time.sleep(max(utc_s - time.time(), 0.04))
        os.write(gps_master, encode_rmc(fix, utc_s))

    wait_until(lambda: send_fix(fixes[0]) or sender.get_status()["clock"]["source"] == "gps", period_s=1)
    assert any(send_fix(fix) or read_congestion_report_ids(relay) for fix in fixes)
    sender.stop()
    # The sender's snapshot omits its own nearby reports, so it is not a superset of the relay's.
    relayed_ids = read_congestion_report_ids(relay)
    assert relayed_ids and receiver.get_counter("datagrams_received", "radio") == 0

    # The relay moves into the receiver's range, with another address.
    switch.run_ip("link delete to-b")
    switch.run_ip("link delete to-a")
    connect_host(switch, hosts["b"], "to-b", "10.10.1.2/14")
    switch.run_ip("link set to-b master range")
    switch.run_ip("link set to-c master range")
    assert wait_until(
        lambda: read_congestion_report_ids(receiver), 400, 0.2
    ) <= relayed_ids | read_congestion_report_ids(relay)
    assert relay.get_counter("frame_echo") and relay.get_status()["radio"]["up"]
    os.close(gps_master)
    os.close(gps_slave)


def test_radio_setup_randomizes_addresses(create_namespace):
    switch, host = create_namespace(), create_namespace()
    connect_host(switch, host, "to-host", "10.0.0.1/8")
    assignments = []
    for _ in range(3):
        run_radio_setup(host)
        [link] = json.loads(host.run_ip("-json address show radio0"))
        [address] = link["addr_info"]
        assert int(link["address"][:2], 16) & 3 == 2 and {"UP", "NOARP"} <= set(link["flags"])
        assert address["broadcast"] == "169.254.255.255"
        assignments.append((link["address"], address["local"]))
    macs, addresses = map(set, zip(*assignments, strict=True))
    assert len(macs) == 3 and len(addresses) > 1


def test_broadcast_works_after_radio_setup(create_vehicle, create_namespace):
    local_host, remote_host = create_namespace(), create_namespace()
    local_host.run_ip(f"link add name radio0 type veth peer name radio0 netns {remote_host.pid}")
    run_radio_setup(local_host)
    run_radio_setup(remote_host)
    node = create_vehicle(radio=RADIO).start(prefix=local_host)
    wait_until(lambda: node.get_status()["radio"]["up"])
    assert "radio" not in node.get_status()["warnings"]
    script = (
        "from socket import *; s = socket(type=SOCK_DGRAM); s.setsockopt(SOL_SOCKET, SO_BROADCAST, 1);"
        "s.sendto(b'hello', ('169.254.255.255', 47474))"
    )
    assert wait_until(
        lambda: (
            subprocess.call([*remote_host, sys.executable, "-c", script]) == 0
            and node.get_counter("frame_wrong_size")
        ),
        20,
        0.2,
    )
    local_host.run_ip("neighbour flush dev radio0 nud permanent")
    wait_until(lambda: "ARP off" in node.get_status()["warnings"].get("radio", ""))
