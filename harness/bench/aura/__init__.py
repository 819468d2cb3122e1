"""Benchmarks `Memory.search` against FAISS, with k = 10 and one thread unless stated."""

from collections.abc import Iterator
from pathlib import Path

from roadword.harness.bench.timing import Timing
from roadword.node.common.errors import require_extra


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield timings on the datasets in `data_directory`, or on a generated dataset if it is None."""
    with require_extra("roadside"):
        from roadword.harness.bench.aura.datasets import generate_dataset, load_datasets
        from roadword.harness.bench.aura.scale import measure_scale
    with require_extra("peers"):
        from roadword.harness.bench.aura.comparisons import compute_geometric_means, run_comparisons

    results = []
    for dataset in load_datasets(data_directory) if data_directory else [generate_dataset(100_000)]:
        for name, timing in run_comparisons(dataset):
            results.append((name, timing))
            yield timing._replace(what=f"{dataset.name}: {name}")
    yield from compute_geometric_means(results)
    yield from measure_scale()
