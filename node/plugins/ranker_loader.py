"""Loads a ranker: by name, from an ONNX file, or from a user's Python class."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import roadword
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.gossip.ranking.rankers import AgeRanker, RandomRanker, Ranker
from roadword.node.plugins.onnx_ranker import OnnxRanker
from roadword.node.plugins.plugin_import import guard_function, hash_source, load_object
from roadword.node.traffic.features import TrafficInfoRanker

SHIPPED_MODELS = Path(roadword.__file__).parent / "models" / "shipped"
FORMULAS: dict[str, Callable[[], Ranker]] = {
    "random": RandomRanker,
    "age": AgeRanker,
    "trafficinfo": TrafficInfoRanker,
}


def list_ranker_names() -> list[str]:
    """Return the names of the formulas and of the shipped models."""
    return [*FORMULAS, *sorted(path.stem for path in SHIPPED_MODELS.glob("*.onnx"))]


def load_ranker(spec: str, base: Path | None = None) -> Ranker:
    """Load `spec`: a name, an ONNX file, `module:Class` or `file.py:Class`, relative to `base`."""
    spec = spec.strip()
    name = spec.lower()
    if name in FORMULAS:
        return FORMULAS[name]()
    if name in list_ranker_names():
        return OnnxRanker(SHIPPED_MODELS / f"{name}.onnx")
    source, _, class_name = spec.rpartition(":")
    if source and class_name.isidentifier():
        return UserRanker(spec, base)
    if name.endswith(".py"):
        raise RoadwordError(f"{spec}: name the class too, as in {spec}:MyRanker")
    path = (base or Path()) / Path(spec).expanduser()
    if name.endswith(".onnx") or path.is_file():
        return OnnxRanker(path)
    raise RoadwordError(
        f"unknown ranker {spec!r}; choose from {', '.join(list_ranker_names())}, an ONNX file or module:Class"
    )


def get_ranker_sha256(ranker: Ranker) -> str | None:
    """Return the digest of the model file, or of the source file of a user's class."""
    sha256: str | None = getattr(ranker, "sha256", None)
    return sha256


class UserRanker:
    """Runs the class that `spec` names, and validates its scores."""

    def __init__(self, spec: str, base: Path | None) -> None:
        self._description = f"ranker {spec}"
        ranker_class, file = load_object(self._description, spec, base)
        self.sha256 = hash_source(file) if file else None
        score = guard_function(lambda: ranker_class().score, f"{self._description} cannot be loaded", file)()
        self._score = guard_function(
            lambda rows: np.asarray(score(rows)), f"{self._description} failed", file
        )

    def score(self, candidates: Candidates) -> Column:
        scores, report_count = self._score(candidates), len(candidates)
        if scores.dtype.kind not in "biuf":
            raise RoadwordError(
                f"{self._description} returned {str(scores.ravel()[:1].tolist())[1:-1]}, not numbers"
            )
        if scores.shape not in ((report_count,), (report_count, 1)):
            shape = f"shape {list(scores.shape)}, not one score per report ({report_count})"
            raise RoadwordError(f"{self._description} returned {shape}")
        if np.isnan(scores).any():
            raise RoadwordError(f"{self._description} returned NaN")
        return scores.ravel().astype(np.float64)  # ranking negates scores, so they must be signed
