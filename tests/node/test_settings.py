"""Checks every field of NodeSettings and of its nested parameter structs."""

import ast
import math
import random
from functools import reduce
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec import inspect

import roadword.node
from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings, read_toml
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node

START_S = 1_700_000_000
BATCH_COUNT = 24
# A street with side streets every 200 m, and then a motorway.
ROADS = sketch_map(
    {n + 100 * row: (200 * n, 100 * row) for n in range(13) for row in (0, 1)},
    two_way=[range(9), *((n, n + 100) for n in range(9))],
    roads=[Road(range(8, 13), RoadType.MOTORWAY)],
)
# Metres east at each second: free flow, a red light, a mid-block stop, slow traffic, and a motorway queue.
EAST_M = np.interp(
    range(400), [0, 59, 85, 115, 145, 205, 270, 340, 400], [0, 590, 590, 890, 890, 1000, 1650, 1720, 2390]
)


def list_numeric_fields(struct_type, prefix=()):
    """Yield the key path and the type of each number or tuple of numbers."""
    for field in struct_type.fields:
        if isinstance(field.type, inspect.StructType):
            yield from list_numeric_fields(field.type, (*prefix, field.name))
        elif isinstance(field.type, inspect.IntType | inspect.FloatType | inspect.TupleType):
            yield (*prefix, field.name), field.type


FIELDS = dict(list_numeric_fields(inspect.type_info(NodeSettings)))


def get_limit(field_type, direction, is_valid=True):
    """Return the last valid or the first invalid value, downwards (`direction` -1) or upwards (1)."""
    if isinstance(field_type, inspect.TupleType):
        return tuple(get_limit(item_type, direction, is_valid) for item_type in field_type.item_types)
    inclusive, exclusive = (field_type.le, field_type.lt) if direction > 0 else (field_type.ge, field_type.gt)
    if exclusive is not None:
        return math.nextafter(exclusive, -direction * math.inf) if is_valid else exclusive
    return inclusive if is_valid else inclusive + direction


def load_settings(directory, values):
    path = directory / "node.toml"
    path.write_text(
        "".join(f"{'.'.join(key)} = {msgspec.json.encode(value).decode()}\n" for key, value in values.items())
    )
    return convert_settings(read_toml(path), NodeSettings, path.name)


def test_every_field_is_read_by_the_source():
    attributes = {
        node.attr
        for path in Path(roadword.node.__file__).parent.glob("**/*.py")
        if {"gossip", "traffic"} & set(path.parts)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
    }
    assert len(FIELDS) > 140
    assert [key for key in FIELDS if key[-1] not in attributes] == []


@pytest.mark.parametrize("direction", [-1, 1])
def test_every_field_can_be_set_from_toml(tmp_path, direction):
    values = {key: get_limit(field_type, direction) for key, field_type in FIELDS.items()}
    settings = load_settings(tmp_path, values)
    assert {key: reduce(getattr, key, settings) for key in FIELDS} == values


@pytest.mark.parametrize("direction", [-1, 1])
def test_every_field_rejects_out_of_range_values(tmp_path, direction):
    for key, field_type in FIELDS.items():
        with pytest.raises(RoadwordError, match=f"^node.toml: {'.'.join(key)}.*expected"):
            load_settings(tmp_path, {key: get_limit(field_type, direction, is_valid=False)})


def test_removed_parameter_is_an_unknown_key(tmp_path):
    with pytest.raises(RoadwordError, match="prior_slowdown: unknown key"):
        load_settings(tmp_path, {("traffic", "estimator", "prior_slowdown"): 8.0})


def test_every_default_is_in_range():
    assert msgspec.convert(msgspec.to_builtins(NodeSettings()), NodeSettings) == NodeSettings()


def run_nodes(settings, policy):
    """Run a vehicle with a receiver, one with exact positions and a roadside unit, with injected reports."""
    rng, router = random.Random(0), Router(ROADS)
    roles = Role.VEHICLE, Role.VEHICLE, Role.ROADSIDE
    nodes = [Node(router, policy, settings, bytes([index]), 0, role) for index, role in enumerate(roles)]
    route = [find_segment_between(ROADS, block, block + 1) for block in range(12)]
    nodes[0].set_destination(route[-1])
    frames = []
    for second, east_m in enumerate(EAST_M[:-1].tolist()):
        now, speed_mps = Timestamp(1000 * second, 1000 * (START_S + second)), EAST_M.item(second + 1) - east_m
        nodes[0].update_gps_fix(now, GpsFix(*to_lon_lat((east_m + rng.gauss(0, 2), 0))[::-1], speed_mps))
        segment = route[int(east_m // 200)]
        is_entering = not nodes[1].position or nodes[1].position.segment != segment
        nodes[1].update_position(now, RoadPosition(segment, 0 if is_entering else east_m % 200, speed_mps))
        if second % 8 == 0:
            segment_id, travel_ds = ROADS.ids.item(rng.choice(route)), rng.choice([200, 3000, 0xFFFF])
            report = Report(second, segment_id, START_S + second, travel_ds, rng.choice([0, 0, 1, 2, 99]))
            frames.append(Frame(START_S + second, second % 3, second, True, 0, 0, [report], b"\x01"))
        for node in nodes:
            node.receive_frames(now, frames)
        outputs = [node.handle_timer(now) for node in nodes]
        frames = [frame for output in outputs for frame in output.frames]
        assert min(output.next_timer_ms for output in outputs) > now.mono_ms
    for node in nodes:
        assert np.all((node.travel_times_s > 0) & np.isfinite(node.travel_times_s))
        node.end_drive(now)
        Node(router, policy, settings, b"restarted", 0).restore_snapshot(node.create_snapshot(now))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("batch", range(BATCH_COUNT))
def test_extreme_values_do_not_crash_or_hang_a_node(tmp_path, batch):
    """The batches partition a random permutation of all fields' minima, and another of their maxima."""
    keys = random.Random(batch % 2).sample(list(FIELDS), len(FIELDS))[batch // 2 :: BATCH_COUNT // 2]
    values = {key: get_limit(FIELDS[key], 1 if batch % 2 else -1) for key in keys}
    run_nodes(load_settings(tmp_path, values | {("learn_online",): True}), load_policy("roadword"))
