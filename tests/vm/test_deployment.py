"""The shipped units on a real kernel. The tests share one guest; the last changes the device's role."""

import json

import pytest
from support.operations_page import read_code_block
from vm.deployment import POSITION_OPTIONS, poll_until

RADIO_UNIT = "roadword-radio@wlan0"


@pytest.fixture(scope="module", params=["adhoc", "ocb"])
def mode(deployment, request):
    deployment.set_mode(request.param)
    deployment.wait_for_frames()
    return request.param


def test_broadcasts_use_6_mbps(deployment, mode):
    transmitted, _ = deployment.capture_datagrams(4)
    # hwsim reports each rate by its value on a 20 MHz channel. OCB's channel has 10 MHz.
    assert {datagram["rate"] for datagram in transmitted} == {{"adhoc": 6, "ocb": 12}[mode]}
    assert any(not datagram["payload"] for datagram in transmitted) == (mode == "ocb")


def test_link_returns_after_rfkill(deployment, mode):
    node_pid = deployment.get_unit_property("roadword", "MainPID")
    link_flags = deployment.guest.run("""
        index=$(cat /sys/class/net/wlan0/phy80211/rfkill*/index)
        rfkill block $index; sleep 1; ip -brief link show wlan0; rfkill unblock $index
    """)
    assert "DOWN" in link_flags
    deployment.wait_for_frames()
    assert deployment.get_unit_property("roadword", "MainPID") == node_pid
    poll_until(lambda: "radio" not in deployment.get_status("device")["warnings"])


def test_first_ocb_frame_of_a_new_neighbour_arrives(deployment):
    deployment.set_mode("ocb")
    deployment.wait_for_frames()
    # The restart gives the device a new MAC address.
    transmitted, received = deployment.capture_datagrams(4, f"systemctl restart {RADIO_UNIT}")
    payloads = [datagram["payload"] for datagram in transmitted]
    assert payloads[0] == "" and payloads[1]
    assert received[:3] == payloads[1:]  # the kernel has dropped the primer, and only that
    assert "frame_wrong_size" not in deployment.get_status("peer")["counts"]


def test_revocation_spreads_by_radio(deployment):
    def get_manifest_version(node):
        return deployment.get_status(node)["fleet"]["manifest_version"]

    initial_keys = deployment.get_status("device")["keys"]
    deployment.run_on_host("roadword fleet enroll office stolen -o stolen.enrollment")
    deployment.revoke_device("stolen", "/root/peer")
    poll_until(lambda: get_manifest_version("device") == get_manifest_version("peer"))
    assert deployment.get_status("device")["keys"][0]["fingerprint"] != initial_keys[0]["fingerprint"]
    deployment.wait_for_frames()


def test_watchdog_restarts_a_blocked_node(deployment):
    blocked_pid = deployment.get_unit_property("roadword", "MainPID")
    fleet_status = deployment.get_status("device")["fleet"]
    deployment.guest.run(f"kill -STOP {blocked_pid}")
    poll_until(lambda: deployment.get_unit_property("roadword", "MainPID") not in (blocked_pid, "0"))
    deployment.guest.run("systemctl start roadword")  # waits for the restart that is in progress
    assert "Watchdog timeout" in deployment.guest.run("journalctl --unit roadword")
    deployment.wait_for_frames()
    assert deployment.get_status("device")["fleet"] == fleet_status


def test_vehicle_converted_to_roadside_unit_writes_its_state(deployment):
    guest, fleet_status = deployment.guest, deployment.get_status("device")["fleet"]
    guest.write_file("/root/counts.csv", b"time,sensor,flow\n2026-01-05 08:00,a,10\n2026-01-05 08:05,a,12\n")
    guest.run(read_code_block("Convert a vehicle node"))
    # The first line installs the extra, which the image has.
    _, *commands, check_command, start_command = read_code_block("A roadside unit").splitlines()
    options = f"{POSITION_OPTIONS} --enrollment /etc/roadword/secrets/enrollment"
    guest.run("\n".join(["cd /root", *commands]).replace("--fixed 41.88,-87.63 --join fleet.key", options))
    foreign_files_command = "find /var/lib/roadword/ ! -user roadword"
    assert "node.sqlite" in guest.run(foreign_files_command)
    findings = json.loads(guest.run(f"{check_command} --json"))["findings"]
    assert {finding["part"]: finding["level"] for finding in findings}["unit"] == "ok"

    guest.run(start_command)
    deployment.wait_for_frames("device")
    status = deployment.get_status("device")
    assert status["role"] == "roadside" and status["site"]["variables"] >= 1
    assert status["fleet"]["manifest_version"] == fleet_status["manifest_version"]
    assert not {"database", "history", "journal", "manifest"} & status["warnings"].keys()
    assert guest.run(foreign_files_command) == ""
    guest.run("systemctl stop roadword-roadside")
    assert guest.run("find /var/lib/roadword/journal.sqlite -user roadword -size +0")
