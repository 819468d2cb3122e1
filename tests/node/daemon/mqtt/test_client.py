"""Acknowledgement, backlogs, replies, client ids and certificates, against a real Mosquitto."""

import asyncio
import getpass
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import paho.mqtt.client as paho
import pytest
from click.testing import CliRunner

from roadword.harness.bench.daemon.daemon_fixture import find_free_port
from roadword.harness.bench.polling import wait_until
from roadword.node.cli.device.systemd_units import get_systemd_directory
from roadword.node.cli.fleet.mqtt import mqtt
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.destination import Point
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.client import MqttClient
from roadword.node.daemon.mqtt.endpoint import Endpoint
from roadword.node.daemon.mqtt.outbox import Outbox
from roadword.node.gossip.reports import Report
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.security.keys import format_keys, write_secret

KEYRING = Keyring([generate_key()])
MQTT_DOCUMENTATION = (Path(__file__).parents[4] / "docs/mqtt.md").read_text()
REPORTS_TOPIC, DESTINATION_TOPIC = "roadword/reports", "roadword/destination/a"
BACKLOG_COUNT = 10_000
PROXY_CHUNK_BYTES = 4096  # limits bandwidth, since latency alone does not limit a backlog's delivery rate
HARNESS_SCRIPT = """
import sys
from roadword.harness.fleets.broker_url import BrokerAddress
from roadword.harness.fleets.mqtt import MqttBusServer
MqttBusServer(BrokerAddress(sys.argv[1], int(sys.argv[2]), tls=True), bytes(32)).close()
"""
MANUAL_PAGE_COMMANDS = """
openssl req -new -x509 -days 9 -extensions v3_ca -keyout ca.key -out ca.crt -nodes -subj /CN=ca
openssl genrsa -out broker.key 2048
openssl req -out broker.csr -key broker.key -new -subj /CN=localhost
openssl x509 -req -in broker.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out broker.crt -days 9
"""


