"""Trains a ranker from examples files, and writes the verified ONNX model and its card."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from roadword.models.estimators import fit_model
from roadword.models.export import export_model, verify_export
from roadword.models.model_card import CARD_MARKER, format_card
from roadword.models.validation import FOLD_COUNT, cross_validate
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.traffic.features import is_feature_name
from roadword.node.training_data import ExampleSet, read_examples

FORMAT_VERSION = 1
MIN_EXAMPLES = 20


def train_model(
    paths: Sequence[Path],
    output: Path,
    kind: str = "boosting",
    features: Sequence[str] | None = None,
    seed: int = 0,
    progress: Callable[[float], object] = float,
) -> dict[str, Any]:
    """Train a model of `kind` on the `features` (default all) of the examples files `paths`. Write it to
    `output` with its card, and return a JSON-serializable summary. `progress` receives the completed
    fraction.
    """
    card_path = _prepare_card_path(output)
    examples = _select_features(read_examples(paths), features)
    with threadpool_limits(1):  # makes the summation order independent of the core count
        metrics = cross_validate(
            kind, examples, seed, lambda fraction: progress(fraction * FOLD_COUNT / (FOLD_COUNT + 1))
        )
        model = fit_model(kind, examples.matrix, examples.labels, seed)
        content = export_model(model, examples.matrix, examples.features, examples.goal)
        export_error = verify_export(model, content, examples.matrix, output)
    summary = {
        "format": FORMAT_VERSION,
        "version": version("roadword"),
        "scikit_learn": version("scikit-learn"),
        "output": str(output),
        "card": str(card_path),
        "sha256": hashlib.sha256(content).hexdigest(),
        "bytes": len(content),
        "model": kind,
        "seed": seed,
        "goal": examples.goal,
        "features": list(examples.features),
        "files": [{"name": path.name, "sha256": _compute_sha256(path)} for path in paths],
        "examples": len(examples),
        "vehicles": int(examples.groups.max()) + 1,
        "mean_label": float(examples.labels.mean()),
        "held_out": asdict(metrics),
        "onnx_gap": export_error,
    }
    if kind in ("logistic", "svm"):
        coefficients, summary["intercept"] = model.get_linear_parameters()
        summary["coefficients"] = dict(zip(examples.features, coefficients.tolist(), strict=True))
    with open_atomic(output) as model_file, open_atomic(card_path) as card_file:
        model_file.write(content)
        card_file.write(format_card(summary).encode(errors="replace"))
    return summary


def _prepare_card_path(output: Path) -> Path:
    if output.suffix.lower() != ".onnx":
        raise RoadwordError(f"{output}: the model's name must end in .onnx")
    output.parent.mkdir(parents=True, exist_ok=True)
    card_path = output.with_suffix(".md")
    if card_path.exists() and CARD_MARKER not in card_path.read_text("utf-8", "replace"):
        raise RoadwordError(f"{card_path}: the model card would replace this file; move it or change --out")
    return card_path


def _select_features(examples: ExampleSet, requested: Sequence[str] | None) -> ExampleSet:
    features = tuple(dict.fromkeys(examples.features if requested is None else requested))
    if not features:
        raise RoadwordError(f"features must not be empty, got {requested!r}")
    for name in features:
        if name not in examples.features:
            raise RoadwordError(f"the examples have no feature {name!r}, only {', '.join(examples.features)}")
        if not is_feature_name(name):
            raise RoadwordError(f"a node cannot compute the column {name!r}; exclude it with --features")
    if len(examples) < MIN_EXAMPLES:
        raise RoadwordError(f"training needs at least {MIN_EXAMPLES} examples, got {len(examples)}")
    if examples.labels.min() == examples.labels.max():
        raise RoadwordError(
            f"every label is {examples.labels[0]:g}; training needs at least two distinct labels"
        )
    matrix = examples.matrix[:, list(map(examples.features.index, features))]
    if (matrix == matrix[0]).all():
        raise RoadwordError(f"features {', '.join(features)} are constant across all examples")
    return replace(examples, features=features, matrix=matrix)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
