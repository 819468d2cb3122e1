"""End-to-end tests of `roadword run`."""

import json
import os
import resource
import signal
import socket
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner
from support.vehicle_fixture import encode_rmc

from roadword.harness.bench.daemon.daemon_fixture import ROADWORD_COMMAND
from roadword.harness.bench.polling import wait_until
from roadword.node.cli.device.key import key
from roadword.node.cli.device.status import reload, status
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.storage.snapshot_store import read_snapshot
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import sketch_map
from roadword.node.security.encryption import Keyring
from roadword.node.security.keys import read_keys
from roadword.node.training_data import read_examples


def invoke_command(cli_command, *arguments):
    result = CliRunner().invoke(cli_command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def receive_next_datagram(node):
    node.peer_socket.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            node.peer_socket.recv(2000)
    node.deliver_frame(node.create_frame(2, 3, 90))
    node.peer_socket.settimeout(60)
    return node.peer_socket.recv(2000)


def test_drive_stores_reports_and_logs_no_position(create_vehicle):
    node = create_vehicle().start()
    node.drive(node.create_fixes(*range(1, 10), 20))
    reports = {
        feature["properties"]["id"]: feature["properties"] for feature in node.get("/api/reports")["features"]
    }
    assert reports[node.format_segment_id(4, 5)]["travel_s"] == pytest.approx(20, abs=1)
    assert node.format_segment_id(1, 2) not in reports
    assert "on the map" in invoke_command(status, node.file)
    second = subprocess.run([*ROADWORD_COMMAND, "run", node.file], capture_output=True, text=True)
    assert second.returncode == 1 and "another `roadword run`" in second.stderr
    assert node.stop() == 0
    assert len(read_snapshot(node.paths.database).reports) == len(reports)
    assert CliRunner().invoke(status, [str(node.file)]).exit_code == 3
    assert not any(path.stat().st_mode & 0o077 for path in (node.paths.state, *node.paths.state.iterdir()))
    assert "41.8" not in node.log and "ERROR" not in node.log and "Traceback" not in node.log


def test_recovers_from_gpsd_timeout_and_restart(create_vehicle):
    without_receiver, node = create_vehicle("b").start(), create_vehicle().start()
    node.drive(node.create_fixes(1, 2))
    node.send_gps(b'{"class":"GST","lat":3.1,"lon":2.0}\n{"class":"TPV","mode":1}\n{"class":"TPV","mo')
    wait_until(lambda: node.get_status()["warnings"].get("position") == "no GPS fix")
    assert not node.get_status()["position"]["on_map"]
    wait_until(lambda: "check its cable" in without_receiver.get_status()["warnings"].get("position", ""))
    node.disconnect_gps()
    node.send_gps(b"")
    node.drive(node.create_fixes(2, 3))
    assert node.get_status()["position"]["on_map"]
    wait_until(lambda: not node.get_status()["warnings"])


def test_serial_receiver_reconnects(create_vehicle, tmp_path):
    node = create_vehicle(position={"source": "serial", "device": str(tmp_path / "tty")}).start()
    wait_until(lambda: "No such file" in node.get_status()["warnings"].get("position", ""))
    for fix in node.create_fixes(1, 2)[0], node.create_fixes(5, 6)[0]:
        master, slave = os.openpty()
        (tmp_path / "tty").symlink_to(os.ttyname(slave))

        def is_fix_received(fix=fix, master=master):
            os.write(master, b"\xb5\x62\x00" + encode_rmc(fix))
            point = node.get("/api/position")["geometry"]
            return point and point["coordinates"] == pytest.approx([fix.lon, fix.lat], abs=1e-5)

        wait_until(is_fix_received, period_s=0.3)
        (tmp_path / "tty").unlink()
        os.close(master)
        os.close(slave)


def test_keys_rotate_under_systemd_without_a_restart(create_vehicle, tmp_path):
    node = create_vehicle()
    file, old_keyring = node.paths.get_secret_path("fleet.key"), node.keyring
    (tmp_path / "secrets_fleet.key").write_bytes(file.read_bytes())
    node.start(env={"CREDENTIALS_DIRECTORY": str(tmp_path)})

    def rotate_key(name):
        invoke_command(key, name, node.file)
        invoke_command(reload, node.file)

    rotate_key("add")
    node.keyring = new_keyring = Keyring(read_keys(file)[1:])
    old_keyring.open(receive_next_datagram(node))
    rotate_key("switch")
    assert [entry["opened"] for entry in node.get_status()["keys"]] == [1, 0]
    wait_until(lambda: "received 1, the last 0:0" in invoke_command(status, node.file))
    node.keyring = old_keyring
    new_keyring.open(receive_next_datagram(node))
    rotate_key("retire")
    node.process.send_signal(signal.SIGHUP)  # must not restore the key from its start
    wait_until(lambda: node.log.count("policy paper") == 5)
    node.send_datagram(node.create_frame(2, 3, 90))
    wait_until(lambda: "no key opens" in node.get_status()["warnings"].get("keys", ""))
    node.keyring = new_keyring
    with pytest.raises(InvalidFrameError):
        old_keyring.open(receive_next_datagram(node))
    rotate_key("add")
    assert "keys" not in node.get_status()["warnings"]
    node.send_datagram(old_keyring.seal(node.create_frame(2, 3, 90)))
    wait_until(lambda: "keys" in node.get_status()["warnings"])


def test_map_reload_is_atomic(create_vehicle, tmp_path):
    node = create_vehicle().start()
    node.deliver_frame(node.create_frame(2, 3, 90, map_tag=1))
    node.deliver_frame(node.create_frame(8, 9, 90))
    wait_until(lambda: "map differs" in node.get_status()["warnings"].get("map", ""))
    node.request("PUT", "/api/destination", node.get_point(4, -50))
    (tmp_path / "ring.map").write_bytes(b"ROADWORD MAP cut short")
    with pytest.raises(RoadwordError, match="corrupt"):
        invoke_command(reload, node.file)
    assert node.get_status()["reports"] == 2 and "corrupt" in node.get_status()["warnings"]["reload"]

    junctions = {1: (200, 0), 2: (400, 0), 3: (600, 0), 44: (790, 0)}
    save_map(sketch_map(junctions, one_way=[(1, 2, 3, 44)]), tmp_path / "ring.map")
    node.configure(policy="age", http={"enabled": False})
    after = json.loads(invoke_command(reload, node.file, "--json"))
    assert (after["map"]["segments"], after["policy"]["name"]) == (3, "age")
    assert after["warnings"]["reload"] == "changes to http need a restart"
    assert "map" not in after["warnings"]
    assert node.get_segment_ids("reports") == [node.format_segment_id(2, 3)]
    assert node.get("/api/destination")["geometry"]["coordinates"] == pytest.approx(
        [*node.get_point(4, -50).values()]
    )


def test_reload_applies_edit_to_module_imported_by_ranker(create_vehicle, tmp_path):
    node = create_vehicle(policy="paper:mine.py:Ranker", node={"database_reports": 1})
    code = "from words import MARK\nclass Ranker:\n def score(self, c):\n  open(MARK, 'w'); return c['age_s']"
    node.file.with_name("mine.py").write_text(code)
    node.file.with_name("words.py").write_text(f"MARK = {str(tmp_path / 'old')!r}")
    node.start()
    node.file.with_name("words.py").write_text(f"MARK = {str(tmp_path / 'new')!r}")
    invoke_command(reload, node.file)
    node.deliver_frame(node.create_frame(2, 3, 90))
    node.deliver_frame(node.create_frame(8, 9, 90))
    wait_until((tmp_path / "new").exists)


def test_fixed_node_is_on_map_immediately_after_reload(create_vehicle):
    node = create_vehicle()
    node.configure(position={"source": "fixed", **node.get_point(3, 50)})
    node.start().configure(policy="age")
    assert json.loads(invoke_command(reload, node.file, "--json"))["position"]["on_map"]


def test_watchdog_notifications_stop_when_loop_blocks(create_vehicle, tmp_path):
    node = create_vehicle(policy="paper:stuck.py:Ranker", node={"database_reports": 1})
    code = "import time\nclass Ranker:\n def score(self, c):\n  open({!r}, 'w'); time.sleep(600)\n"
    node.file.with_name("stuck.py").write_text(code.format(str(tmp_path / "stuck")))
    node.file.with_name("log").touch()
    log = node.file.with_name("log").stat()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0roadword-test-{os.getpid()}")
        systemd.settimeout(60)
        node.launch(
            env={
                "NOTIFY_SOCKET": f"@roadword-test-{os.getpid()}",
                "WATCHDOG_USEC": "150000",
                "JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}",
            }
        )
        wait_until(lambda: systemd.recv(999) == b"READY=1")
        assert node.get("/api/status")["running"]
        assert all(systemd.recv(999).startswith(b"WATCHDOG=1") for _ in range(3))
        assert "\n<6>ready\n" in node.log
        for frame in [
            node.create_frame(n, n + 1, 90) for n in range(1, 5)
        ]:  # exceeds the capacity, which forces a ranking
            node.send_datagram(frame)
        wait_until((tmp_path / "stuck").exists)
        systemd.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                systemd.recv(999)


def test_full_disk_causes_warning_and_relaying_continues(create_vehicle):
    node = create_vehicle().start()
    limits = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    node.deliver_frame(node.create_frame(4, 5, 90))
    node.drive(node.create_fixes(1, 2))
    wait_until(lambda: "relaying from memory" in node.get_status()["warnings"].get("database", ""))
    assert node.keyring.open(receive_next_datagram(node)).reports
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, limits)
    node.drive(node.create_fixes(1, 2)[-1:] * 5)
    wait_until(lambda: "database" not in node.get_status()["warnings"])
    assert len(read_snapshot(node.paths.database).reports) == 2


def test_node_with_goal_writes_examples(create_vehicle):
    learning = {"goal": "correction", "range_m": 0.001}
    learner = create_vehicle("b", node=learning, examples={"file": "examples.csv"})
    node = create_vehicle(node=learning, radio={"peers": [f"127.0.0.1:{learner.config['radio']['port']}"]})
    learner.paths.get_secret_path("fleet.key").write_bytes(
        node.paths.get_secret_path("fleet.key").read_bytes()
    )
    learner.start()
    node.start().deliver_frame(node.create_frame(4, 5, 90))
    wait_until(lambda: learner.get_counter("frames_heard"))
    learner.stop()
    assert len(read_examples([learner.paths.state / "examples.csv"])) >= 1
