"""`roadword run` as a roadside unit, with real processes and a broker on loopback."""

import json
import os
import queue
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from click.testing import CliRunner
from paho.mqtt.client import CallbackAPIVersion, Client

from roadword.harness.bench import polling
from roadword.harness.bench.daemon.daemon_fixture import HOST, DaemonFixture
from roadword.harness.bench.distributed.cluster_fixture import ClusterFixture
from roadword.node.advisor.history import Event, Reading, Site, store
from roadword.node.cli.device.status import reload
from roadword.node.cli.main import main
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Kind, Report
from roadword.node.replay.recording_player import replay_recording
from roadword.node.roads.mapfile import save_map
from roadword.node.security.keys import format_keys, write_secret

TIMEOUT_S = 300  # the first run compiles the kernels
wait_until = partial(polling.wait_until, timeout_s=TIMEOUT_S, period_s=0.1)


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"


class RoadsideFixture(DaemonFixture):
    @property
    def site_directory(self):
        return self.paths.state / "site"

    def get_site_status(self):
        return self.poll_status()["site"]

    def read_values(self, name):
        site = Site(self.site_directory)
        columns = [column for column, variable in enumerate(site.variables) if variable.name == name]
        return [value for value in site.values()[:, columns].ravel().tolist() if value == value]

    def send_reports(self, *reports):
        before = self.get_counter("frames_heard")
        self.send_datagram(Frame(int(time.time()), time.monotonic_ns() % 2**32, 0, True, 0, 0, list(reports)))
        wait_until(lambda: self.get_counter("frames_heard") > before)

    def receive_broadcast(self, predicate):
        """Return the next broadcast report that satisfies `predicate`."""
        self.peer_socket.settimeout(TIMEOUT_S)
        while True:
            for report in filter(predicate, self.keyring.open(self.peer_socket.recv(2000)).reports):
                return report

    def fetch_http(self, path, body=None):
        url = f"http://{self.config['http']['listen']}{path}"
        with urlopen(Request(url, body and json.dumps(body).encode()), timeout=TIMEOUT_S) as response:
            return json.load(response) if path.startswith("/api") else response.read().decode()


class BackendClient:
    def __init__(self, port):
        self.client, self.latest, self.reports = Client(CallbackAPIVersion.VERSION2), {}, queue.Queue()
        self.client.on_message = self._handle_message
        self.client.connect(HOST, port)
        self.client.subscribe("roadword/#")
        self.client.loop_start()

    def _handle_message(self, client, data, message):
        if message.topic == "roadword/reports":
            self.reports.put(message.payload)
        elif message.topic.split("/")[1] in ("alerts", "recommendations"):
            self.latest[message.topic] = json.loads(message.payload)

    def publish_feed(self, topic, content):
        self.client.publish(f"roadword/feed/{topic}", json.dumps(content), 1).wait_for_publish(TIMEOUT_S)

    def get_problems(self, kind):
        return self.latest.get(f"roadword/{kind}/north", {}).get("problems")


