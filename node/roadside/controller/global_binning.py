"""Computes the binning of a single memory of all sites' history, which makes their scores comparable."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history.time_grid import format_duration
from roadword.node.aura import Binning
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import messages as m

type SiteColumns = Mapping[str, NDArray[np.intp]]  # by site: the global indices of its variables


def create_numeric_binning(ranges: NDArray[np.float32]) -> Binning:
    """Return the equal-width binning for `ranges`: a row of minima and a row of maxima."""
    return Binning.fit(ranges, m.BIN_COUNT)


@dataclass(frozen=True)
class GlobalBinning:
    """Variables are indexed across all sites; equal names denote the same variable."""

    catalogues: Mapping[str, m.Catalogue]
    indices: dict[str, int]
    by_sensor: dict[str, set[int]]
    columns: SiteColumns
    site_counts: NDArray[np.intp]  # by variable
    labels: dict[int, tuple[str, ...]]
    incomparable: dict[str, str]  # the reason, by variable name
    duplicated: NDArray[np.bool_]  # read at two sites at the same time
    binning: Binning
    specs: dict[str, m.BinningSpec]
    digests: dict[str, bytes]

    def select_variables(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """Return a mask of the variables or sensors in `names`; by default, all comparable ones."""
        mask = np.zeros(len(self.indices), np.bool_)
        for name in names:
            self._validate_name(name, self.by_sensor)
            mask[list(self.by_sensor.get(name) or [self.indices[name]])] = True
        if not mask.any():
            mask[:] = True
        mask[[self.indices[name] for name in self.incomparable]] = False
        return mask

    def encode(self, values: Mapping[str, float | str | None]) -> NDArray[np.uint8]:
        """Return the bin of each variable for `values`, which are keyed by name."""
        row, label_bins = np.full(len(self.indices), np.nan), {}
        for name, value in values.items():
            self._validate_name(name, {})
            index = self.indices[name]
            if value is None:
                continue
            if (labels := self.labels.get(index)) is not None:
                if (label := value if isinstance(value, str) else f"{value:g}") not in labels:
                    raise RoadwordError(f"no site has the label {label!r} for {name!r}")
                label_bins[index] = labels.index(label)
                continue
            try:
                row[index] = float(value)
            except TypeError, ValueError:
                raise RoadwordError(f"{name!r} must be a number, not {value!r}") from None
        bins = self.binning.encode(row)
        bins[list(label_bins)] = list(label_bins.values())
        return bins

    def create_search_requests(
        self, bins: NDArray[np.uint8], step: int, k: int, start: int, stop: int
    ) -> dict[str, m.SearchRequest]:
        """Return the requests for `bins` by site, with [start, stop) split at the bounds of each history."""
        queries = {site: bins[columns] for site, columns in self.columns.items()}
        steps = {site: self.catalogues[site].steps for site in queries if (queries[site] != m.MISSING).any()}
        bounds = {min(max(end, start), stop) for r in steps.values() for end in (r.start, r.stop)}
        spans = defaultdict(list)
        for first, end in pairwise(sorted(bounds)):
            owners = [site for site in steps if first in steps[site]]
            for site in owners:
                spans[site].append(m.Span(first, end, len(owners) == 1))
        create_request = partial(m.SearchRequest, step=step, k=k)
        return {
            site: create_request(
                spec_digest=self.digests[site], bins=queries[site].tobytes(), spans=spans[site]
            )
            for site in spans
        }

    def _validate_name(self, name: str, sensors: Mapping[str, object]) -> None:
        if name in self.incomparable:
            raise RoadwordError(f"{name!r} cannot be compared: {self.incomparable[name]}")
        if name not in self.indices and name not in sensors:
            suggestions = get_close_matches(name[:100], [*self.indices, *sensors], 1)
            hint = f" (the nearest is {suggestions[0]!r})" if suggestions else ""
            raise UnknownVariableError(f"no site has {name!r}{hint}")


class UnknownVariableError(RoadwordError):
    """No responding site has the name, although a missing site may."""


def compute_global_binning(catalogues: Mapping[str, m.Catalogue]) -> GlobalBinning:
    """Return the binning for `catalogues`, by site. Their time steps must be aligned."""
    _validate_grids(catalogues)
    indices: dict[str, int] = {}
    by_sensor, columns = defaultdict(set), {}
    for site, catalogue in catalogues.items():
        local = [indices.setdefault(name, len(indices)) for name in catalogue.names]
        columns[site] = np.array(local, np.intp)
        for sensor, index in zip(catalogue.sensors, local, strict=True):
            by_sensor[sensor].add(index)
    by_sensor.pop("", None)
    site_counts = np.bincount(np.concatenate(list(columns.values())))
    labels, errors = _merge_labels(catalogues, columns, site_counts)

    ranges = np.full((2, len(indices)), np.nan, "<f4")
    for site, site_columns in columns.items():
        low, high = np.frombuffer(catalogues[site].ranges, "<f4").reshape(2, -1)
        ranges[0, site_columns] = np.fmin(ranges[0, site_columns], low)
        ranges[1, site_columns] = np.fmax(ranges[1, site_columns], high)
    ranges[:, [*labels, *errors]] = np.nan
    start_steps, duplicated = _assign_ownership(catalogues, columns, len(indices))
    specs = {
        site: m.BinningSpec(
            m.compute_digest(catalogue.names),
            {c: labels[n] for c in catalogue.labels if (n := int(columns[site][c])) in labels},
            ranges[:, columns[site]].tobytes(),
            start_steps[site].tobytes(),
        )
        for site, catalogue in catalogues.items()
    }
    return GlobalBinning(
        catalogues,
        indices,
        dict(by_sensor),
        columns,
        site_counts,
        labels,
        {name: errors[index] for name, index in indices.items() if index in errors},
        duplicated,
        create_numeric_binning(ranges),
        specs,
        {site: m.compute_digest(spec) for site, spec in specs.items()},
    )


def _validate_grids(catalogues: Mapping[str, m.Catalogue]) -> None:
    grids = {(c.grid.step_s, c.grid.start_s % c.grid.step_s): site for site, c in catalogues.items()}
    if len(grids) > 1:
        description = "; ".join(
            f"{site!r} every {format_duration(step_s)}" + (f", offset by {offset_s} s" if offset_s else "")
            for (step_s, offset_s), site in grids.items()
        )
        raise RoadwordError(f"the sites' time steps differ ({description}); select sites with equal steps")


def _merge_labels(
    catalogues: Mapping[str, m.Catalogue], columns: SiteColumns, site_counts: NDArray[np.intp]
) -> tuple[dict[int, tuple[str, ...]], dict[int, str]]:
    """Return each categorical variable's union of labels, and the errors of the incomparable ones."""
    site_labels = defaultdict(list)
    for site, catalogue in catalogues.items():
        for column, local in catalogue.labels.items():
            site_labels[int(columns[site][column])].append(local)
    labels, errors = {}, {}
    for index, label_sets in site_labels.items():
        union = tuple(sorted({label for local in label_sets for label in local}))
        if len(label_sets) < site_counts[index]:
            errors[index] = "it is text at one site and a number at another"
        elif len(union) > m.BIN_COUNT:
            errors[index] = f"it has {len(union)} labels, and there are {m.BIN_COUNT} bins"
        else:
            labels[index] = union
    return labels, errors


