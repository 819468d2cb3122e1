"""The paper's learning experiments, also under alternative interpretations of its method.

One run of the generator reports on few segments, so its results have high variance. Every figure is therefore
computed from many draws of the reports, over the same trips.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from roadword.harness.experiments.process_pool import ProgressCallback
from roadword.harness.reproduce.generator import AGES, FEATURES, Interpretation, Region, Trials
from roadword.models.estimators import fit_model
from roadword.models.validation import assign_folds, has_both_classes, iter_test_masks
from roadword.node.common.errors import RoadwordError
from roadword.node.training_data import ExampleSet

FOLD_COUNT = 10
MIN_POSITIVES = 2 * FOLD_COUNT
AGE, DISTANCE, HIGHWAY = range(len(FEATURES))

# The closest scikit-learn equivalents of Weka's defaults.
ESTIMATOR_PARAMETERS: dict[str, dict[str, Any]] = {
    "naive-bayes": {},
    "logistic": {},
    "svm": {},
    "neural": {"hidden_layer_sizes": (3,), "activation": "logistic", "solver": "lbfgs", "max_iter": 200},
    "tree": {"min_samples_leaf": 2, "max_leaf_nodes": None},
}


@dataclass(frozen=True)
class Variant:
    interpretation: Interpretation = Interpretation()  # noqa: RUF009
    regions: tuple[int, ...] = (0, 1)
    columns: tuple[int, ...] = (AGE, DISTANCE, HIGHWAY)
    per_region_scale: bool = False
    distance_unit_s: float = 1


AS_DESCRIBED, SMALLER, LARGER = "As described", "Smaller region alone", "Larger region alone"
VARIANTS = {
    AS_DESCRIBED: Variant(),
    SMALLER: Variant(regions=(0,)),
    LARGER: Variant(regions=(1,)),
    "Distance relative to the region's size": Variant(per_region_scale=True),
    "Distance in minutes": Variant(distance_unit_s=60),
    "Distance as a straight line": Variant(Interpretation(straight_line=True)),
    "Segments drawn by length": Variant(Interpretation(segment="by length")),
    "Half the segments are highways": Variant(Interpretation(segment="half highways")),
    "Unreachable segments drawn too": Variant(Interpretation(segment="whole file")),
    "One period number per epoch": Variant(Interpretation(period="per epoch")),
    "No period number: every age counts": Variant(Interpretation(period="unset")),
    "Age is the only attribute": Variant(columns=(AGE,)),
    "Distance is the only attribute": Variant(columns=(DISTANCE,)),
    "Reports up to 8 times slower": Variant(Interpretation(slower=True)),
    "Trips to the nearest tenth of the map": Variant(Interpretation(near_trips=True)),
}


@dataclass(frozen=True)
class Percentiles:
    """The median and the 5th and 95th percentiles over `draws` draws."""

    median: float
    low: float
    high: float
    draws: int

    @staticmethod
    def from_values(values: Sequence[float]) -> Percentiles | None:
        """Return the percentiles of `values`, or None if it is empty."""
        if not values:
            return None
        median, low, high = np.percentile(values, [50, 5, 95]).tolist()
        return Percentiles(median, low, high, len(values))


@dataclass(frozen=True)
class LearningResults:
    examples: int  # before downsampling
    positives: int  # in the draw of median accuracy
    positive_vehicles: int
    accuracy: dict[str, dict[str, float | None]]  # per classifier, with "shuffled" and "grouped" folds
    variants: dict[str, dict[str, Percentiles | None]]  # accuracy, positives, intercept and each coefficient


def run_learning(
    regions: Sequence[Region], draws: int, seed: int, progress: ProgressCallback
) -> LearningResults:
    """Fit every variant to `draws` draws on `regions`, and cross-validate each classifier on the draw of
    median accuracy.
    """
    step_count = len(VARIANTS) + 2 * len(ESTIMATOR_PARAMETERS)
    step_counter = iter(range(1, step_count + 1))
    with threadpool_limits(1):
        fits = {}
        for name, variant in VARIANTS.items():
            fits[name] = [
                _fit_logistic(_generate_examples(regions, variant, [seed, draw])) for draw in range(draws)
            ]
            progress(next(step_counter) / step_count)
        ranked = sorted((row["accuracy"], draw) for draw, row in enumerate(fits[AS_DESCRIBED]) if row)
        if not ranked:
            raise RoadwordError(
                f"no draw has {MIN_POSITIVES} examples in which a report changes the route; "
                "increase --epochs, or use maps with alternative routes"
            )
        _, median_draw = ranked[len(ranked) // 2]
        median_examples = _generate_examples(regions, VARIANTS[AS_DESCRIBED], [seed, median_draw])
        accuracy = _cross_validate(median_examples, seed, lambda: progress(next(step_counter) / step_count))
    keys = ("accuracy", "positives", "intercept", *FEATURES)
    return LearningResults(
        examples=sum(len(trips.routes) for region in regions for trips in region.epochs) * len(AGES),
        positives=int(median_examples.labels.sum()),
        positive_vehicles=len(np.unique(median_examples.groups[median_examples.labels > 0])),
        accuracy=accuracy,
        variants={
            name: {key: Percentiles.from_values([row[key] for row in rows if key in row]) for key in keys}
            for name, rows in fits.items()
        },
    )


def _generate_examples(regions: Sequence[Region], variant: Variant, seed: list[int]) -> ExampleSet:
    batches = []
    for index in variant.regions:
        region = regions[index]
        trials = region.draw_trials(variant.interpretation, np.random.default_rng([*seed, 1, index]))
        distance_unit = region.mean_trip_s if variant.per_region_scale else variant.distance_unit_s
        batches.append(replace(trials, distance=trials.distance / distance_unit))
    examples = Trials.concatenate(batches).to_balanced_examples(np.random.default_rng([*seed, 2]))
    features = tuple(FEATURES[column] for column in variant.columns)
    return replace(examples, features=features, matrix=examples.matrix[:, variant.columns])


def _fit_logistic(examples: ExampleSet) -> dict[str, float]:
    """Return logistic coefficients and training accuracy (four parameters cannot overfit), or {} if
    `examples` has too few positives.
    """
    matrix, labels = examples.matrix, examples.labels
    if labels.sum() < MIN_POSITIVES or not has_both_classes(labels):
        return {}
    model = fit_model("logistic", matrix, labels)
    coefficients, intercept = model.get_linear_parameters()
    estimates = dict(zip(examples.features, coefficients.tolist(), strict=True))
    # Without both classes on both road types, the maximum-likelihood coefficient is not finite.
    by_road_type = (labels[matrix[:, HIGHWAY] == value] for value in (0, 1)) if "highway" in estimates else ()
    if not all(map(has_both_classes, by_road_type)):
        del estimates["highway"]
    accuracy = float(np.mean((model.predict_logits(matrix) > 0) == labels))
    return estimates | {"intercept": intercept, "accuracy": accuracy, "positives": float(labels.sum())}


def _cross_validate(
    examples: ExampleSet, seed: int, report_step: Callable[[], object]
) -> dict[str, dict[str, float | None]]:
    matrix, labels = examples.matrix, examples.labels
    accuracy: dict[str, dict[str, float | None]] = {kind: {} for kind in ESTIMATOR_PARAMETERS}
    for split_name, groups in ("shuffled", np.arange(len(labels))), ("grouped", examples.groups):
        test_masks = list(iter_test_masks(labels, assign_folds(labels, groups, FOLD_COUNT, seed)))
        for kind, parameters in ESTIMATOR_PARAMETERS.items():
            is_correct = []
            for test_mask in test_masks:
                model = fit_model(kind, matrix[~test_mask], labels[~test_mask], seed % 2**32, **parameters)
                is_correct.append((model.predict_logits(matrix[test_mask]) > 0) == labels[test_mask])
            is_complete = sum(map(len, is_correct)) == len(labels)
            accuracy[kind][split_name] = float(np.concatenate(is_correct).mean()) if is_complete else None
            report_step()
    return accuracy
