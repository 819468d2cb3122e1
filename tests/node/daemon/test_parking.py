"""The parking application on a running daemon."""

import json

import pytest

from roadword.harness.bench.polling import wait_until
from roadword.node.parking.application import PARKING_KIND

URL = "/api/applications/parking"


def test_observations_go_in_and_spaces_come_out(create_vehicle):
    node = create_vehicle(policy="roadword")
    node.configure(node={"applications": {"parking": {}}})
    assert node.start().get(URL) == {"searching": False, "recommended": None, "spaces": []}
    assert node.request("POST", URL, '{"free": 1}')[0] == 422  # it has no position yet

    fixes = node.create_fixes(1, 2)
    middle = fixes[len(fixes) // 2]
    assert node.request("POST", URL, json.dumps({"free": 2, "lat": middle.lat, "lon": middle.lon}))[0] == 200
    [space] = node.get(URL)["spaces"]
    assert space["free"] == 2
    assert (space["lat"], space["lon"]) == pytest.approx((middle.lat, middle.lon), abs=3e-4)

    node.drive(fixes[: len(fixes) // 2])
    wait_until(lambda: node.request("POST", URL, '{"free": 3}')[0] == 200)
    expected = {"segment_id": node.format_segment_id(1, 2), "free": 3}
    assert node.get(URL)["recommended"].items() >= expected.items()

    frame = node.create_frame(2, 3, 0)
    node.deliver_frame(frame._replace(reports=[frame.reports[0]._replace(kind=PARKING_KIND, travel_ds=4)]))
    wait_until(lambda: 4 in [space["free"] for space in node.get(URL)["spaces"]])
