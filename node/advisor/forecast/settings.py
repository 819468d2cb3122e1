"""The tunable forecast settings, and their storage in a site."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from roadword.node.advisor.history import Site, TimeGrid
from roadword.node.advisor.history.time_grid import Ints
from roadword.node.common.errors import RoadwordError

DOCUMENT, VERSION = "forecast-settings", 1
MAX_NEIGHBOURS = 7
type Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
type Weight = Annotated[int, msgspec.Meta(ge=0, le=64)]


class ForecastSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    k: Annotated[int, msgspec.Meta(ge=10, le=1000)] = 80
    bins: Annotated[int, msgspec.Meta(ge=2, le=255)] = 48
    binning: Literal["width", "frequency"] = "width"
    lags: Annotated[int, msgspec.Meta(ge=1, le=64)] = 3  # steps in the short window
    neighbours: Annotated[int, msgspec.Meta(ge=0, le=MAX_NEIGHBOURS)] = 4
    # Feature weights in the k-NN search.
    latest: Weight = 4
    short: Weight = 3
    long: Weight = 3
    level: Weight = 3
    trend: Weight = 3
    clock: Weight = 3
    weekday: Weight = 2
    nearby: Weight = 1
    companion: Weight = 1
    unrest: Weight = 2
    # Aggregation of the neighbours' outcomes.
    adjust: Fraction = 1.0  # weight of the regression adjustment to each outcome
    band: Fraction = 0.4  # central fraction in the trimmed mean: 0 gives the median, and 1 the mean
    trust: Fraction = 0.9  # weight of the k-NN estimate; the regression has the remainder


DEFAULTS = ForecastSettings()


class TunedSettings(msgspec.Struct, frozen=True):
    """Settings that apply from `since_s`, the end of their training data, which prevents look-ahead."""

    settings: ForecastSettings = DEFAULTS
    since_s: int = 0

    def get_settings(self, time_s: int) -> ForecastSettings:
        """Return the tuned settings if Unix time `time_s` is at least `since_s`, else the defaults."""
        return self.settings if time_s >= self.since_s else DEFAULTS

    def split_steps(self, grid: TimeGrid, steps: Ints) -> list[tuple[ForecastSettings, Ints]]:
        """Partition the ascending `steps` of `grid` by the settings that apply. Empty splits are omitted."""
        is_tuned = grid.start_s + steps * grid.step_s >= self.since_s
        splits = ((DEFAULTS, steps[~is_tuned]), (self.settings, steps[is_tuned]))
        return [split for split in splits if len(split[1])]


UNTUNED = TunedSettings()


class _SettingsDocument(msgspec.Struct):
    version: int
    groups: list[tuple[TunedSettings, list[str]]]


def read_document[T](site: Site, name: str, version: int, document_type: type[T]) -> T | None:
    """Return the site's document `name`, or None. Raise RoadwordError if it is invalid or above `version`."""
    document, path = site.document(name), f"{site.directory}: documents/{name}.json"
    stored_version = document.get("version") if isinstance(document, dict) else None
    if isinstance(stored_version, int) and stored_version > version:
        raise RoadwordError(f"{path} has version {stored_version}, newer than {version}; upgrade Roadword")
    try:
        return None if document is None else msgspec.convert(document, document_type)
    except msgspec.ValidationError as error:
        raise RoadwordError(f"{path} is damaged: {error}") from None


def load_settings(site: Site) -> dict[str, TunedSettings]:
    """Return the tuned settings of `site` by variable name. Untuned variables are absent."""
    stored = read_document(site, DOCUMENT, VERSION, _SettingsDocument)
    return {name: tuned for tuned, names in stored.groups for name in names} if stored else {}


def save_settings(site: Site, changed: Mapping[str, TunedSettings]) -> None:
    """Merge `changed`, keyed by variable name, into the stored settings of `site`."""
    groups: dict[TunedSettings, list[str]] = {}
    for name, tuned in (load_settings(site) | dict(changed)).items():
        groups.setdefault(tuned, []).append(name)
    site.save_document(DOCUMENT, _SettingsDocument(VERSION, list(groups.items())))