def _assign_ownership(
    catalogues: Mapping[str, m.Catalogue], columns: SiteColumns, variable_count: int
) -> tuple[dict[str, NDArray[np.int64]], NDArray[np.bool_]]:
    """Return each site's first scored step for each variable, and a mask of duplicated variables.

    Where sites overlap, the one whose readings start first scores the variable until its readings end.
    """
    indices = np.concatenate(list(columns.values()))
    first, end = np.hstack([np.frombuffer(catalogues[s].step_bounds, "<i8").reshape(2, -1) for s in columns])
    order = np.lexsort((first, indices))
    # A running maximum within each variable: the offset keeps one variable's ends below the next's.
    offset = indices[order].astype(np.int64) << 36
    covered = np.zeros_like(end)
    covered[order[1:]] = np.maximum(np.maximum.accumulate(offset + end[order])[:-1] - offset[1:], 0)
    overlaps = first < covered
    # MAX_STEP instead of a live site's advancing end, so that the BinningSpec stays constant.
    start_steps = np.where(overlaps, np.where(end <= covered, m.MAX_STEP, covered), 0).astype("<i8")
    site_start_steps = np.split(start_steps, np.cumsum([len(local) for local in columns.values()])[:-1])
    duplicated = np.bincount(indices[overlaps], minlength=variable_count) > 0
    return dict(zip(columns, site_start_steps, strict=True)), duplicated
