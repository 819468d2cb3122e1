"""The binary chromosome (Hodge, Jackson and Austin, 2011, figure 5), with one gene per setting.

Genes are Gray-coded, so adjacent values differ by one bit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.features import SEARCH_FEATURES

type Chromosome = NDArray[np.bool_]
GENES: dict[str, tuple[Any, ...]] = {
    "k": (12, 16, 20, 26, 32, 40, 50, 64, 80, 96, 112, 128, 150, 175, 200, 240),
    "bins": (8, 12, 15, 24, 32, 48, 64, 96),
    "binning": ("width", "frequency"),
    "lags": (1, 2, 3, 4, 6, 8, 12, 16),
    "neighbours": tuple(range(8)),
    **dict.fromkeys(SEARCH_FEATURES, (0, 1, 2, 3, 4, 6, 10, 16)),
    "adjust": (0.0, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    "band": (0.0, 0.1, 0.2, 0.3, 0.4, 0.55, 0.7, 1.0),
    "trust": (0.5, 0.7, 0.9, 1.0),
}
SIZES = [len(choices) for choices in GENES.values()]
WIDTHS = [size.bit_length() - 1 for size in SIZES]
BITS = sum(WIDTHS)


def from_choices(choices: Sequence[int]) -> ForecastSettings:
    """Return the settings for `choices`, which holds an index into each gene's values."""
    return ForecastSettings(**{name: GENES[name][index] for name, index in zip(GENES, choices, strict=True)})


def to_choices(settings: ForecastSettings) -> list[int]:
    """Return the index of each gene's value that is nearest to `settings`."""
    genes = ((getattr(settings, name), choices) for name, choices in GENES.items())
    return [
        choices.index(value) if value in choices else int(np.abs(np.array(choices) - value).argmin())
        for value, choices in genes
    ]


def encode(settings: ForecastSettings) -> Chromosome:
    """Return the Gray-coded chromosome of `settings`."""
    genes = zip(to_choices(settings), WIDTHS, strict=True)
    return np.array([bit == "1" for choice, width in genes for bit in f"{choice ^ choice >> 1:0{width}b}"])


def decode(chromosome: Chromosome) -> ForecastSettings:
    """Return the settings of the Gray-coded `chromosome`."""
    genes = np.split(np.asarray(chromosome, np.bool_), np.cumsum(WIDTHS)[:-1])
    choices = [int(np.logical_xor.accumulate(gene)[::-1] @ 2 ** np.arange(len(gene))) for gene in genes]
    return from_choices(choices)


def compute_median_settings(population: Sequence[ForecastSettings]) -> ForecastSettings:
    """Return the gene-wise median of `population`, which averages out the noise of single searches."""
    medians = np.median(list(map(to_choices, population)), axis=0)
    return from_choices(np.rint(medians).astype(int).tolist())
