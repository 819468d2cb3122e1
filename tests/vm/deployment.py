"""An office on the host, and two enrolled nodes in the guest."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support.operations_page import REPOSITORY, read_code_block

from roadword.harness.bench.polling import wait_until

POSITION_OPTIONS = "--fixed 50.0,8.001 --trust-clock"  # the guest has no receiver and no NTP
# A frame about every 2 s. By default, an idle node's frames are minutes apart.
FAST_BROADCAST_TABLE = (
    "[node.anti_entropy] min_period_s=2 max_period_s=2 bytes_per_s=1000 target_bytes_per_s=1000"
)
APPEND_TABLE_COMMAND = f"echo '{FAST_BROADCAST_TABLE}' | tr ' ' '\\n' >>"
# By mode: radio.env, and the module's options. 5.9 GHz needs hwsim's test rules, and no country.
RADIO_SETTINGS = {
    "adhoc": ("MODE=adhoc FREQUENCY_MHZ=2412 COUNTRY=US", ""),
    "ocb": ("MODE=ocb FREQUENCY_MHZ=5900", "regtest=6"),
}
COMMAND_PREFIXES = {"device": "", "peer": "ip netns exec peer"}


def poll_until(condition, timeout_s=600):
    """Wait for `condition`, with a period that leaves the emulated CPU to the nodes."""
    return wait_until(condition, timeout_s, period_s=5)


class Deployment:
    def __init__(self, guest, directory):
        self.guest = guest
        self.directory = directory
        self.mode = None

    def run_on_host(self, commands):
        """Run `commands` in the office's parent directory, and return their output as bytes."""
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        return subprocess.check_output(["sh", "-ec", commands], cwd=self.directory, env=environment)

    def install_nodes(self):
        """Follow steps 2 to 4 of the page for the device, and start the peer."""
        shutil.copy(REPOSITORY / "tests/node/roads/samples/village.osm", self.directory / "city.osm")
        commands = read_code_block("2. Create or join a fleet").replace(".osm.pbf", ".osm")
        office_commands, init_command = commands.strip().split(" -o - | ssh root@van-7 ")
        self.run_on_host(f"""
            {office_commands} -o van-7.enrollment
            roadword fleet enroll office peer -o - |
                roadword init peer --interface wlan1 --enrollment - {POSITION_OPTIONS}
            {APPEND_TABLE_COMMAND} peer/roadword.toml
        """)
        self.guest.write_file("/root/files.tar", self.run_on_host("tar -c peer van-7.enrollment"))
        self.guest.write_file("/etc/nftables.conf", read_code_block("3. Set up the radio", 1).encode())
        self.guest.run(f"""
            tar -xf /root/files.tar -C /root
            {init_command} {POSITION_OPTIONS} < /root/van-7.enrollment
            {APPEND_TABLE_COMMAND} /etc/roadword/roadword.toml
            systemctl start nftables
            ip netns add peer
            ip -n peer link set lo up
        """)
        self.set_mode("adhoc")
        self.guest.run(read_code_block("3. Set up the radio"))
        self.guest.run(read_code_block("4. Start"))
        self.guest.run(
            "systemd-run --unit=peer --service-type=notify --property=TimeoutStartSec=600 "
            "ip netns exec peer roadword run /root/peer"
        )

    def set_mode(self, mode):
        """Replace both radios. Once the device's radio unit is enabled, the new interface starts it."""
        if mode == self.mode:
            return
        variables, module_options = RADIO_SETTINGS[mode]
        self.guest.run(f"""
            modprobe --remove mac80211_hwsim mac80211 cfg80211
            printf '%s\\n' {variables} > /etc/roadword/radio.env
            modprobe mac80211_hwsim radios=2 {module_options}
            ip link set hwsim0 up
            iw phy "$(cat /sys/class/net/wlan1/phy80211/name)" set netns name peer
            ip netns exec peer env {variables} sh /checkout/systemd/radio-setup wlan1
        """)
        self.mode = mode

    def get_status(self, node):
        """Return the status of `node`, or None if it does not respond. The command line is slower."""
        command = f"{COMMAND_PREFIXES[node]} busybox wget -qO- http://127.0.0.1:8474/api/status"
        return json.loads(self.guest.run(command, expected_code=None) or "null")

    def get_frame_count(self, node):
        return poll_until(lambda: self.get_status(node))["counts"].get("frames_heard", 0)

    def wait_for_frames(self, *nodes):
        """Wait until each of `nodes`, by default both, has accepted two more frames."""
        expected_counts = {node: self.get_frame_count(node) + 2 for node in nodes or COMMAND_PREFIXES}
        poll_until(
            lambda: all(self.get_frame_count(node) >= count for node, count in expected_counts.items())
        )

    def get_unit_property(self, unit, name):
        return self.guest.run(f"systemctl show --value --property={name} {unit}")

    def capture_datagrams(self, datagram_count, command="true"):
        """Return what the device transmits after `command`, and the payloads that the peer receives."""
        arguments = f"{datagram_count} sh -ec {shlex.quote(command)}"
        capture = json.loads(self.guest.run(f"/opt/roadword/bin/python -I /opt/test/capture.py {arguments}"))
        assert len(capture["transmitted"]) == datagram_count
        return capture["transmitted"], capture["received"]

    def revoke_device(self, name, node_directory):
        """Revoke `name`, and pass the manifest to the node in `node_directory` only."""
        self.run_on_host(
            f"roadword fleet revoke office {name}; roadword fleet manifest office -o fleet.manifest"
        )
        self.guest.write_file("/root/fleet.manifest", (self.directory / "fleet.manifest").read_bytes())
        self.guest.run(f"roadword fleet apply /root/fleet.manifest {node_directory}")
