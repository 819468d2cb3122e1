"""A policy: the strategy, estimator and ranker that a node runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import Feature
from roadword.node.gossip.ranking.rankers import Ranker
from roadword.node.gossip.strategies.anti_entropy import AntiEntropyStrategy
from roadword.node.gossip.strategies.strategy import DisseminationStrategy
from roadword.node.settings import NodeSettings
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.traffic.estimation.travel_time_estimator import TravelTimeEstimator
from roadword.node.traffic.features import FEATURES
from roadword.node.traffic.label_functions import LabelFunction, get_label_function
from roadword.node.traffic.reporter import Reporter


class ProtocolSpec(NamedTuple):
    """A strategy and an estimator that belong together, and the name of their default ranker."""

    strategy: type[DisseminationStrategy]
    estimator: type[Estimator] = TravelTimeEstimator
    ranker: str = "roadword"


class ApplicationSpec(NamedTuple):
    """An application, its validated `parameters`, and its own `ranker` if it has one."""

    application_class: type[VehicleApplication]
    parameters: Any
    ranker: Ranker | None = None


@dataclass(frozen=True)
class Policy:
    """Loaders resolve the names in the settings, so that a node opens no file."""

    ranker: Ranker
    strategy: type[DisseminationStrategy] = AntiEntropyStrategy
    estimator: type[Estimator] = TravelTimeEstimator
    radio: bool = True
    reporter: type[Reporter] = Reporter
    load_label_function: Callable[[str], LabelFunction] = get_label_function
    load_applications: Callable[[NodeSettings], list[ApplicationSpec]] = lambda settings: []

    def load_features(self, settings: NodeSettings) -> dict[str, Feature]:
        """Return all features under `settings`. Raises RoadwordError if the ranker needs another."""
        features = FEATURES
        if applications := self.load_applications(settings):
            features = FEATURES.copy()
            for application, _, _ in applications:
                for name, feature in {"report": lambda _: 1.0, **application.features}.items():
                    features[f"{application.name}.{name}"] = _restrict_feature(feature, application.kinds)
        if missing := set(getattr(self.ranker, "features", ())) - features.keys():
            raise RoadwordError(
                f"the ranker needs the feature {min(missing)!r}; add its application to [node]"
            )
        return features


def _restrict_feature(feature: Callable[..., Any], kinds: Iterable[int]) -> Feature:
    """Return `feature` for reports of `kinds`, and 0 for the others."""
    is_own = np.isin(np.arange(256), list(kinds))
    return lambda candidates: np.where(is_own.take(candidates.rows["kind"]), feature(candidates), 0.0)
