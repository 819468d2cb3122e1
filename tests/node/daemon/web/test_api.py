import base64
import json
import ssl
from dataclasses import replace
from datetime import datetime
from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from roadword.harness.bench.polling import wait_until
from roadword.node.roads.mapfile import save_map
from roadword.node.security.keys import write_secret

TOKEN = "a-token-of-good-length"


def request_route(node, junction):
    assert node.request("PUT", "/api/destination", node.get_point(junction, -50))[0] == 200
    return wait_until(lambda: node.get_segment_ids("route"))


def report_congestion(node):
    """Deliver three reports of congestion from 6 to 7, and advance the clock by five minutes."""
    for _ in range(3):
        node.deliver_frame(node.create_frame(6, 7, 150))
    node.drive(node.create_fixes(4, 5)[-1:] * 301)


def test_route_avoids_reported_congestion(create_vehicle):
    node = create_vehicle().start()
    assert node.get("/api/route")["remaining_s"] is None
    node.drive(node.create_fixes(4, 5))
    assert request_route(node, 8) == [node.format_segment_id(n, n + 1) for n in range(4, 8)]
    assert node.get("/api/route")["remaining_s"] == pytest.approx(56, abs=2)
    report_congestion(node)
    wait_until(lambda: node.format_segment_id(6, 10) in node.get_segment_ids("route"))
    most_delayed = node.get("/api/estimates")["features"][0]["properties"]
    assert most_delayed["id"] == node.format_segment_id(6, 7) and most_delayed["slow"]
    samples = [
        sample for family in text_string_to_metric_families(node.get("/metrics")) for sample in family.samples
    ]
    assert [sample.value for sample in samples if sample.labels.get("event") == "frames_heard"] == [3]
    assert node.request("DELETE", "/api/destination")[1]["geometry"] is None
    wait_until(lambda: not node.get_segment_ids("route"))


def test_route_has_an_arrival_interval(create_vehicle):
    node = create_vehicle(policy="roadword").start()
    durations, times = (
        ("earliest_s", "remaining_s", "latest_s"),
        ("earliest_arrival", "arrival", "latest_arrival"),
    )
    assert set(map(node.get("/api/route").__getitem__, durations + times)) == {None}
    node.drive(node.create_fixes(4, 5))
    request_route(node, 8)
    route = node.get("/api/route")
    assert 0 < route["earliest_s"] < route["remaining_s"] < route["latest_s"]
    departures_s = [
        datetime.fromisoformat(route[time]).timestamp() - route[duration]
        for duration, time in zip(durations, times, strict=True)
    ]
    assert departures_s == pytest.approx([departures_s[1]] * 3, abs=1.1)


@pytest.mark.parametrize(("limit", "size"), [("max_height_m", "height_m"), ("max_weight_t", "weight_t")])
def test_route_respects_vehicle_size(create_vehicle, tmp_path, limit, size):
    node = create_vehicle(vehicle={size: 4})
    off_road_point = node.get_point(4, 100)
    node.configure(
        position={"source": "fixed", **off_road_point, "lat": off_road_point["lat"] + 0.0015}
    )  # 170 m from the road
    limits = np.where(np.arange(len(node.roads)) == node.find_segment(6, 7), 3.5, np.inf)
    save_map(replace(node.roads, **{limit: limits}), tmp_path / "ring.map")
    assert node.format_segment_id(6, 10) in request_route(node.start(), 8)


def test_fixed_route_reports_delay_without_detour(create_vehicle):
    node = create_vehicle(vehicle={"line": "line.geojson"})
    line = {"type": "LineString", "coordinates": [[*node.get_point(n).values()] for n in range(3, 10)]}
    node.file.with_name("line.geojson").write_text(json.dumps(line))
    node.start().drive(node.create_fixes(4, 5))
    report_congestion(node)
    route = wait_until(lambda: (route := node.get("/api/route"))["delay_s"] > 30 and route)
    assert (
        node.format_segment_id(6, 7) in node.get_segment_ids("route")
        and route["arrival"] > node.get_status()["clock"]["time"]
    )
    status, body = node.request("PUT", "/api/destination", node.get_point(2))
    assert status == 422 and "fixed line" in body["error"]


def test_invalid_and_cross_site_requests_are_rejected(create_vehicle):
    node = create_vehicle().start()
    destination = node.get_point(8)
    for status, body, headers in [
        (403, destination, {"origin": "https://elsewhere.example"}),
        (403, destination, {"origin": "null"}),
        (403, destination, {"origin": "http://127.0.0.1:1"}),
        (403, destination, {"sec_fetch_site": "same-site"}),
        (403, destination, {"host": "rebound.example", "origin": "http://rebound.example"}),
        (403, destination, {"host": "127.0.0.1.rebound.example"}),
        (403, destination, {"x_forwarded_for": "192.0.2.1"}),
        (413, None, {"content_length": "999999"}),
        (411, None, {"transfer_encoding": "chunked"}),
        (400, b"\xff", {}),
        (400, "[" * 50_000, {}),
        (400, {"lat": 91, "lon": 0}, {}),
        (400, {"lat": "nan", "lon": 0}, {}),
        (422, {"lat": 0, "lon": 0}, {}),
    ]:
        assert node.request("PUT", "/api/destination", body, **headers)[0] == status, (body, headers)
    assert node.request("POST", "/api/destination", destination)[0] == 405
    for status, stops in (
        (400, [destination] * 26),
        (400, [{"lat": 1}]),
        (422, [destination, {"lat": 0, "lon": 0}]),
    ):
        assert node.request("PUT", "/api/stops", {"stops": stops})[0] == status
    assert [node.request("GET", path)[0] for path in ("/api/search", "/api/search?q=a")] == [400, 422]
    for bbox in "", "0,0,0,0", "9,9,1,1":
        assert node.get(f"/api/labels?bbox={bbox}")["features"] == []
    assert node.request("GET", "/api/roads?bbox=1,2,nan,4")[0] == 400
    assert node.request("GET", "/../roadword.toml")[0] == 404
    assert node.get("/api/destination")["geometry"] is None and "Traceback" not in node.log


def test_token_is_required_on_every_path(create_vehicle):
    node = create_vehicle(http={"require_token": True})
    write_secret(node.paths.get_secret_path("http.token"), TOKEN + "\n")
    node.start()
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for path in "/", "/metrics", "/api/position":
        for authorization in "", "Bearer", "Bearer é", f"Bearer {TOKEN}x", "Basic !", "Basic A":
            assert node.request("GET", path, authorization=authorization)[0] == 401
        for authorization in f"Bearer {TOKEN}", f"Basic {basic}":
            assert node.request("GET", path, authorization=authorization, host="bus-12.example")[0] == 200
    assert (
        node.request("DELETE", "/api/destination", authorization=authorization, origin="http://a.example")[0]
        == 403
    )


def test_https(create_vehicle, certificate):
    node = create_vehicle(http={"tls": True})
    write_secret(node.paths.get_secret_path("http.pem"), certificate.read_text())
    context = ssl.create_default_context(cafile=certificate)
    with urlopen(f"https://{node.start().config['http']['listen']}/api/status", context=context) as response:
        assert json.load(response)["running"]
