"""The reproduction's figures as tables, for the terminal and the HTML report."""

from dataclasses import dataclass, field

from roadword.harness.output.charts import lay_out_chart
from roadword.harness.output.comparison import Comparison
from roadword.harness.output.metric_formats import format_count
from roadword.harness.reproduce import claim_checks
from roadword.harness.reproduce.claim_checks import TERM_NAMES, format_percent, format_range
from roadword.harness.reproduce.experiment import VEHICLE_COUNTS, Reproduction
from roadword.harness.reproduce.learning import AS_DESCRIBED, FOLD_COUNT, LARGER, SMALLER, LearningResults
from roadword.harness.results import Experiment

CLASSIFIER_NAMES = {
    "naive-bayes": "Naive Bayes",
    "logistic": "Logistic regression",
    "svm": "SVM",
    "neural": "Neural network",
    "tree": "Decision tree",
}


@dataclass(frozen=True)
class ResultTable:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    # Error bars by the row's first cell: low, middle and high, in percent of the axis.
    whiskers: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    reference_percent: float = 0.0  # position of the reference line
    axis_label: str = ""
    is_wide: bool = False


def build_tables(reproduction: Reproduction) -> list[ResultTable]:
    """Return the tables of `reproduction`, in display order."""
    learning, experiment = reproduction.learning, reproduction.experiment
    tables = [_build_region_table(reproduction), _build_accuracy_table(learning)]
    tables += _build_model_table(learning), _build_variant_table(learning)
    return tables + _build_dissemination_tables(experiment) if experiment else tables


def _build_region_table(reproduction: Reproduction) -> ResultTable:
    epochs, draws = format_count(reproduction.epochs, "epoch"), format_count(reproduction.draws, "draw")
    regions = zip(reproduction.region_maps, reproduction.mean_trips_s, VEHICLE_COUNTS, strict=True)
    return ResultTable(
        "Regions",
        f"A draw is one run of the paper's generator: {epochs} per region, each with one random segment. "
        f"Figures are the median (5th to 95th percentile) of {draws} over the same trips.",
        ["Map", "Usable segments", "Mean trip", "Vehicles"],
        [
            [
                region_map.name,
                f"{len(region_map.roads.largest_component):,}",
                f"{trip_s:.0f} s",
                str(vehicle_count),
            ]
            for region_map, trip_s, vehicle_count in regions
        ],
    )


def _build_accuracy_table(learning: LearningResults) -> ResultTable:
    published = {"tree": f"{claim_checks.PUBLISHED_TREE_ACCURACY:.2%}"}
    return ResultTable(
        f"Accuracy under {FOLD_COUNT}-fold cross-validation",
        f"On the draw of median accuracy: {learning.positives:,} positive examples from "
        f"{format_count(learning.positive_vehicles, 'vehicle')}, and as many negatives. The paper shuffles "
        "examples into folds; grouped folds keep each vehicle's together.",
        ["Classifier", "Paper", "Shuffled", "Grouped"],
        [
            [CLASSIFIER_NAMES[kind], published.get(kind, "83-84%"), *map(format_percent, scores.values())]
            for kind, scores in learning.accuracy.items()
        ],
    )


def _build_model_table(learning: LearningResults) -> ResultTable:
    variants = [learning.variants[name] for name in (AS_DESCRIBED, SMALLER, LARGER)]
    return ResultTable(
        "The three logistic models",
        "Age is in periods and distance in free-flow seconds. The paper's +0.3885 for a highway and -0.3885 "
        "for a street are written as their difference, with a street's intercept. Highway counts only the "
        "draws with both classes on both road types.",
        ["Term", "Paper", "Both regions", "Smaller", "Larger"],
        [
            [
                TERM_NAMES[key],
                f"{published:.5g}",
                *(format_range(variant[key], ".3g") for variant in variants),
            ]
            for key, published in claim_checks.PUBLISHED_MODEL.items()
        ],
        is_wide=True,
    )


def _build_variant_table(learning: LearningResults) -> ResultTable:
    def to_axis_percent(accuracy: float) -> float:
        return round(max(0, 200 * accuracy - 100), 2)

    return ResultTable(
        "Sensitivity of the accuracy",
        "Logistic regression, scored on its training set, with one change per row. "
        "The paper has 83-84% and 7,677 positives.",
        ["Interpretation", "Accuracy", "Positives"],
        [
            [name, format_range(variant["accuracy"], ".1%"), f"{count.median:,.0f}" if count else "n/a"]
            for name, variant in learning.variants.items()
            for count in [variant["positives"]]
        ],
        {
            name: (
                to_axis_percent(percentiles.low),
                to_axis_percent(percentiles.median),
                to_axis_percent(percentiles.high),
            )
            for name, variant in learning.variants.items()
            if (percentiles := variant["accuracy"])
        },
        to_axis_percent(sum(claim_checks.PUBLISHED_ACCURACY_RANGE) / 2),
        "50% to 100%; the line is the paper's",
        is_wide=True,
    )


def _build_dissemination_tables(experiment: Experiment) -> list[ResultTable]:
    comparison = Comparison(experiment)
    description = (
        f"The accident on {experiment.map_name}: {format_count(experiment.runs[0].vehicles, 'vehicle')}, "
        f"{experiment.scenario['minutes']:g} minutes, {format_count(len(comparison.seeds), 'seed')}, "
        f"{experiment.runs[0].fleet} fleet. Differences have 95% intervals, with two or more seeds."
    )
    tables = []
    for metric in claim_checks.METRICS:
        chart = lay_out_chart(comparison, metric)
        rows, whiskers = [], {}
        for row in chart.rows:
            difference = metric.format_change(row.whisker.difference) if row.whisker else ""
            rows.append([row.policy, metric.format_number(row.mean), difference])
            if row.whisker:
                whiskers[row.policy] = row.whisker.low, row.whisker.middle, row.whisker.high
        title = f"Dissemination: {metric.name.lower()}, {metric.unit}"
        note, header = (
            f"{metric.description} Lower is better. {description}",
            ["Ranker", "Mean", "Minus paper"],
        )
        tables.append(ResultTable(title, note, header, rows, whiskers, chart.zero, "the line is paper"))
    return tables