@pytest.fixture
def cluster(tmp_path):
    with ClusterFixture(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def backend(cluster):
    yield (backend := BackendClient(cluster.port))
    backend.client.disconnect()
    backend.client.loop_stop()


@pytest.fixture
def create_rsu(tmp_path, street, cluster):
    save_map(street.roads, tmp_path / "street.map")
    location, key = street.create_location((1400, 0)), bytes(range(32))
    with ExitStack() as stack:

        def create(name="north", **changes):
            mqtt = {"host": HOST, "port": cluster.port, "name": name, "tls": False}
            rsu = RoadsideFixture(tmp_path / name, tmp_path / "street.map", role="roadside", mqtt=mqtt)
            rsu.configure(
                position={"source": "fixed", "lat": location.lat, "lon": location.lon}, policy="paper"
            )
            rsu.configure(site={"advise_every": "1s", "retune": False, "take_feed": True})
            rsu.configure(**changes)
            rsu.keyring.set_keys([key])
            write_secret(rsu.paths.get_secret_path("fleet.key"), format_keys([key]))
            return stack.enter_context(rsu)

        yield create


def wait_until_online(rsu):
    wait_until(
        lambda: (
            (status := rsu.poll_status()) and status["mqtt"]["connected"] and status["site"]["advisor_pid"]
        )
    )


def test_feed_produces_alerts_and_forecasts_and_survives_sigkill(create_rsu, backend, street, cluster):
    north = create_rsu(policy="roadword", record={"enabled": True}, site={"match": True})
    shutil.copy(cluster.directory / "secrets" / "sites.key", north.paths.get_secret_path("sites.key"))
    now_s = int(time.time()) // 300 * 300
    incidents = [288 * day + 37 * day % 90 for day in range(2, 20, 2)]
    site = street.write_history(north.site_directory, now_s - 1800, ["A1", "B2"], incidents)
    for steps_ago in incidents:
        start_s = site.grid.end_s - 300 * steps_ago
        site.record(Event(start_s, start_s + 7200, "crash", "diversion", sensors=("A1",)))
    wait_until_online(north.start())

    link = street.create_location((1000, 0), (1500, 0))
    backend.publish_feed(
        "north/A1", {"lat": link.lat, "lon": link.lon, "end_lat": link.end[0], "end_lon": link.end[1]}
    )
    for time_s in range(now_s - 1500, now_s + 1, 300):
        backend.publish_feed(
            "north", [{"sensor": s, "time": time_s, "Speed": v} for s, v in (("A1", 10), ("B2", 50))]
        )
    backend.publish_feed("north", {"sensor": "B2", "speed": 3})
    assert (
        wait_until(lambda: backend.get_problems("recommendations"))[0]["recommendations"][0]["intervention"]
        == "diversion"
    )
    assert [(p["sensors"], p["cause"]) for p in backend.get_problems("alerts")] == [(["A1"], "crash")]
    forecast = north.receive_broadcast(lambda report: report.kind == Kind.FORECAST)
    assert (
        forecast.segment_id == street.get_segment_id(2, 3) and 100 < forecast.travel_s < 250
    )  # 180 s at 10 km/h
    assert 0 < forecast.horizon_min <= 10
    wait_until(lambda: 'needs a "time"' in north.get_status()["warnings"].get("feed", ""))
    assert (
        north.get_site_status()["unmatched"]
        == [entry["sensor"] for entry in north.fetch_http("/api/ties")["unmatched"]]
        == ["B2"]
    )
    assert "roadword_site_problems 1.0" in north.fetch_http("/metrics")
    assert north.fetch_http("/api/advice")["problems"][0]["cause"] == "crash"
    assert wait_until(lambda: query_matches(north))["answered"] == ["north"]
    assert not any(
        library in Path(f"/proc/{north.process.pid}/maps").read_text() for library in ("numba", "llvm")
    )

    north.send_reports(
        Report(1, street.get_segment_id(4, 5), now_s, 400),
        Report(2, street.get_segment_id(4, 5), now_s - 1, 400),
    )
    wait_until(lambda: north.read_values(f"{street.get_sensor_name(4, 5)}:travel_time_s"))
    advisor = north.get_site_status()["advisor_pid"]
    north.process.kill()
    wait_until(lambda: not is_running(advisor))
    (partial_file := north.site_directory / ".site.json.1.partial").write_text("{")
    backend.publish_feed("north/A1", {"time": now_s + 1, "speed": 12})  # the broker queues it
    wait_until_online(north.start())
    wait_until(lambda: north.read_values("A1:speed")[-7:] == [10] * 6 + [12])
    north.send_reports(Report(3, street.get_segment_id(4, 5), now_s, 600))
    wait_until(
        lambda: (
            north.read_values(f"{street.get_sensor_name(4, 5)}:travel_time_s")[:1] == [pytest.approx(140 / 3)]
        )
    )
    assert (
        not partial_file.exists() and len(Site(north.site_directory).variables) == 3
    )  # and none from its forecasts
    assert north.stop() == 0 and "Traceback" not in north.log
    assert replay_recording(north.paths.state / "recordings" / "00000001.rec")["same_outputs"]


def query_matches(rsu):
    with suppress(OSError):  # until the site has announced itself
        return (result := rsu.fetch_http("/api/match", {"k": 3}))["matches"] and result


def test_reports_are_relayed_and_only_measurements_are_stored(create_rsu, backend, street):
    north, south, now_s = create_rsu().start(), create_rsu("south").start(), int(time.time())
    wait_until_online(north), wait_until_online(south)
    north.send_reports(
        Report(1, street.get_segment_id(1, 2), now_s, 900),
        Report(2, street.get_segment_id(2, 3), now_s, 2000, Kind.STUCK),
        Report(3, street.get_segment_id(3, 4), now_s, 3000, Kind.FORECAST, 5),
        Report(4, street.get_segment_id(4, 5), now_s, 1),  # impossibly fast
    )
    assert south.receive_broadcast(lambda report: report.id == 2).kind == Kind.STUCK
    for rsu in north, south:
        assert wait_until(
            lambda rsu=rsu: rsu.read_values(f"{street.get_sensor_name(1, 2)}:travel_time_s")
        ) == [90]
        assert (
            wait_until(lambda rsu=rsu: rsu.get_site_status()["tied"])
            == len(Site(rsu.site_directory).variables)
            == 1
        )
    frame = north.keyring.open(backend.reports.get(timeout=TIMEOUT_S), b"roadword/reports")
    assert [report.id for report in frame.reports] == [1, 2]
    assert south.get_status()["mqtt"]["outbox"] == south.get_counter("reports_published", "mqtt") == 0


def test_steps_without_a_report_store_the_estimate(create_rsu, street):
    wait_until_online(north := create_rsu(policy="roadword", site={"step": "2s"}).start())
    free_flow_s = street.roads.free_flow_s.item(street.get_segment(1, 2))
    north.send_reports(Report(1, street.get_segment_id(1, 2), int(time.time()), round(10 * free_flow_s)))
    wait_until(lambda: north.get_counter("estimates_stored", "site") >= 2)
    values = north.read_values(f"{street.get_sensor_name(1, 2)}:travel_time_s")
    assert len(values) >= 3 and values == pytest.approx([free_flow_s] * len(values), rel=0.1)


def test_other_kinds_are_relayed_but_not_stored(create_rsu, backend, street):
    north, south, now_s = create_rsu().start(), create_rsu("south").start(), int(time.time())
    wait_until_online(north), wait_until_online(south)
    other = Report(1, street.get_segment_id(2, 3), now_s, 900, kind=200, horizon_min=7)
    north.send_reports(other, Report(2, street.get_segment_id(1, 2), now_s, 900))
    assert south.receive_broadcast(lambda report: report.id == other.id) == other
    name = f"{street.get_sensor_name(1, 2)}:travel_time_s"
    for rsu in north, south:
        assert wait_until(partial(rsu.read_values, name)) == [90]
        assert [variable.name for variable in Site(rsu.site_directory).variables] == [name]


def test_backlog_of_small_messages_is_stored_completely(create_rsu, cluster, request):
    if not cluster.mosquitto:
        pytest.skip("Mosquitto is not installed")
    cluster.broker.kill()
    cluster.broker.wait()
    file = cluster.directory / "mosquitto.conf"
    file.write_text(f"{file.read_text()}max_queued_messages 100000\n")  # as shipped
    cluster.broker = subprocess.Popen(cluster.broker.args, stderr=subprocess.DEVNULL)
    wait_until_online(north := create_rsu().start())
    backend, now_s = request.getfixturevalue("backend"), time.time()
    north.process.send_signal(signal.SIGSTOP)
    for number in range(3000):
        backend.client.publish(
            "roadword/feed/north/A1", json.dumps({"time": now_s + number / 100, "speed": 40}), 1
        )
    backend.publish_feed("north/B2", {"time": now_s, "speed": 1})
    north.process.send_signal(signal.SIGCONT)
    wait_until(lambda: north.read_values("B2:speed"))
    assert wait_until(lambda: north.get_counter("readings_stored", "site") == 3001)


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_acknowledged_readings_survive_a_stop_while_the_site_is_locked(create_rsu, backend, stop_signal):
    north, end_s = create_rsu().start(), int(time.time()) // 300 * 300
    wait_until_online(north)
    for offset_s in range(9):
        backend.publish_feed("north/A1", {"time": end_s - offset_s, "speed": 50})
    wait_until(lambda: north.read_values("A1:speed") == [50] and not north.get_site_status()["waiting"])
    with store.lock_for_writing(north.site_directory):
        for number in range(20):
            backend.publish_feed(f"north/B{number}", {"time": end_s, "speed": number + 1})
        wait_until(lambda: north.get_site_status()["waiting"] == 20)
        north.process.send_signal(stop_signal)
        north.process.wait(TIMEOUT_S)
    wait_until_online(north.start())
    backend.publish_feed("north/A1", {"time": end_s, "speed": 50})  # a duplicate
    backend.publish_feed("north/A1", {"time": end_s - 9, "speed": 10})
    wait_until(lambda: north.read_values("A1:speed") != [50])
    assert Site(north.site_directory).values().tolist() == [[46, *range(1, 21)]]


def test_broker_redelivers_what_the_journal_could_not_store(create_rsu, backend):
    wait_until_online(north := create_rsu().start())
    with closing(sqlite3.connect(north.paths.state / "journal.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        backend.publish_feed("north/A1", {"time": time.time(), "speed": 50})
        wait_until(lambda: "journal.sqlite" in str(north.get_status()["warnings"]))
        north.process.kill()
        north.process.wait(TIMEOUT_S)
    wait_until_online(north.start())
    assert wait_until(lambda: north.read_values("A1:speed")) == [50]


def test_new_sensors_evict_nothing_and_status_shows_an_eviction(create_rsu, backend):
    north, end_s = create_rsu(), int(time.time()) // 300 * 300
    site = Site.create(north.site_directory, limit_mb=0.1)
    site.append([Reading(end_s - 300 * step, "A1:speed", 50) for step in range(1000)])
    wait_until_online(north.start())
    backend.publish_feed("north", {"time": end_s} | {f"S{number}:speed": 9 for number in range(1500)})
    wait_until(lambda: "rejected 1,500 new variables" in north.log)
    assert len(north.read_values("A1:speed")) == 1000 and north.get_site_status()["evicted_steps"] == 0
    CliRunner().invoke(main, ["history", "import", "--into", str(north.site_directory), "--limit-mb", "0.01"])
    wait_until(lambda: "evicted 476 steps" in north.log)
    assert "evicted   476 steps in all" in CliRunner().invoke(main, ["status", str(north.file)]).stdout


def test_disabling_feed_removes_subscription(create_rsu, backend):
    def restart(take_feed):
        assert north.stop() == 0
        north.configure(site={"take_feed": take_feed})
        north.start()
        wait_until(lambda: north.poll_status()["mqtt"]["connected"])

    wait_until_online(north := create_rsu().start())
    north.configure(site={"take_feed": False})
    assert "changes to site need a restart" in CliRunner().invoke(reload, [str(north.file)]).stdout
    restart(take_feed=False)
    assert north.stop() == 0
    backend.publish_feed("north/A1", {"time": time.time(), "speed": 1})  # a subscription would queue it
    restart(take_feed=True)
    backend.publish_feed("north/B2", {"time": time.time(), "speed": 2})
    assert wait_until(lambda: north.read_values("B2:speed")) == [2] and not north.read_values("A1:speed")


def test_beacons_are_sent_before_and_after_reload(create_rsu):
    def wait_for_beacons():
        """Without updates or neighbours, a vehicle would send less than one frame a minute."""
        before = north.get_counter("frames_sent")
        wait_until(lambda: north.get_counter("frames_sent") >= before + 3, timeout_s=90, period_s=0.5)

    north = create_rsu(policy="roadword").start()
    wait_for_beacons()
    north.configure(node={"database_reports": 50})
    assert CliRunner().invoke(reload, [str(north.file)]).exit_code == 0
    wait_for_beacons()
    north.peer_socket.settimeout(TIMEOUT_S)
    assert north.keyring.open(north.peer_socket.recv(2000)).digest


def test_radio_relays_while_the_advisor_and_the_history_are_blocked(create_rsu, street):
    north, name = create_rsu().start(), f"{street.get_sensor_name(1, 2)}:travel_time_s"
    advisor = wait_until(lambda: north.get_site_status()["advisor_pid"])
    os.kill(advisor, signal.SIGSTOP)
    with store.lock_for_writing(north.site_directory), socket.socket() as operator:
        operator.connect((HOST, int(north.config["http"]["listen"].rpartition(":")[2])))
        operator.sendall(b"GET /api/advice HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(
            lambda: (
                north.send_reports(
                    Report(time.monotonic_ns(), street.get_segment_id(1, 2), int(time.time()), 900)
                )
                or north.get_site_status()["waiting"]
            )
        )
        for number in range(20):
            north.send_reports(Report(number, street.get_segment_id(1, 2), int(time.time()), 900))
            north.receive_broadcast(lambda report, number=number: report.id == number)
        assert not north.read_values(name)
    assert wait_until(lambda: north.read_values(name))[0] == 90
    surveys = north.get_counter("surveys", "site")
    os.kill(advisor, signal.SIGKILL)
    wait_until(lambda: north.get_counter("surveys", "site") > surveys + 1)
    assert north.get_site_status()["advisor_pid"] != advisor


def test_tuner_runs_at_low_priority_while_serving(create_rsu, street):
    north = create_rsu(site={"retune": True})
    street.write_history(north.site_directory, int(time.time()) // 300 * 300, ["A1"], [])
    north.start()
    tuner = wait_until(lambda: north.get_site_status()["retune"]["pid"])
    wait_until(lambda: os.getpriority(os.PRIO_PROCESS, tuner) == 19)
    with suppress(PermissionError):  # otherwise it starves on a busy machine
        os.setpriority(os.PRIO_PROCESS, tuner, 0)
    assert north.fetch_http("/api/advice")["status"] == "ok"
    last = wait_until(lambda: north.get_site_status()["retune"]["last"])
    assert (
        list((north.site_directory / "documents").iterdir())
        and "retune" not in north.get_status()["warnings"]
    )
    assert north.stop() == 0
    assert north.start().get_site_status()["retune"] == {"pid": None, "last": last}
