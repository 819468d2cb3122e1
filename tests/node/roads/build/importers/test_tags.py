import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.roads.build.importers.tags import parse_road
from roadword.node.roads.network import RoadType


def parse_tags(text):
    return parse_road({"highway": "residential"} | dict(tag.split("=") for tag in text.split(" & ")))


@pytest.mark.parametrize(
    ("maxspeed", "kph"),
    [
        ("70", 70),
        ("30 mph", 48.28),
        ("30mph", 48.28),
        ("60 km/h", 60),
        ("10 knots", 18.52),
        ("70|100", 85),
        ("50;30", 40),
        ("50; signals", 50),
        ("RO:urban", 50),
        ("DE:zone:20", 20),
        ("DE:zone20", 20),
        ("GB:nsl_single", 96.56),
        ("none", 130),
        ("walk", 7),
        *((unusable, 30) for unusable in ("signals", "0", "-5", "5000", "nan", "inf", "")),
    ],
)
def test_maxspeed(maxspeed, kph):
    assert parse_tags(f"maxspeed={maxspeed}").forward_kph == pytest.approx(kph, abs=0.01)


@pytest.mark.parametrize(
    ("tags", "forward", "backward"),
    [
        ("maxspeed=50 & maxspeed:forward=70", 70, 50),
        ("maxspeed:backward=70", 30, 70),
        ("oneway=yes", 30, 0),
        ("oneway=1", 30, 0),
        ("oneway=-1", 0, 30),
        ("oneway=alternating", 30, 30),
        ("oneway:bicycle=yes", 30, 30),
        ("oneway:motor_vehicle=yes", 30, 0),
        ("junction=roundabout", 30, 0),
        ("highway=motorway", 100, 0),
        ("highway=motorway & oneway=no", 100, 100),
        ("motor_vehicle:forward=no", 0, 30),
        ("access=destination", 30, 30),
        ("access=no & motorcar=yes", 30, 30),
        ("vehicle=delivery;destination", 30, 30),
    ],
)
def test_speed_per_direction(tags, forward, backward):
    assert (parse_tags(tags).forward_kph, parse_tags(tags).backward_kph) == (forward, backward)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        *((f"highway={kind}", "minor ways") for kind in ("footway", "service", "busway", "construction")),
        ("area=yes", "minor ways"),
        ("access=private", "closed to cars"),
        ("access=yes & motor_vehicle=no", "closed to cars"),
        ("vehicle=agricultural;forestry", "closed to cars"),
        ("oneway=reversible", "time of day"),
    ],
)
def test_undrivable_way_returns_reason(tags, reason):
    assert reason in parse_tags(tags)


@pytest.mark.parametrize(
    ("tags", "height_m", "weight_t"),
    [
        ("maxheight=3.5 & maxweight=7.5", 3.5, 7.5),
        ("maxheight=3,5 m & maxweight=3500 kg", 3.5, 3.5),
        ("maxheight=12'6\" & maxweight=10 st", 3.81, 9.07),
        ("maxheight=12' & maxweight=10,000 lbs", 3.66, 4.54),
        ("maxheight=4 & maxheight:physical=3.9", 3.9, math.inf),
        ("maxheight:forward=4 & maxheight:backward=3.5 & maxweight:backward=12", 3.5, 12),
        ("maxweight=12 & maxweightrating=7.5", math.inf, 7.5),
        ("maxheight=default & maxweight=0", math.inf, math.inf),
    ],
)
def test_height_and_weight_limits(tags, height_m, weight_t):
    assert (parse_tags(tags).max_height_m, parse_tags(tags).max_weight_t) == pytest.approx(
        (height_m, weight_t), abs=0.01
    )


def test_trunk_link_is_a_ramp():
    assert parse_tags("highway=trunk_link").road_type == RoadType.RAMP


@given(st.text("0123456789.,;|:'\" mphft-e") | st.text())
def test_arbitrary_tag_value_gives_valid_road(text):
    road = parse_road({"highway": "primary", "maxspeed": text, "maxheight": text, "maxweight": text})
    assert 1 <= road.forward_kph <= 200
    assert road.max_height_m > 0
    assert road.max_weight_t > 0
