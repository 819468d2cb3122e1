"""The paper's five classifiers and gradient boosting, each fitted to output a logit."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from roadword.models.bayes import NaiveBayes
from roadword.node.roads.network import Floats

type Matrix = NDArray[np.float32]

MAX_ROWS = 400_000  # with so few features, more rows add training time but not accuracy
MAX_NEURAL_ROWS = 100_000
SCALED_KINDS = ("logistic", "svm", "neural")
_INTERRUPT_MESSAGE = "Training interrupted"


@dataclass
class FittedModel:
    """A fitted estimator, whose logit is `slope` x the estimator's score + `offset`."""

    kind: str
    estimator: Any
    scaler: Any  # None unless `kind` is in SCALED_KINDS
    slope: float = 1.0
    offset: float = 0.0

    def predict_logits(self, matrix: Matrix) -> Floats:
        """Return scikit-learn's logit for each row of `matrix`; the reference for the export check."""
        inputs, estimator = self.scale_features(matrix), self.estimator
        if self.kind == "neural":
            scores = estimator.predict_proba(inputs)[:, 1]
        elif self.kind == "tree":
            scores = compute_leaf_logits(estimator)[estimator.apply(inputs)]
        else:
            scores = estimator.decision_function(inputs)
        logits: Floats = self.slope * scores.ravel() + self.offset
        return logits

    def scale_features(self, matrix: Matrix) -> Floats:
        """Return `matrix` as float64, standardized if the model has a scaler."""
        values = matrix.astype(np.float64)
        return self.scaler.transform(values) if self.scaler else values

    def get_linear_parameters(self) -> tuple[Floats, float]:
        """Return the coefficients and intercept of a linear model, in unscaled feature units."""
        coefficients = self.slope * self.estimator.coef_[0] / self.scaler.scale_
        logit_at_mean = self.slope * self.estimator.intercept_[0] + self.offset
        return coefficients, float(logit_at_mean - coefficients @ self.scaler.mean_)


def compute_leaf_logits(tree: Any) -> Floats:
    """Return each node's logit for the decision `tree`, smoothed by one pseudo-example at the base rate."""
    class_fractions = tree.tree_.value[:, 0]
    counts = class_fractions * tree.tree_.weighted_n_node_samples[:, None] + class_fractions[0]
    logits: Floats = np.log(counts[:, 1] / counts[:, 0])
    return logits


def fit_model(kind: str, matrix: Matrix, labels: Floats, seed: int = 0, **parameters: Any) -> FittedModel:
    """Fit a model of `kind` to `matrix` and `labels` in [0, 1]. `parameters` override the estimator's."""
    max_rows = MAX_NEURAL_ROWS if kind == "neural" else MAX_ROWS
    rows, classes, weights, log_odds_correction = subsample_examples(matrix, labels, max_rows, seed)
    sample_weight = None if weights.min() == 1 else weights
    scaler = StandardScaler().fit(rows.astype(np.float64)) if kind in SCALED_KINDS else None
    model = FittedModel(kind, _create_estimator(kind, len(rows), seed).set_params(**parameters), scaler)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # MLPClassifier converts KeyboardInterrupt to this warning and returns a partially trained model.
        warnings.filterwarnings("error", _INTERRUPT_MESSAGE)
        try:
            model.estimator.fit(model.scale_features(rows), classes, sample_weight=sample_weight)
        except UserWarning as warning:
            if str(warning).startswith(_INTERRUPT_MESSAGE):
                raise KeyboardInterrupt from None
            raise
    if kind == "neural":
        model.estimator.out_activation_ = "identity"  # omit the sigmoid, which saturates
    if kind == "svm":  # Platt scaling converts the margin to a logit
        margins = model.predict_logits(rows)[:, None]
        platt = LogisticRegression().fit(margins, classes, sample_weight=weights)
        model.slope, model.offset = platt.coef_.item(), platt.intercept_.item()
    model.offset += log_odds_correction
    return model


def subsample_examples(
    matrix: Matrix, labels: Floats, max_rows: int, seed: int
) -> tuple[Matrix, NDArray[np.int64], Floats, float]:
    """Return at most `max_rows` rows of `matrix`, their classes and weights, and the log-odds correction for
    the subsampling.

    The majority class is subsampled first. A soft label of 0.3 becomes a positive of weight 0.3 and a
    negative of weight 0.7.
    """
    rng = np.random.default_rng(seed)
    by_class = np.flatnonzero(labels < 1), np.flatnonzero(labels > 0)
    limit = max(max_rows // 2, max_rows - min(map(len, by_class)))
    sampled = [rows if len(rows) <= limit else rng.choice(rows, limit, replace=False) for rows in by_class]
    negatives, positives = sampled
    classes = np.repeat([0, 1], [len(negatives), len(positives)])
    weights = np.concatenate([1 - labels[negatives], labels[positives]])
    correction = np.log(len(negatives) / len(by_class[0]) * len(by_class[1]) / len(positives))
    return matrix[np.concatenate(sampled)], classes, weights, float(correction)


def _create_estimator(kind: str, row_count: int, seed: int) -> Any:
    match kind:
        case "naive-bayes":
            return NaiveBayes()
        case "logistic":
            return LogisticRegression(alpha=0.01, max_iter=1000)
        case "svm":  # linear, as in Weka; without class weights it would predict only negatives
            return LinearSVC(class_weight="balanced", dual=False, random_state=seed)
        case "neural":
            batch_size = min(row_count, max(32, row_count // 100))
            return MLPClassifier(
                (16, 16), batch_size=batch_size, learning_rate_init=0.005, max_iter=60, random_state=seed
            )
        case "tree":
            return DecisionTreeClassifier(
                criterion="entropy",
                min_samples_leaf=max(5, row_count // 2000),
                max_leaf_nodes=128,
                random_state=seed,
            )
        case "boosting":  # few shallow trees, to bound the inference time on a node
            return HistGradientBoostingClassifier(
                learning_rate=0.2,
                max_iter=40,
                max_leaf_nodes=16,
                max_depth=5,
                l2_regularization=10,
                early_stopping=False,
                random_state=seed,
            )
    raise ValueError(f"unknown model kind {kind!r}")
