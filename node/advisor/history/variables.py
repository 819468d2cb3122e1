"""Variables, and inference of their sensor and quantity from their names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.headings import WORD, create_word_set, normalize_name, split_words

type Values = NDArray[np.float32]
MAX_VARIABLES = 50_000
MAX_LABELS = 1_000


class Quantity(StrEnum):
    SPEED = "speed"
    JOURNEY_TIME = "journey_time"
    QUEUE = "queue"
    OCCUPANCY = "occupancy"
    COUNT = "count"
    OTHER = "other"


class Variable(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column of the history. A categorical variable stores indices into `labels`."""

    name: str
    sensor: str = ""  # empty for a site-wide variable
    quantity: Quantity = Quantity.OTHER
    labels: tuple[str, ...] | None = None
    retired: bool = False
    hold_steps: int = 1  # for how many steps a reading holds, if it is of a coarse series such as weather

    @property
    def categorical(self) -> bool:
        """Whether the values are indexes into `labels`."""
        return self.labels is not None

    @property
    def congested_when(self) -> Literal["high", "low"] | None:
        """The direction in which congestion moves the value, or None if the quantity has none."""
        if self.quantity is Quantity.OTHER:
            return None
        return "low" if self.quantity is Quantity.SPEED else "high"


# In priority order: a "queue count" is a queue, and a "vehicle speed" a speed.
QUANTITY_KEYWORDS = {
    Quantity.QUEUE: create_word_set("queue queues queued tailback"),
    Quantity.JOURNEY_TIME: create_word_set("time times traveltime journeytime tt duration delay"),
    Quantity.SPEED: create_word_set(
        "speed speeds avgspeed spd velocity kph kmh mph vmed velocidad vitesse geschwindigkeit"
    ),
    Quantity.OCCUPANCY: create_word_set("occupancy occ density ocupacion occupation belegung"),
    Quantity.COUNT: create_word_set(
        "count counts vehiclecount flow flows volume vol vehicles cars veh vph intensity intensidad"
        " intensiteit debit kfz"
    ),
}
WEATHER_WORDS = create_word_set(
    "weather temp tempm temperature wind windspeed wspd wspdm gust rain rainfall snow precip precipitation"
    " dew dewpoint hum humidity cloud clouds visibility pressure"
)
OTHER_WORDS = create_word_set(
    "limit green red cycle change delta diff error free reference pedestrian pedestrians"
)
NON_TRAFFIC_WORDS = WEATHER_WORDS | OTHER_WORDS
STOP_WORDS = create_word_set(
    "avg average mean median measured total value travel journey traffic vehicle carriageway length"
    " s sec seconds min minutes m km h per hour pct percent in"
).union(*QUANTITY_KEYWORDS.values())
# A range of speeds or lengths, such as "11 - 15 mph", "80+ km/h" or "<520 cm", heads a count of vehicles.
BAND = re.compile(
    r"(\d+ ?(-|\u2013|to) ?\d+|\d+ ?\+|([<>]=?|over|under) ?\d+) ?(mph|km/?h|kph|cm)\b", re.IGNORECASE
)
UNITS_AND_CLASSES = re.compile(
    rf"\(.*?\)|\[.*?\]|{BAND.pattern}|(less than |above )?[\d.]+m\b", re.IGNORECASE
)


def casefold_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, Unicode form and trailing full stops."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def infer_quantity(name: str) -> Quantity:
    """Infer the quantity from the keywords in `name` after its last colon."""
    return _match_quantity(name.rpartition(":")[2])


@lru_cache(maxsize=4096)
def _match_quantity(measure: str) -> Quantity:
    words = {word.rstrip("0123456789") for word in split_words(measure)}
    if words & NON_TRAFFIC_WORDS:
        return Quantity.OTHER
    if {"v", "kfz"} <= words:  # German notation: q is the flow of vehicles, and v their speed
        return Quantity.SPEED
    if BAND.search(measure):
        return Quantity.COUNT
    return next((key for key, keywords in QUANTITY_KEYWORDS.items() if words & keywords), Quantity.OTHER)


