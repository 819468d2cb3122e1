from hypothesis import given
from hypothesis import strategies as st

from roadword.node.security.key_tree import MAX_DEVICES, compute_cover, get_path

INDEXES = st.integers(0, 40) | st.integers(0, MAX_DEVICES - 1)


@given(st.sets(INDEXES, max_size=30), st.sets(INDEXES, max_size=30))
def test_the_cover_has_one_key_of_each_remaining_device_and_none_of_a_revoked_one(revoked, others):
    cover = set(compute_cover(revoked))
    for index in revoked | others:
        assert len(cover.intersection(get_path(index))) == (index not in revoked)
