"""The complete-subtree method of broadcast encryption (Naor, Naor and Lotspiech, 2001).

Devices are the leaves of a binary tree, and each has the keys on its path to the root. Tree nodes are
numbered as in a binary heap: the root is 1, and the children of n are 2n and 2n + 1.
"""

from collections.abc import Iterable

DEPTH = 16
MAX_DEVICES = 1 << DEPTH


def get_path(device_index: int) -> list[int]:
    """Return the tree nodes from the leaf of `device_index` to the root."""
    return [(MAX_DEVICES + device_index) >> level for level in range(DEPTH + 1)]


def compute_cover(revoked_indexes: Iterable[int]) -> list[int]:
    """Return the roots of the largest subtrees that contain none of `revoked_indexes`."""
    exposed = {tree_node for index in revoked_indexes for tree_node in get_path(index)}
    if not exposed:
        return [1]
    return sorted({tree_node ^ 1 for tree_node in exposed - {1}} - exposed)
