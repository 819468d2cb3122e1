"""The builder's intermediate graph. A link is a straight, directed edge between consecutive nodes."""

from dataclasses import dataclass, fields, replace
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.roads.build.raw_network import RawNetwork
from roadword.node.roads.network import EARTH_RADIUS_M, Floats

type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]

STEPS_PER_DEGREE = 1e7  # OpenStreetMap's precision, about a centimetre


@dataclass(frozen=True)
class Links:
    """Nodes are indexed in order of id. Links are sorted by (tail, head), which is unique."""

    node_ids: Ints
    lon_lat: Floats
    tail: Ints
    head: Ints
    road_type: Ints
    length_m: Floats
    time_s: Floats
    max_height_m: Floats
    max_weight_t: Floats
    road: Ints  # an index into `RawNetwork.all_roads`
    is_backward: Mask  # relative to the road's nodes
    is_minor: Mask

    def select(self, mask: Mask) -> Links:
        """Return the links in `mask`, with the same node indices."""
        return replace(self, **{field.name: getattr(self, field.name)[mask] for field in fields(self)[2:]})

    def count_neighbours(self) -> Ints:
        """Return the number of nodes that each node has a link to or from."""
        node_count = len(self.node_ids)
        pairs = np.sort(np.minimum(self.tail, self.head) * node_count + np.maximum(self.tail, self.head))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        return np.bincount(np.concatenate(np.divmod(pairs, node_count)), minlength=node_count)

    def find_between(self, tails: Ints, heads: Ints) -> Ints:
        """Return the link from each of the node indices `tails` to that in `heads`, or -1."""
        node_count = len(self.node_ids)
        return _find_indices(self.tail * node_count + self.head, tails * node_count + heads)

    def find_nodes(self, ids: ArrayLike) -> Ints:
        """Return the index of each node in `ids`, or -1 if it is absent."""
        return _find_indices(self.node_ids, np.asarray(ids, dtype=np.int64))

    def get_outgoing(self, node: int) -> range:
        """Return the indices of the links whose tail is `node`."""
        return range(*np.searchsorted(self.tail, [node, node + 1]))


def _find_indices(sorted_values: Ints, values: Ints) -> Ints:
    """Return the index of each of `values` in `sorted_values`, or -1 if it is absent."""
    indices = np.searchsorted(sorted_values, values)
    return np.where(np.searchsorted(sorted_values, values, side="right") > indices, indices, -1)


def compute_distance_m(start: Floats, end: Floats) -> Floats:
    """Return the haversine distance in metres between the (lon, lat) rows of `start` and `end`."""
    (lon_a, lat_a), (lon_b, lat_b) = np.radians(start).T, np.radians(end).T
    lat_term, lon_term = np.sin((lat_b - lat_a) / 2) ** 2, np.sin((lon_b - lon_a) / 2) ** 2
    haversine = lat_term + np.cos(lat_a) * np.cos(lat_b) * lon_term
    distance_m: Floats = 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
    return distance_m


def build_links(network: RawNetwork) -> Links:
    """Split the roads of `network` into links, skipping nodes that have no position."""
    node_ids = np.fromiter(network.positions, np.int64)
    by_id = np.argsort(node_ids)
    node_ids = node_ids[by_id]
    lon_lat = np.fromiter(chain.from_iterable(network.positions.values()), np.float64).reshape(-1, 2)
    lon_lat = np.rint(lon_lat[by_id] * STEPS_PER_DEGREE).astype(np.int64) / STEPS_PER_DEGREE

    chains, *columns, _, _, _ = zip(*network.all_roads, strict=True)
    road_type, forward_kph, backward_kph, height_m, weight_t, stated_m, duration_s, wait_s = np.array(
        columns, dtype=np.float64
    )
    node = _find_indices(node_ids, np.fromiter(chain.from_iterable(chains), np.int64))
    road = np.repeat(np.arange(len(chains)), [len(nodes) for nodes in chains])
    network.dropped["roads cut short by missing nodes"] += len(np.unique(road[node < 0]))

    tail, head = node[:-1], node[1:]
    is_valid = (road[:-1] == road[1:]) & (tail >= 0) & (head >= 0) & (tail != head)
    tail, head, road = tail[is_valid], head[is_valid], road[1:][is_valid]
    length_m = compute_distance_m(lon_lat[tail], lon_lat[head]) + 1e-9  # two nodes may coincide
    geometric_m = np.bincount(road, length_m)[road]
    length_m *= np.where(stated_m[road] > 0, stated_m[road] / geometric_m, 1)
    road_shares = np.tile(length_m / np.bincount(road, length_m)[road], 2)

    kph = np.concatenate([forward_kph[road], backward_kph[road]])
    tail, head = np.concatenate([tail, head]), np.concatenate([head, tail])
    road, length_m = np.tile(road, 2), np.tile(length_m, 2)

    # Of duplicate links, retain the fastest main road.
    pair = tail * len(node_ids) + head
    order = np.lexsort((road_type[road], -kph, road >= len(network.roads), pair))
    order = order[kph[order] > 0]
    unique = order[np.diff(pair[order], prepend=-1) > 0]
    is_backward, road, shares = unique >= len(road) // 2, road[unique], road_shares[unique]
    moving_s = np.where(duration_s[road] > 0, duration_s[road] * shares, length_m[unique] * 3.6 / kph[unique])
    return Links(
        node_ids=node_ids,
        lon_lat=lon_lat,
        tail=tail[unique],
        head=head[unique],
        road_type=road_type[road].astype(np.int64),
        length_m=length_m[unique],
        time_s=moving_s + wait_s[road] * shares,
        max_height_m=height_m[road],
        max_weight_t=weight_t[road],
        road=road,
        is_backward=is_backward,
        is_minor=road >= len(network.roads),
    )
