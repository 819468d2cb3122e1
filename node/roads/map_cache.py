"""Memoization of values derived from a map."""

from collections.abc import Callable
from functools import wraps
from weakref import WeakKeyDictionary

from roadword.node.roads.network import RoadMap


def cache_per_map[Result](compute: Callable[[RoadMap], Result]) -> Callable[[RoadMap], Result]:
    """Memoize `compute` for the lifetime of each map. Its result must not reference the map itself."""
    cache: WeakKeyDictionary[RoadMap, Result] = WeakKeyDictionary()

    @wraps(compute, updated=())
    def get_cached(roads: RoadMap) -> Result:
        if roads not in cache:
            cache[roads] = compute(roads)
        return cache[roads]

    return get_cached
