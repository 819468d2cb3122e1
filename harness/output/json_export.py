"""Exports results as one JSON document."""

import math
from dataclasses import asdict, fields
from importlib.metadata import version
from typing import Any

from roadword.harness.output.comparison import Comparison
from roadword.harness.output.daily_results import summarize_days
from roadword.harness.output.statistics import CONFIDENCE, Difference
from roadword.harness.results import Experiment, RunResult

FORMAT = 1


def summarize_experiment(experiment: Experiment) -> dict[str, Any]:
    """Return the results.json document of `experiment`, with only values that strict JSON allows."""
    comparison, roads = Comparison(experiment), experiment.roads
    document = {
        "format": FORMAT,
        "version": version("roadword"),
        "name": experiment.name,
        "wall_s": experiment.wall_s,
        "seeds": comparison.seeds,
        "policies": {
            policy: {
                metric: comparison.compute_mean(policy, metric)
                for metric in comparison.list_metric_keys(policy)
            }
            for policy in comparison.policies
        },
        "baseline": comparison.baseline,
        "confidence": CONFIDENCE,
        "differences": {
            policy: {
                key: _serialize_difference(comparison.compute_difference(policy, key))
                for key in comparison.list_metric_keys(policy, comparison.baseline)
            }
            for policy in comparison.others
        },
        **({"days": summarize_days(experiment)} if experiment.runs[0].days else {}),
        "descriptions": experiment.descriptions,
        "scenario": experiment.scenario,
        "map": {"name": experiment.map_name, "sha256": roads.digest, "segments": len(roads)},
        "models": {run.policy: run.model_sha256 for run in experiment.runs if run.model_sha256},
        "runs": [serialize_run(run) for run in experiment.runs],
    }
    return {key: _to_json_value(value) for key, value in document.items()}


def serialize_run(run: RunResult) -> dict[str, Any]:
    """Return the fields of `run`, without its playback, examples and tables."""
    names = (field.name for field in fields(run))
    values = {
        name: getattr(run, name) for name in names if name not in ("playback", "examples", "days", "tables")
    }
    return values | ({"days": [asdict(day) for day in run.days]} if run.days else {})


def _serialize_difference(difference: Difference) -> dict[str, Any]:
    return {"mean": difference.mean, "interval": difference.interval}


def _to_json_value(value: Any) -> Any:
    """Convert tuples to lists, NumPy scalars to Python scalars, and NaN and infinity to None."""
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if hasattr(value, "item"):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
