"""A node's MQTT traffic, against a real Mosquitto with the shipped configuration."""

import json
import time
from contextlib import closing

import pytest
from click.testing import CliRunner
from support.mosquitto import Mosquitto
from support.vehicle_fixture import read_stored_outbox

from roadword.harness.bench.daemon.daemon_fixture import find_free_port
from roadword.harness.bench.daemon.load_generator import encode_tpv
from roadword.harness.bench.polling import wait_until
from roadword.node.cli.device.status import reload
from roadword.node.cli.fleet.mqtt import mqtt
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.destination import Point
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.outbox import Outbox
from roadword.node.gossip.reports import Kind, Report
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.security.keys import format_keys, write_secret

KEYRING = Keyring([generate_key()])


@pytest.fixture
def broker(tmp_path, certificate, start_program):
    return Mosquitto(tmp_path, certificate, start_program)


@pytest.fixture
def create_mqtt_vehicle(create_vehicle, broker):
    def create(name, password="pass word", **settings):
        table = {"host": "127.0.0.1", "port": broker.port, "name": name, "username": "fleet"}
        node = create_vehicle(name, mqtt=table | {"ca_file": str(broker.certificate)} | settings)
        node.keyring = KEYRING
        write_secret(node.paths.get_secret_path("fleet.key"), format_keys(KEYRING.keys))
        write_secret(node.paths.get_secret_path("mqtt.password"), password + "\n")
        return node

    return create


@pytest.fixture
def observer(broker):
    received = []
    client = broker.connect_client(received)
    yield client, received
    client.disconnect()
    client.loop_stop()


def is_connected(node):
    return node.get_status()["mqtt"]["connected"]


def test_outbox_survives_broker_and_node_kill(broker, create_mqtt_vehicle):
    node, subscriber = (
        create_mqtt_vehicle("a", publish_reports=True).start(),
        create_mqtt_vehicle("b").start(),
    )
    wait_until(lambda: is_connected(node) and is_connected(subscriber))
    broker.process.kill()
    wait_until(lambda: not is_connected(node) and "mqtt" in subscriber.get_status()["warnings"])
    fixes = node.create_fixes(*range(1, 10))
    node.send_gps(b"".join(encode_tpv(time.time() - 300 + second, fixes[0]) for second in range(2)))
    wait_until(
        lambda: node.get_status()["clock"]["source"] == "gps"
    )  # five minutes early, so that no report is in the subscriber's future
    node.drive(fixes)
    report_count = wait_until(lambda: node.get_status()["mqtt"]["outbox"])
    wait_until(lambda: len(read_stored_outbox(node.paths.state)) == report_count)
    node.process.kill()
    node.process.wait()

    broker.start()
    wait_until(lambda: is_connected(subscriber))
    node.start()
    wait_until(
        lambda: subscriber.get_status()["reports"] == report_count and not node.get_status()["mqtt"]["outbox"]
    )
    assert (
        subscriber.get_status()["radio"]["neighbours"] == 0
        and "mqtt" not in subscriber.get_status()["warnings"]
    )
    assert node.get_counter("messages_taken", "mqtt") == 0 and subscriber.log.count("WARNING mqtt") == 1
    assert (node.stop(), subscriber.stop()) == (0, 0) and "Traceback" not in node.log + subscriber.log


@pytest.mark.parametrize("ending", ["stop", "reload", "drive on"])
def test_report_near_parking_position_is_not_stored(create_vehicle, ending):
    unreachable_broker = {"host": "127.0.0.1", "port": find_free_port(), "tls": False, "name": "a"}
    node = create_vehicle(policy="roadword", mqtt=unreachable_broker | {"publish_reports": True}).start()
    search_fixes = node.create_fixes(7, 8, speed_mps=0.5)[:300]
    node.drive(node.create_fixes(*range(1, 8)) + search_fixes)
    queued_count = node.get_status()["mqtt"]["outbox"]
    if ending == "reload":
        node.configure(policy="age")
        assert CliRunner().invoke(reload, [str(node.file)]).exit_code == 0
        node.drive(search_fixes[-1:])
    elif ending == "drive on":
        node.drive(node.create_fixes(7, 8)[15:] + node.create_fixes(8, 9, 20))
    assert node.stop() == 0
    stored = read_stored_outbox(node.paths.state)
    has_stuck_report = any(report.kind == Kind.STUCK for report in stored)
    assert stored and has_stuck_report == (len(stored) >= queued_count) == (ending == "drive on")


def test_report_of_unknown_kind_crosses_broker_and_survives_restart(create_mqtt_vehicle):
    publisher, subscriber = create_mqtt_vehicle("a", publish_reports=True), create_mqtt_vehicle("b").start()
    wait_until(lambda: is_connected(subscriber))
    publisher.paths.state.mkdir()
    with closing(Outbox(publisher.paths.state / "outbox.sqlite", 10)) as outbox:
        outbox.add_reports(
            [Report(1, int(publisher.format_segment_id(2, 3), 16), int(time.time()), 0, 200, 7)]
        )
    publisher.start()
    wait_until(lambda: subscriber.get_status()["reports"])
    subscriber.stop()
    [feature] = subscriber.start().get("/api/reports")["features"]
    assert (
        feature["properties"].items() >= {"kind": "unknown", "kind_id": 200, "value": 0, "extra": 7}.items()
    )


