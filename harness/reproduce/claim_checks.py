"""Checks each claim of the paper against the reproduced figures, by a fixed rule."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

from roadword.harness.output.comparison import Comparison
from roadword.harness.output.metric_formats import PATH_DIFFERENCE, TRIP, format_count
from roadword.harness.reproduce.experiment import Reproduction
from roadword.harness.reproduce.learning import AS_DESCRIBED, LARGER, SMALLER, LearningResults, Percentiles
from roadword.harness.results import Experiment
from roadword.models.published import COEFFICIENTS, INTERCEPT

REPRODUCED, NOT_REPRODUCED, UNCLEAR = "reproduces", "does not reproduce", "unclear"

PUBLISHED_ACCURACY_RANGE = (0.83, 0.84)
PUBLISHED_TREE_ACCURACY = 0.9622
PUBLISHED_POSITIVES, PUBLISHED_EPOCHS = 7677, 25
PUBLISHED_MODEL = {**COEFFICIENTS, "intercept": INTERCEPT}
ACCURACY_MARGIN = 0.03  # accuracies within this margin are treated as equal
MIN_DRAWS = 5  # fewer draws give no usable range
MIN_DRAWS_TO_REFUTE = 20  # fewer draws underestimate the 5th to 95th percentile range
METRICS = (TRIP, PATH_DIFFERENCE)
TERM_NAMES = {"age_periods": "Age", "distance_s": "Distance", "highway": "Highway", "intercept": "Intercept"}


@dataclass(frozen=True)
class ClaimCheck:
    claim: str
    verdict: str
    evidence: str


def check_claims(reproduction: Reproduction) -> list[ClaimCheck]:
    """Return a verdict and its evidence for each claim that `reproduction` has results for."""
    learning, experiment = reproduction.learning, reproduction.experiment
    checks = [*_check_accuracies(learning), _check_positive_count(learning, reproduction.epochs)]
    return [
        *checks,
        *_check_coefficients(learning),
        *(_check_dissemination(experiment) if experiment else ()),
    ]


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, or "n/a" for None."""
    return "n/a" if fraction is None else f"{fraction:.1%}"


def format_range(percentiles: Percentiles | None, format_spec: str) -> str:
    """Format `percentiles` as "median (low to high)" with `format_spec`, or "n/a" for None."""
    if percentiles is None:
        return "n/a"
    median, low, high = (format(value, format_spec) for value in astuple(percentiles)[:3])
    return f"{median} ({low} to {high})"


def _get_verdict(is_supported: bool) -> str:
    return REPRODUCED if is_supported else NOT_REPRODUCED


def _get_range_verdict(is_supported: bool, draws: int) -> str:
    return _get_verdict(is_supported) if is_supported or draws >= MIN_DRAWS_TO_REFUTE else UNCLEAR


def _check_in_range(published: float, percentiles: Percentiles | None) -> str:
    if percentiles is None or percentiles.draws < MIN_DRAWS or percentiles.low < 0 < percentiles.high:
        return UNCLEAR
    return _get_range_verdict(percentiles.low <= published <= percentiles.high, percentiles.draws)


def _check_accuracies(learning: LearningResults) -> Iterator[ClaimCheck]:
    variant = learning.variants[AS_DESCRIBED]
    shuffled = {kind: scores["shuffled"] or 0.0 for kind, scores in learning.accuracy.items()}
    tree = shuffled.pop("tree")
    lowest, highest = min(shuffled.values()), max(shuffled.values())
    yield ClaimCheck(
        "Four learners score 83-84%",
        _get_verdict(
            PUBLISHED_ACCURACY_RANGE[0] - ACCURACY_MARGIN <= lowest
            and highest <= PUBLISHED_ACCURACY_RANGE[1] + ACCURACY_MARGIN
        ),
        f"They score {lowest:.1%} to {highest:.1%}. Over the draws, logistic regression scores "
        f"{format_range(variant['accuracy'], '.1%')}.",
    )
    yield ClaimCheck(
        "Those four score alike",
        _get_verdict(highest - lowest <= ACCURACY_MARGIN),
        f"They lie within {100 * (highest - lowest):.1f} points.",
    )
    grouped = {kind: scores["grouped"] for kind, scores in learning.accuracy.items()}
    has_leakage = tree - (grouped["tree"] or tree) > ACCURACY_MARGIN
    yield ClaimCheck(
        "The decision tree scores 96.22%",
        _get_verdict(abs(tree - PUBLISHED_TREE_ACCURACY) <= ACCURACY_MARGIN),
        f"It scores {tree:.1%}. On held-out vehicles it scores {format_percent(grouped['tree'])}"
        + (": distance identifies the vehicle, which leaks the label." if has_leakage else "."),
    )


def _check_positive_count(learning: LearningResults, epochs: int) -> ClaimCheck:
    claim = f"{PUBLISHED_POSITIVES:,} examples are positive"
    percentiles = learning.variants[AS_DESCRIBED]["positives"]
    evidence = f"Median {format_range(percentiles, ',.0f')} of {learning.examples:,}"
    if epochs != PUBLISHED_EPOCHS:
        evidence += f", but the paper's count is for {PUBLISHED_EPOCHS} epochs."
        return ClaimCheck(claim, UNCLEAR, evidence)
    return ClaimCheck(claim, _check_in_range(PUBLISHED_POSITIVES, percentiles), f"{evidence}.")


def _check_coefficients(learning: LearningResults) -> Iterator[ClaimCheck]:
    for key, published in PUBLISHED_MODEL.items():
        percentiles = learning.variants[AS_DESCRIBED][key]
        yield ClaimCheck(
            f"{TERM_NAMES[key]} has the coefficient {published:.5g}",
            _check_in_range(published, percentiles),
            f"Median {format_range(percentiles, '.3g')}, from {format_count(percentiles.draws, 'draw')}."
            if percentiles
            else "No draw had both classes on both road types.",
        )
    overlaps, draw_counts = {}, list[int]()
    for key in "age_periods", "distance_s":
        smaller, larger = learning.variants[SMALLER][key], learning.variants[LARGER][key]
        if smaller and larger and min(smaller.draws, larger.draws) >= MIN_DRAWS:
            overlaps[TERM_NAMES[key].lower()] = smaller.low <= larger.high and larger.low <= smaller.high
            draw_counts += smaller.draws, larger.draws
    phrases = [f"for {term} {'overlap' if overlaps[term] else 'do not overlap'}" for term in overlaps]
    yield ClaimCheck(
        "The regions agree on age and distance",
        _get_range_verdict(all(overlaps.values()), min(draw_counts)) if overlaps else UNCLEAR,
        f"Their ranges {', and '.join(phrases)}." if overlaps else "Too few draws had positive examples.",
    )


def _check_dissemination(experiment: Experiment) -> Iterator[ClaimCheck]:
    comparison = Comparison(experiment)
    for policy in comparison.others:
        for metric in METRICS:
            difference = comparison.compute_difference(comparison.baseline, metric.key, policy)
            yield ClaimCheck(
                f"The learned model beats {policy} on {metric.name.lower()}",
                _get_verdict(difference.mean < 0) if difference.is_significant else UNCLEAR,
                f"paper minus {policy} is {metric.format_change(difference)} {metric.unit}, "
                f"over {format_count(len(comparison.seeds), 'seed')}.",
            )
