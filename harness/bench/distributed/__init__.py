"""Matching across 16 site processes and a broker, and stripes on Dask."""

from collections.abc import Iterator
from pathlib import Path

from roadword.harness.bench.distributed import sites, stripes
from roadword.harness.bench.timing import Timing


def run(data: Path | None) -> Iterator[Timing]:
    """Yield the timings of the site benchmarks on the directory `data`, then of the stripe benchmarks."""
    yield from sites.run(data)
    yield from stripes.run()
