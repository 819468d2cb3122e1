"""Grouped cross-validation and permutation feature importance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, roc_auc_score

from roadword.models.estimators import FittedModel, Matrix, fit_model, subsample_examples
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import Floats
from roadword.node.training_data import ExampleSet

FOLD_COUNT = 5
MAX_PERMUTATION_ROWS = 20_000  # per fold


@dataclass(frozen=True)
class ValidationMetrics:
    folds: int
    grouped_by: str  # "vehicle", or "contiguous block" when there are too few vehicles
    auc: float
    average_precision: float
    log_loss: float
    constant_log_loss: float  # of a constant prediction of the mean label
    importance: dict[str, float]  # permutation importance (drop in AUC), descending


def assign_folds(labels: Floats, groups: NDArray[np.int64], fold_count: int, seed: int) -> NDArray[np.int64]:
    """Return each example's fold index. `groups` are assigned round-robin by descending sum of `labels`, with
    ties broken by `seed`.
    """
    _, groups = np.unique(groups, return_inverse=True)
    positives = np.bincount(groups, labels)
    order = np.lexsort((np.random.default_rng(seed).random(len(positives)), -positives))
    fold_indices: NDArray[np.int64] = (order.argsort() % fold_count)[groups]
    return fold_indices


def iter_test_masks(labels: Floats, fold_indices: NDArray[np.int64]) -> Iterator[NDArray[np.bool_]]:
    """Yield the test mask of each fold in `fold_indices` whose training set has both classes."""
    for fold in np.unique(fold_indices):
        if has_both_classes(labels[fold_indices != fold]):
            yield fold_indices == fold


def has_both_classes(labels: Floats) -> bool:
    """Return whether `labels` has both positive and negative weight."""
    return bool((labels > 0).any() and (labels < 1).any())


def cross_validate(
    kind: str, examples: ExampleSet, seed: int, progress: Callable[[float], object]
) -> ValidationMetrics:
    """Return the out-of-fold metrics of a model of `kind` on `examples`, grouped by vehicle if possible.
    `progress` receives the completed fraction.
    """
    matrix, labels = examples.matrix, examples.labels
    blocks = np.arange(len(labels)) * 4 * FOLD_COUNT // len(labels)
    groupings = {"vehicle": examples.groups, "contiguous block": blocks}
    for grouped_by, groups in groupings.items():  # noqa: B007
        test_masks = list(iter_test_masks(labels, assign_folds(labels, groups, FOLD_COUNT, seed)))
        if test_masks and np.any(test_masks, axis=0).all():
            break
    else:
        raise RoadwordError(f"too few positive or negative examples in {len(labels)} rows; record more")

    logits, fold_importances = np.empty(len(labels)), []
    for completed_count, test_mask in enumerate(test_masks, 1):
        model = fit_model(kind, matrix[~test_mask], labels[~test_mask], seed)
        logits[test_mask] = model.predict_logits(matrix[test_mask])
        if has_both_classes(labels[test_mask]):
            fold_importances.append(
                _compute_permutation_importance(model, matrix[test_mask], labels[test_mask], seed)
            )
        progress(completed_count / len(test_masks))
    importances = np.mean(fold_importances or [[0.0] * matrix.shape[1]], axis=0).tolist()
    mean_label = labels.mean()
    return ValidationMetrics(
        folds=len(test_masks),
        grouped_by=grouped_by,
        auc=_score_soft_labels(roc_auc_score, labels, logits),
        average_precision=_score_soft_labels(average_precision_score, labels, logits),
        log_loss=_compute_log_loss(labels, logits),
        constant_log_loss=_compute_log_loss(labels, np.log(mean_label / (1 - mean_label))),
        importance=dict(sorted(zip(examples.features, importances, strict=True), key=lambda pair: -pair[1])),
    )


def _score_soft_labels(metric: Callable[..., float], labels: Floats, logits: Floats) -> float:
    weights = np.concatenate([1 - labels, labels])
    has_weight = weights > 0
    classes = np.repeat([0, 1], len(labels))
    return float(
        metric(classes[has_weight], np.tile(logits, 2)[has_weight], sample_weight=weights[has_weight])
    )


def _compute_log_loss(labels: Floats, logits: Floats) -> float:
    return float(np.mean(np.logaddexp(0, logits) - labels * logits))


def _compute_permutation_importance(
    model: FittedModel, matrix: Matrix, labels: Floats, seed: int
) -> list[float]:
    rng = np.random.default_rng(seed)
    rows, classes, weights, _ = subsample_examples(matrix, labels, MAX_PERMUTATION_ROWS, seed)

    def compute_auc(rows: Matrix) -> float:
        return float(roc_auc_score(classes, model.predict_logits(rows), sample_weight=weights))

    baseline_auc, importances = compute_auc(rows), []
    for column in range(matrix.shape[1]):
        shuffled = rows.copy()
        shuffled[:, column] = rng.choice(matrix[:, column], len(rows))
        importances.append(baseline_auc - compute_auc(shuffled))
    return importances
