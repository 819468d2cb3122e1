"""A sender's history with a report, in five bytes, so that a receiver can build a training example."""

import numpy as np

from roadword.node.gossip.frames import SENDER_FEATURE_BYTES
from roadword.node.gossip.ranking.features import Candidates

_FEATURES = ("news_s", "held_s", "quiet_s", "airings", "wanted")
_LOG_SCALE = 20  # log(1 + value) in steps of 5%, which reaches four days


def pack_sender_features(candidates: Candidates) -> bytes:
    """Return SENDER_FEATURE_BYTES bytes for each of `candidates`."""
    return bytes(np.minimum(np.log1p(candidates.matrix(_FEATURES)) * _LOG_SCALE + 0.5, 255).astype(np.uint8))


def unpack_sender_features(packed: bytes, sent_s: int) -> list[tuple[float, ...]]:
    """Return the five history fields of a database row for each report of a frame sent at `sent_s`."""
    steps = np.frombuffer(packed, np.uint8).reshape(-1, SENDER_FEATURE_BYTES).astype(np.float32)
    return [
        (significance_s, sent_s - stored_for_s, sent_s if is_requested else 0, sent_s - idle_s, count)
        for significance_s, stored_for_s, idle_s, count, is_requested in np.expm1(steps / _LOG_SCALE).tolist()
    ]