def parse_quantity(text: str) -> Quantity:
    """Parse the `--quantity` value `text`, or raise RoadwordError."""
    quantity = infer_quantity(text)
    if quantity is Quantity.OTHER and normalize_name(text) != "other":
        raise RoadwordError(f"unknown quantity {text!r}; choose from {', '.join(Quantity)}")
    return quantity


def infer_variable(name: str, categorical: bool = False) -> Variable:
    """Infer the sensor and quantity from a `name` such as `A1:speed`, `north_flow` or `speed_6005`."""
    quantity = Quantity.OTHER if categorical else infer_quantity(name)
    if ":" in name:
        sensor = name.rpartition(":")[0]
    elif quantity is Quantity.OTHER:
        sensor = "" if categorical or WEATHER_WORDS.intersection(split_words(name)) else name
    else:
        sensor = _remove_stop_words(UNITS_AND_CLASSES.sub("", name))
    return Variable(name, sensor, quantity, () if categorical else None)


def _remove_stop_words(name: str) -> str:
    def strip_word(word: re.Match[str]) -> str:
        stem = word[0].rstrip("0123456789")
        numbered = len(stem) > 3 and stem.lower() in STOP_WORDS  # speed2, but not the M25
        is_stop_word = len(word[0]) > 1 and word[0].lower() in STOP_WORDS
        return word[0][len(stem) :] if numbered or is_stop_word else word[0]

    return WORD.sub(strip_word, re.sub(r"(_s|_m|[_ ]km[_/]h)$", "", name)).strip(" _-./")


def encode_labels(variable: Variable, labels: Sequence[str]) -> tuple[Variable, list[int]]:
    """Return `variable` with `labels` added, and the code of each label. Matching is case-insensitive."""
    merged = list(variable.labels or ())
    codes = {casefold_name(label): code for code, label in enumerate(merged)}
    for label in sorted(labels):
        if codes.setdefault(casefold_name(label), len(merged)) == len(merged):
            merged.append(label)
    if len(merged) > MAX_LABELS:
        raise RoadwordError(f"{variable.name!r} has over {MAX_LABELS:,} labels; exclude it with --ignore")
    return msgspec.structs.replace(variable, labels=tuple(merged)), [codes[casefold_name(x)] for x in labels]


@lru_cache(maxsize=4096)
def _get_lane_or_class(measure: str) -> str:
    """Return the lane or vehicle class in `measure`, so that a truck count masks only truck speeds."""
    return "" if infer_quantity(measure) is Quantity.OTHER else casefold_name(infer_variable(measure).sensor)


def group_by_vehicle_count(variables: Sequence[Variable]) -> list[tuple[list[int], list[int]]]:
    """Group the columns of `variables` by sensor and lane or class, as (counts, speeds and journey times).

    Groups that lack either kind are omitted.
    """
    groups: dict[tuple[str, str], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for column, variable in enumerate(variables):
        if variable.quantity in (Quantity.COUNT, Quantity.SPEED, Quantity.JOURNEY_TIME):
            subgroup = _get_lane_or_class(variable.name.rpartition(":")[2])
            sensor = casefold_name(variable.sensor)
            key = (sensor, "" if subgroup == sensor else subgroup)
            groups[key][variable.quantity is not Quantity.COUNT].append(column)
    return [group for group in groups.values() if all(group)]


def mask_stale_values(values: Values, groups: list[tuple[list[int], list[int]]]) -> None:
    """In `values`, set each group's speeds and journey times to NaN where its counts are zero.

    A detector repeats its previous value when no vehicle passes.
    """
    for count_columns, dependent_columns in groups:
        is_zero_count = np.fmax.reduce(values[:, count_columns], axis=1) == 0
        for column in dependent_columns:
            np.putmask(values[:, column], is_zero_count, np.nan)
