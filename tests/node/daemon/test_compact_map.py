import numpy as np

from roadword.node.daemon import compact_map
from roadword.node.roads.city import generate_city


def test_compact_map_equals_original_with_bounded_cache(monkeypatch):
    monkeypatch.setattr(compact_map, "MAX_CACHED_IDS", 50)
    original = generate_city()
    compact = compact_map.create_compact_map(original)
    queries = [*original.index_of, *(key + 1 for key in original.index_of), 0, -1, 2**64 - 1, 2**64, None]
    assert [compact.index_of.get(key, -1) for key in queries] == [
        original.index_of.get(key, -1) for key in queries
    ]
    assert [key in compact.index_of for key in queries] == [key in original.index_of for key in queries]
    assert len(compact.index_of) <= 50
    assert all(
        np.array_equal(getattr(compact, name), getattr(original, name))
        for name in original.__dataclass_fields__
    )
    assert np.array_equal(compact.get_shape(7), original.get_shape(7)) and np.array_equal(
        compact.origin, original.origin
    )
