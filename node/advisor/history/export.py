"""Exports a site's history as CSV, and summarizes a site."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history.key_words import EVENT_WORDS, ID_NOUNS, ID_WORDS, SUBGROUPS
from roadword.node.advisor.history.site import Site
from roadword.node.advisor.history.store import CELL, get_block_rows
from roadword.node.advisor.history.variables import WEATHER_WORDS, Quantity, Values, Variable, infer_quantity
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.tabular.headings import AXIS_NAMES, split_words

SMALL_INT_LIMIT = 10_000  # non-negative integers below this are their own token codes
MISSING, LABEL, TIME, END = range(SMALL_INT_LIMIT, SMALL_INT_LIMIT + 4)
# The words that can give another role to a heading that also names a quantity or the weather.
ROLE_WORDS = {*ID_NOUNS, *ID_WORDS, *SUBGROUPS, *EVENT_WORDS, "duration", "point"}
ROLE_WORDS.update(*(names.split("|") for names in AXIS_NAMES.values()))


def export_csv(site: Site, path: Path, progress: Callable[[float], None] = lambda fraction: None) -> None:
    """Write the history of `site` to `path`. `progress` receives the completed fraction."""
    site.check_output_path(path)
    site.verify_values()
    values, grid = site.values(), site.grid
    block_rows = get_block_rows(values.shape[1])
    labels = {
        column: np.array([cell.encode() for cell in (*_escape_labels(variable.labels), "")], object)
        for column, variable in enumerate(site.variables)
        if variable.labels is not None
    }
    tokens = np.array([f",{number}" for number in range(SMALL_INT_LIMIT)] + [",", ",%s", "%s", "\n"], "S8")
    with open_atomic(path) as file:
        file.write(_format_header(site.variables).encode())
        for start in range(0, grid.steps, block_rows):
            block = values[start : start + block_rows]
            texts = np.empty((len(block), 1 + len(labels)), object)
            texts[:, 0] = [grid.format(grid.get_time_s(start + row)).encode() for row in range(len(block))]
            for index, (column, names) in enumerate(labels.items(), 1):
                texts[:, index] = names[np.nan_to_num(block[:, column], nan=-1).astype(int)]
            file.write(_build_template(block, list(labels), tokens) % tuple(texts.flat))
            progress(start / grid.steps)


def _format_header(variables: Sequence[Variable]) -> str:
    """Return the header line. If an import could take a variable for a key, a time or a position, all names
    are quoted: that is the same CSV, and the import then infers no role from them.
    """
    cells = [escape_text_cell(variable.name) for variable in variables]
    last_measure = max((index for index, v in enumerate(variables) if _is_measure(v.name)), default=0)
    if any(_is_ambiguous(variable, index < last_measure) for index, variable in enumerate(variables)):
        cells = [cell if cell.startswith('"') else f'"{cell}"' for cell in cells]
    return ",".join(["time", *cells]) + "\n"


def _is_measure(name: str) -> bool:
    is_weather = not WEATHER_WORDS.isdisjoint(split_words(name))
    return is_weather or infer_quantity(name) is not Quantity.OTHER or name in ("value", "val", "reading")


def _is_ambiguous(variable: Variable, precedes_measure: bool) -> bool:
    words = set(split_words(variable.name))
    if re.search(r"\S:\S", variable.name):
        return False
    if _is_measure(variable.name):
        is_time = "time" in words and words.isdisjoint(("travel", "journey"))
        return is_time or bool(words & ROLE_WORDS) or (variable.categorical and not words & WEATHER_WORDS)
    return variable.categorical or precedes_measure or not re.fullmatch(r"[A-Za-z]{0,2}\d+", variable.name)


def _build_template(block: Values, label_columns: list[int], tokens: NDArray[np.bytes_]) -> bytes:
    """Return `block` as CSV, with %s for each time and label. Each distinct number is formatted once."""
    codes = np.empty((len(block), block.shape[1] + 2), np.int32)
    cells = codes[:, 1:-1]
    cells[:] = np.fmin(block, MISSING).clip(0)
    needs_formatting = (block >= SMALL_INT_LIMIT) | (cells.astype(np.float32) != block) & ~np.isnan(block)
    distinct = np.unique(numbers := block[needs_formatting])
    cells[needs_formatting] = len(tokens) + distinct.searchsorted(numbers)
    codes[:, 0], cells[:, label_columns], codes[:, -1] = TIME, LABEL, END
    formatted = np.array([f",{text}".removesuffix(".0") for text in distinct.astype(str).tolist()], "S")
    return np.concatenate([tokens, formatted]).take(codes).tobytes().translate(None, b"\0")


def _escape_labels(labels: Sequence[str]) -> list[str]:
    """Return `labels` as CSV cells. Unless all are integers, those that start with a digit are marked as
    text, so that neither a spreadsheet nor an import reads them as numbers or dates.
    """
    is_mixed = not all(map(str.isdecimal, labels))
    return [escape_text_cell(label, is_mixed) for label in labels]


def escape_text_cell(text: str, mark_numbers: bool = False) -> str:
    """Quote `text` as a CSV cell, escaped so that a spreadsheet does not evaluate it as a formula."""
    if re.match(r"'*[=+\-@]|'+[\d.]", text) or (mark_numbers and re.match(r"[\d.]", text)):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;|\t\r\n]', text) else text


def summarize_site(site: Site) -> dict[str, Any]:
    """Return the JSON document of `roadword history info` for `site`."""
    grid, values = site.grid, site.values()
    missing = np.zeros(values.shape[1], np.int64)
    for start in range(0, grid.steps, 4096):
        missing += np.isnan(values[start : start + 4096]).sum(axis=0)
    return {
        "start": grid.format(grid.start_s) if grid.steps else None,
        "end": grid.format(grid.end_s) if grid.steps else None,
        "step_s": grid.step_s,
        "steps": grid.steps,
        "timezone": grid.timezone,
        "sensors": len(site.sensors),
        "positions": len(site.places),
        "street_names": len(site.street_names),
        "adjacent_pairs": len(site.adjacency),
        "events": len(site.events),
        "size_mb": round(grid.steps * site.manifest.width * CELL.itemsize / 2**20, 2),
        "limit_mb": site.manifest.limit_mb,
        "evicted_steps": site.manifest.evicted_steps,
        "evictions": [eviction.format_message(grid) for eviction in site.manifest.evictions],
        "variables": [
            msgspec.structs.asdict(v) | {"congested_when": v.congested_when, "readings": grid.steps - gaps}
            for v, gaps in zip(site.variables, missing.tolist(), strict=True)
        ],
    }
