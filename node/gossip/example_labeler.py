"""Turns received frames into training examples: the sender's features, and the receiver's label."""

from collections.abc import Mapping

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.application import Application
from roadword.node.gossip.events import Event
from roadword.node.gossip.frames import SENDER_FEATURE_BYTES, Frame
from roadword.node.gossip.ranking.features import (
    ROW_DTYPE,
    ROW_STRUCT,
    Candidates,
    ExampleBatch,
    RankingContext,
)
from roadword.node.gossip.ranking.online_ranker import OnlineRanker
from roadword.node.gossip.ranking.sender_features import unpack_sender_features
from roadword.node.gossip.reports import Report


class ExamplesLabelled(Event, frozen=True):
    """The node labelled the reports of a frame."""

    batch: ExampleBatch


class ExampleLabeler:
    """Trains `online_ranker` on the examples, and with `emits_examples` also returns them."""

    def __init__(self, online_ranker: OnlineRanker | None, emits_examples: bool) -> None:
        self._online_ranker = online_ranker
        self._emits_examples = emits_examples

    def label_frame(
        self,
        frame: Frame,
        significances_s: list[float | None],
        applications: Mapping[int, Application],
        sender_context: RankingContext,
    ) -> list[Event]:
        """Label the reports of `frame`. `significances_s` has one entry for each, None if it was rejected."""
        if len(frame.sender_features) != SENDER_FEATURE_BYTES * len(frame.reports):
            return []
        rows, labels = [], []
        histories = unpack_sender_features(frame.sender_features, frame.sent_s)
        for report, significance_s, history in zip(frame.reports, significances_s, histories, strict=True):
            application = applications.get(report.kind)
            subject = application.subject_indexes.get(report.segment_id) if application else None
            if application and subject is not None and significance_s is not None:
                rows.append(ROW_STRUCT.pack(*report, subject, *history))
                labels.append(_compute_label(application, report, subject, significance_s))
        if not rows:
            return []
        candidates = Candidates(np.frombuffer(b"".join(rows), ROW_DTYPE), sender_context)
        if self._online_ranker:
            self._online_ranker.partial_fit(candidates, np.array(labels))
        if not self._emits_examples:
            return []
        return [
            ExamplesLabelled(ExampleBatch(candidates.matrix(list(sender_context.features)), np.array(labels)))
        ]


def _compute_label(application: Application, report: Report, subject: int, significance_s: float) -> float:
    try:
        label = float(application.label_report(report, subject, significance_s))
    except Exception as error:  # the label function may be a user's code
        raise RoadwordError(f"the goal failed: {error!r}") from error
    if not 0 <= label <= 1:
        raise RoadwordError(f"the goal returned the label {label}; it must be between 0 and 1")
    return label