def test_defaults_publish_nothing_and_ignore_destinations(create_mqtt_vehicle, observer):
    (client, received), node = observer, create_mqtt_vehicle("a").start()
    wait_until(lambda: is_connected(node))
    node.drive(node.create_fixes(*range(1, 10)))
    assert node.get_counter("reports_made")
    coordinates = "{lat},{lon}".format(**node.get_point(8))
    assert (
        CliRunner().invoke(mqtt, ["go", "a", str(node.file), "--to", coordinates, "--timeout", "0"]).exit_code
        == 0
    )
    valid_frame, future_report = (
        node.create_frame(2, 3, 90),
        node.create_frame(2, 3, 90).reports[0]._replace(time_s=2**32 - 1),
    )
    for payload in (
        b"",
        KEYRING.seal(valid_frame),  # a radio frame
        messages.seal_reports(KEYRING, "roadword/reports", [future_report, *valid_frame.reports], 0),
    ):
        client.publish("roadword/reports", payload, 1)
    wait_until(lambda: node.format_segment_id(2, 3) in node.get_segment_ids("reports"))
    for name in "frame_wrong_size", "frame_bad_seal", "report_from_future":
        assert node.get_counter(name) == 1
    assert node.get("/api/destination")["geometry"] is None
    time.sleep(2.5)
    assert [topic for topic, _ in received] == ["roadword/destination/a"] * 2 + ["roadword/reports"] * 3


def test_payloads_are_sealed_and_commands_cannot_be_replayed_or_redirected(create_mqtt_vehicle, observer):
    client, received = observer
    node = create_mqtt_vehicle(
        "a", publish_reports=True, publish_status=True, remote_destinations=True
    ).start()
    wait_until(lambda: is_connected(node))
    coordinates = "{lat},{lon}".format(**node.get_point(8))
    assert CliRunner().invoke(mqtt, ["go", "a", str(node.file), "--to", coordinates]).exit_code == 0
    wait_until(lambda: node.get("/api/destination")["geometry"])
    node.request("DELETE", "/api/destination")
    topic, now_ms = "roadword/destination/a", time.time_ns() // 10**6
    for payload in (
        wait_until(lambda: dict(received).get(topic)),
        messages.seal_json(
            KEYRING, "roadword/destination/b", messages.DestinationCommand(now_ms, Point(**node.get_point(8)))
        ),
        messages.seal_json(
            KEYRING, topic, messages.DestinationCommand(now_ms + 10**7, Point(**node.get_point(8)))
        ),
        json.dumps({"sent_ms": now_ms, "destination": node.get_point(8)}),
    ):
        client.publish(topic, payload, 1)
    wait_until(lambda: node.get_counter("destinations_refused", "mqtt") == 4)
    assert node.get("/api/destination")["geometry"] is None

    node.drive(node.create_fixes(*range(1, 10)))
    frame = KEYRING.open(wait_until(lambda: dict(received).get("roadword/reports")), b"roadword/reports")
    assert frame.reports and (frame.segment_id, frame.speed_mps) == (0, 0)
    assert not any(
        b"running" in payload or b"sent_ms" in payload for name, payload in received if "status" in name
    )
    line = json.loads(CliRunner().invoke(mqtt, ["watch", str(node.file), "--count", "1"]).stdout)
    assert line["type"] == "report" or (line["name"], line["status"]["running"]) == ("a", True)


def test_disabling_take_reports_deletes_persistent_subscription(broker, create_mqtt_vehicle):
    node = create_mqtt_vehicle("a")
    for take_reports in True, False:
        node.config["mqtt"]["take_reports"] = take_reports
        node.configure()
        node.start()
        wait_until(lambda: is_connected(node))
        time.sleep(0.3)  # obsolete sessions are deleted after the main session connects
        node.stop()
    received = []
    client = broker.connect_client(received, "roadword/last", session="roadword:a@reports")
    for topic in "roadword/reports", "roadword/last":
        client.publish(topic, b"x", 1)
    wait_until(lambda: ("roadword/last", b"x") in received)
    client.disconnect()
    client.loop_stop()
    assert len(received) == 1


def test_warning_names_wrong_password_or_certificate(create_mqtt_vehicle):
    node, subscriber = create_mqtt_vehicle("a", password="guess").start(), create_mqtt_vehicle("b")
    del subscriber.config["mqtt"]["ca_file"]
    subscriber.configure()
    subscriber.start()
    assert "authori" in wait_until(lambda: node.get_status()["warnings"].get("mqtt"))
    assert "CERTIFICATE_VERIFY_FAILED" in wait_until(lambda: subscriber.get_status()["warnings"].get("mqtt"))
    assert isinstance(
        CliRunner().invoke(mqtt, ["go", "a", str(node.file), "--nowhere"]).exception, RoadwordError
    )
    assert "guess" not in node.log
