"""SIGKILL and malformed input. ROADWORD_FULL=1 runs 200 kills, and a million inputs of each type."""

import json
import os
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from support.vehicle_fixture import encode_rmc

from roadword.harness.bench.daemon.load_generator import NeighbourSimulator, encode_tpv
from roadword.harness.bench.polling import wait_until
from roadword.node.daemon.storage.snapshot_store import read_snapshot
from roadword.node.gossip.frames import Frame, encode_frame
from roadword.node.gossip.reports import Report
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map

FULL = os.environ.get("ROADWORD_FULL") == "1"
KILL_COUNT, INPUT_COUNT = (200, 1_000_000) if FULL else (4, 20_000)
WORKER_COUNT = 8 if FULL else 1  # concurrent nodes, which are mostly idle
BURST_SIZE = 150  # fits the kernel's default buffer


def test_sigkill_loses_at_most_five_seconds(create_vehicle, tmp_path):
    save_map(roads := generate_city(), tmp_path / "city.map")

    def run_worker(seed):
        # Under the age ranker, the newest report is always retained.
        node = create_vehicle(f"n{seed}", map=str(tmp_path / "city.map"), policy="age")
        rng, neighbours, losses_s = random.Random(seed), NeighbourSimulator(roads, 1, seed), []
        for kill in range(KILL_COUNT // WORKER_COUNT):
            if kill % 4 == 0:
                node.launch()
                time.sleep(
                    rng.uniform(0, 1)
                )  # during startup, possibly while it creates or recovers its file
                deliveries = []
            else:
                deliveries = send_reports(
                    node.start(), neighbours, rng.uniform(5.5, 7) if kill % 4 == 1 else rng.uniform(0, 4)
                )
            node.process.kill()
            killed_s = time.monotonic()
            node.process.wait()
            stored = read_snapshot(node.paths.database)  # checks the file's integrity too
            ids = {report.id for report in stored.reports} if stored else set()
            assert len(ids) <= 200
            last_saved_index = max(
                (index for index, (_, sent_ids) in enumerate(deliveries) if sent_ids & ids), default=-1
            )
            losses_s += [
                killed_s - received_s
                for received_s, _ in deliveries[last_saved_index + 1 : last_saved_index + 2]
            ]
        assert node.start().get_status()["reports"] == 200 and not list(node.paths.state.glob("*damaged*"))
        return max(losses_s)

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        max_loss_s = max(pool.map(run_worker, range(WORKER_COUNT)))
    print(f"{KILL_COUNT} kills: lost at most {max_loss_s:.1f} s")
    assert max_loss_s <= 5


def send_reports(node, neighbours, duration_s):
    """Send frames for `duration_s`, and return the receive time and the report ids of each."""
    deliveries, end_s = [], time.monotonic() + duration_s
    while time.monotonic() < end_s:
        now_s = int(time.time())
        reports = [neighbours.generate_report(now_s) for _ in range(10)]
        node.deliver_frame(Frame(now_s, reports[0].id >> 32, 0, False, 0, 0, reports))
        deliveries.append((time.monotonic(), {report.id for report in reports}))
        time.sleep(min(0.1, max(end_s - time.monotonic(), 0)))
    return deliveries


def corrupt_bytes(rng, data):
    offset = rng.randrange(len(data))
    return data[:offset] + rng.randbytes(rng.randrange(4)) + data[offset + rng.choice((1, 2, 9999)) :]


def generate_invalid_frame(rng, node, now_s):
    def draw_integer(bits, *likely):
        return rng.choice((0, 2**bits - 1, rng.getrandbits(bits), *likely, *likely))

    segment_id = int(rng.choice(node.roads.ids))
    report = Report(
        draw_integer(64),
        draw_integer(64, segment_id),
        draw_integer(32, now_s),
        *map(draw_integer, (16, 8, 8)),
    )
    frame = Frame(
        draw_integer(64, now_s),
        draw_integer(32),
        draw_integer(64),
        True,
        draw_integer(64, segment_id),
        draw_integer(64),
        [report],
    )
    match rng.randrange(6):
        case 0:
            return rng.randbytes(rng.randrange(rng.choice((50, 300, 1500))))
        case 1:
            return corrupt_bytes(rng, node.keyring.seal(frame))
        case 2:  # the rest are from a faulty node that has the key
            return node.keyring.seal_bytes(corrupt_bytes(rng, encode_frame(frame)), b"")
        case 3:
            return node.keyring.seal_bytes(rng.choice((b"", b"\x91" * 500)) + rng.randbytes(20), b"")
        case 4:
            extras = [name for name, default in Frame._field_defaults.items() if default == b""]
            frame = frame._replace(sent_s=now_s, **{name: rng.randbytes(rng.randrange(9)) for name in extras})
    return node.keyring.seal(frame)


def generate_invalid_line(rng, valid_line):
    edge_values = (
        None,
        "",
        "x",
        [],
        -1,
        0,
        89.99,
        1e308,
        10**30,
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59Z",
    )
    match rng.randrange(4):
        case 0:
            return rng.randbytes(rng.randrange(200)) + b"\n"
        case 1 if valid_line.startswith(b"{"):
            message = json.loads(valid_line) | {
                rng.choice(("lat", "lon", "time", "speed", "track")): rng.choice(edge_values)
            }
            return json.dumps(message).encode() + b"\n"
        case 1 | 2 if valid_line.startswith(b"$"):  # with a valid checksum
            body, checksum = corrupt_bytes(rng, valid_line[1:-5]), 0
            for byte in body:
                checksum ^= byte
            return b"$%s*%02X\r\n" % (body, checksum)
    return corrupt_bytes(rng, valid_line) + b"\n"


def assert_no_growth(node, send_burst):
    sizes_kb = []
    for sent_count in range(0, INPUT_COUNT, BURST_SIZE):
        send_burst(sent_count + BURST_SIZE)
        if sent_count % (20 * BURST_SIZE) == 0:
            sizes_kb.append(node.read_proc_value("status", "VmRSS"))
    baseline_kb = sizes_kb[len(sizes_kb) // 4]
    print(f"{INPUT_COUNT:,} inputs: {sizes_kb[0]:,} kB, {baseline_kb:,} at a quarter, {sizes_kb[-1]:,} last")
    assert max(sizes_kb) - baseline_kb < 3000
    assert len(node.get("/metrics")) < 8000 and node.get("/api/reports") and node.get("/api/estimates")
    assert node.stop() == 0 and len(node.log.splitlines()) < 30 and "Traceback" not in node.log
    with closing(sqlite3.connect(node.paths.database)) as file:
        assert file.execute("SELECT count(*) FROM reports").fetchone()[0] <= 200


def test_invalid_frames_and_gpsd_lines_cause_no_crash_or_leak(create_vehicle):
    node, rng = create_vehicle(policy="roadword", node={"learn_online": True}).start(), random.Random(1)
    fixes = node.create_fixes(*range(1, 10))

    def send_burst(total):
        now_s = node.get_utc_s()
        for _ in range(BURST_SIZE):
            node.send_datagram(generate_invalid_frame(rng, node, now_s))
        node.send_gps(
            b"".join(
                generate_invalid_line(rng, encode_tpv(now_s, rng.choice(fixes))) for _ in range(BURST_SIZE)
            )
        )
        wait_until(lambda: node.get_counter("datagrams_received", "radio") == total)

    assert_no_growth(node, send_burst)


def test_invalid_nmea_causes_no_crash_or_leak(create_vehicle):
    receiver, port = os.openpty()
    node = create_vehicle(
        policy="roadword", position={"source": "serial", "device": os.ttyname(port)}
    ).start()
    rng, fix = random.Random(2), node.create_fixes(1, 2)[5]
    with os.fdopen(receiver, "wb") as line, os.fdopen(port):
        wait_until(
            lambda: (line.write(encode_rmc(fix)) and line.flush()) or node.get_counter("fixes", "position"),
            period_s=0.2,
        )

        def send_burst(total):
            valid_line = encode_rmc(fix)
            line.write(b"".join(generate_invalid_line(rng, valid_line) for _ in range(BURST_SIZE)))
            line.flush()  # blocks until the daemon reads; bytes left in the buffer would block `close`

        assert_no_growth(node, send_burst)
