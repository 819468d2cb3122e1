"""AURA k-NN: a correlation matrix memory, its stripes and result merging. Independent of traffic."""

from roadword.node.common.errors import require_extra

with require_extra("roadside"):
    from roadword.node.aura.binning import Binning
    from roadword.node.aura.cluster_memory import ClusterMemory
    from roadword.node.aura.index.stripe import Stripe
    from roadword.node.aura.kernels.query import NO_MATCH
    from roadword.node.aura.kernels.simd_shuffle import VECTOR_PATH
    from roadword.node.aura.memory import Memory
    from roadword.node.aura.merging import Matches, Subtotals, merge_subtotals, merge_top_k

__all__ = [
    "NO_MATCH",
    "VECTOR_PATH",
    "Binning",
    "ClusterMemory",
    "Matches",
    "Memory",
    "Stripe",
    "Subtotals",
    "merge_subtotals",
    "merge_top_k",
]