@pytest.fixture
def start_broker(tmp_path, start_program):
    def start(settings):
        port, file = find_free_port(), tmp_path / "mosquitto.conf"
        file.write_text(f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\n{settings}\n")
        start_program("mosquitto", "-c", file, port=port, stderr=subprocess.DEVNULL)
        return port

    return start


@pytest.fixture
def port(tmp_path, start_program, start_broker):
    """A broker with the shipped limits and the documented ACL."""
    (tmp_path / "acl").write_text(re.search(r"```\n(pattern .*?)```", MQTT_DOCUMENTATION, re.DOTALL)[1])
    (tmp_path / "passwords").write_text("a:secret\noffice:secret\n")
    start_program("mosquitto_passwd", "-U", tmp_path / "passwords").wait()
    limits = re.findall(r"^max_.*\n", (get_systemd_directory() / "mosquitto.conf").read_text(), re.MULTILINE)
    return start_broker(
        f"set_tcp_nodelay true\n{''.join(limits)}password_file {tmp_path}/passwords\nacl_file {tmp_path}/acl"
    )


@pytest.fixture
def create_node(create_vehicle):
    def create(port, name, **settings):
        table = {"host": "127.0.0.1", "port": port, "tls": False, "name": name, "username": name}
        node = create_vehicle(name, mqtt=table | {"remote_destinations": True} | settings)
        node.keyring = KEYRING
        write_secret(node.paths.get_secret_path("fleet.key"), format_keys(KEYRING.keys))
        write_secret(node.paths.get_secret_path("mqtt.password"), "secret")
        return node

    return create


@contextmanager
def run_latency_proxy(broker_port, delay_s):
    """Yields a loopback port that forwards to the broker, and delays each chunk from it by `delay_s`."""
    sockets = [listener := socket.create_server(("127.0.0.1", 0))]

    def forward_bytes(source, target, delay_s):
        with suppress(OSError):
            while source.recv(1, socket.MSG_PEEK):
                time.sleep(delay_s)
                target.sendall(source.recv(PROXY_CHUNK_BYTES))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept_connections():
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", broker_port))
                sockets.extend(pair)
                for arguments in (*pair, 0), (*pair[::-1], delay_s):
                    arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=forward_bytes, args=arguments, daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        for stream in sockets:
            with stream, suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def slow_port(port):
    """A port with a round trip of 100 ms, which carries about 400 messages a second on each connection."""
    with run_latency_proxy(port, 0.1) as proxy_port:
        yield proxy_port


@contextmanager
def open_client(port, username="office", client_id="", topics=(REPORTS_TOPIC,)):
    """Yields the client and the payloads that it receives."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id)
    payloads, subscribed = [], []
    client.username_pw_set(username, "secret")
    client.on_message = lambda client, data, message: payloads.append(message.payload)
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe([(topic, 1) for topic in topics])
    client.loop_start()
    try:
        wait_until(lambda: subscribed)
        yield client, payloads
    finally:
        client.disconnect()
        client.loop_stop()


def publish_all(port, topic, payloads):
    with open_client(port, topics=["roadword/unused"]) as (client, _):
        for index, payload in enumerate(payloads):
            message = client.publish(topic, payload, 1)
            if index % 20 == 19:
                message.wait_for_publish(30)
        message.wait_for_publish(30)


def seal_report(node, start, end, age_s):
    time_s = int(time.time()) - age_s
    report = Report(time.monotonic_ns(), int(node.format_segment_id(start, end), 16), time_s, 900)
    return messages.seal_reports(KEYRING, REPORTS_TOPIC, [report], time_s)


def send_destination(backend, point, timeout_s=30):
    arguments = ["--to", "{lat},{lon}".format(**point), "--timeout", str(timeout_s)]
    return CliRunner().invoke(mqtt, ["go", "a", str(backend.file), *arguments])


def wait_until_connected(node):
    wait_until(lambda: node.get_status()["mqtt"]["connected"])


@asynccontextmanager
async def run_session(tmp_path, port, handler, commit):
    config, health = MqttConfig("127.0.0.1", "a", port, tls=False), Health()
    broker = MqttClient(config, Paths(tmp_path / "roadword.toml", tmp_path, tmp_path), health)
    broker.subscribe("feed", handler, commit)
    task = asyncio.create_task(broker.run())
    try:
        async with asyncio.timeout(60):
            await broker.connected.wait()
            yield health
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize("error", [RoadwordError("locked"), OSError("disk full")])
def test_failed_commit_causes_redelivery_and_full_inbox_drops_nothing(tmp_path, start_broker, error):
    port = start_broker("allow_anonymous true\nmax_inflight_messages 0\nmax_queued_messages 0")
    expected, pending, stored, errors = [b"%d" % index for index in range(2500)], [], [], [error]

    async def check_delivery():
        published, complete = asyncio.Event(), asyncio.Event()

        async def commit():
            await published.wait()
            batch, pending[:] = pending[:], []
            if errors:
                raise errors.pop()
            stored.extend(batch)
            if len(stored) >= len(expected):
                complete.set()

        async with run_session(tmp_path, port, lambda _, payload: pending.append(payload), commit) as health:
            await asyncio.to_thread(publish_all, port, "feed", expected)
            published.set()
            await complete.wait()
            assert not health.warnings

    asyncio.run(check_delivery())
    assert stored == expected


def test_stop_during_commit_leaves_message_unacknowledged(tmp_path, start_broker):
    port = start_broker("allow_anonymous true")

    async def receive_message(publish):
        received = asyncio.Queue()
        async with run_session(
            tmp_path, port, lambda _, payload: received.put_nowait(payload), received.join
        ):
            if publish:
                await asyncio.to_thread(publish_all, port, "feed", [b"reading"])
            return await received.get()

    assert [asyncio.run(receive_message(publish)) for publish in (True, False)] == [b"reading"] * 2


@pytest.mark.parametrize("client_id", ["roadword:a@reports", "roadword/a"])
def test_backlog_delays_neither_destination_nor_new_report(port, slow_port, create_node, client_id):
    node, backend = create_node(slow_port, "a"), create_node(port, "office")
    with open_client(port, "a", client_id):
        pass
    publish_all(port, REPORTS_TOPIC, [seal_report(node, 1, 2, 3600)] * BACKLOG_COUNT)
    assert "No reply" in send_destination(backend, node.get_point(8), 0).output
    wait_until_connected(node.start())
    publish_all(port, REPORTS_TOPIC, [seal_report(node, 4, 5, 0)])
    wait_until(
        lambda: (
            node.get("/api/destination")["geometry"]
            and node.format_segment_id(4, 5) in node.get_segment_ids("reports")
        )
    )
    wait_until(lambda: node.format_segment_id(1, 2) in node.get_segment_ids("reports"))
    assert node.get_counter("messages_taken", "mqtt") < BACKLOG_COUNT / 2
    assert node.stop() == 0 and "Traceback" not in node.log


def test_backlog_on_open_connection_does_not_delay_new_reports(port, slow_port, create_node):
    node = create_node(slow_port, "a").start()
    wait_until_connected(node)
    time.sleep(1.5)  # until the clean session has closed
    node.process.send_signal(signal.SIGSTOP)  # so that the whole backlog precedes the reconnect
    publish_all(port, REPORTS_TOPIC, [seal_report(node, 1, 2, 3600)] * BACKLOG_COUNT)
    node.process.send_signal(signal.SIGCONT)

    def publish_and_check():
        publish_all(port, REPORTS_TOPIC, [seal_report(node, 4, 5, 0)])
        return node.format_segment_id(4, 5) in node.get_segment_ids("reports")

    wait_until(publish_and_check, period_s=0.2)
    assert node.get_counter("messages_taken", "mqtt") < BACKLOG_COUNT / 2


def test_legacy_session_is_drained_and_deleted(port, create_node):
    node = create_node(port, "a")
    with open_client(port, "a", "roadword/a", [REPORTS_TOPIC, DESTINATION_TOPIC]):
        pass
    command = {"sent_ms": time.time_ns() // 10**6, "destination": Point(**node.get_point(8)), "format": 1}
    publish_all(port, DESTINATION_TOPIC, [messages.seal_json(KEYRING, DESTINATION_TOPIC, command)])
    node.start()
    wait_until(lambda: "drained 1 messages" in node.log)
    assert node.get("/api/destination")["geometry"]
    node.stop()
    publish_all(port, REPORTS_TOPIC, [b"report"])
    with open_client(port, "a", "roadword/a") as (_, payloads):
        assert not payloads


def test_sender_learns_result_and_restart_allows_no_replay(port, create_node):
    node, backend = create_node(port, "a").start(), create_node(port, "office")
    wait_until_connected(node)
    rejected = send_destination(backend, {"lat": 10, "lon": 10})
    assert "a refused the destination: the map has no road" in str(rejected.exception)
    with open_client(port, topics=[DESTINATION_TOPIC]) as (_, payloads):
        assert send_destination(backend, node.get_point(8)).output == "a accepted the destination.\n"
        wait_until(lambda: payloads)
    node.stop()
    publish_all(port, DESTINATION_TOPIC, payloads[:1])
    node.start()
    wait_until(lambda: node.get_counter("destinations_refused", "mqtt"))
    assert not node.get_counter("destinations_taken", "mqtt")


def test_outbox_publishes_newest_reports_first(port, create_node):
    node, now_s = create_node(port, "a", publish_reports=True), int(time.time())
    node.paths.state.mkdir(exist_ok=True)
    with closing(Outbox(node.paths.state / "outbox.sqlite", 10_000)) as outbox:
        outbox.add_reports(Report(index, 1, now_s - 3600, 300) for index in range(300))
        outbox.add_reports([fresh := Report(300, 1, now_s, 300)])
    with open_client(port) as (_, payloads):
        node.start()
        wait_until(lambda: node.get_counter("reports_published", "mqtt") == 301)
    assert fresh in KEYRING.open(payloads[0], REPORTS_TOPIC.encode()).reports


def test_client_ids_pass_an_authentication_plugin(tmp_path, start_broker, create_node):
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)
    if not plugin:
        pytest.skip("mosquitto_dynamic_security.so is not installed")
    rights = "publishClientSend", "publishClientReceive", "subscribe", "unsubscribe"
    (tmp_path / "plugin.json").write_text(json.dumps({"defaultACLAccess": dict.fromkeys(rights, True)}))
    port = start_broker(
        f"allow_anonymous true\nplugin {plugin}\nplugin_opt_config_file {tmp_path}/plugin.json"
    )
    node = create_node(port, "a", prefix="city/fleet")
    del node.config["mqtt"]["username"]
    node.configure()
    wait_until_connected(node.start())
    assert "accepted" in send_destination(node, node.get_point(8)).output


@pytest.mark.parametrize("source", ["manual page", "documentation"])
def test_certificates_work_and_chain_and_host_name_are_verified(tmp_path, start_broker, certificate, source):
    documented_commands = re.search(r"```sh\nHOST=\S+(.*?)```", MQTT_DOCUMENTATION, re.DOTALL)[1]
    script = MANUAL_PAGE_COMMANDS if source == "manual page" else f"HOST=localhost{documented_commands}"
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    port = start_broker(
        f"allow_anonymous true\ncertfile {tmp_path}/broker.crt\nkeyfile {tmp_path}/broker.key"
    )

    def connect_node(host, ca_file):
        config = MqttConfig(host, "a", port, ca_file=str(ca_file))
        asyncio.run(
            Endpoint(config, Paths(tmp_path / "roadword.toml", tmp_path, tmp_path)).delete_session("a")
        )

    def connect_harness(host, ca_file):
        """Use a subprocess, since the harness creates its TLS context once."""
        environment = os.environ | {"SSL_CERT_FILE": str(ca_file)}
        command = [sys.executable, "-c", HARNESS_SCRIPT, host, str(port)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise RoadwordError(result.stderr)

    for connect in (connect_node, connect_harness) if source == "manual page" else (connect_node,):
        connect("localhost", tmp_path / "ca.crt")
        for host, ca_file in ("127.0.0.1", tmp_path / "ca.crt"), ("localhost", certificate):
            with pytest.raises(RoadwordError, match="CERTIFICATE_VERIFY_FAILED"):
                connect(host, ca_file)
    if source == "documentation":
        strict_context = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        with strict_context.wrap_socket(socket.socket(), server_hostname="localhost") as stream:
            stream.connect(("127.0.0.1", port))
