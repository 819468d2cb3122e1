"""Helpers for tests that import tables into a site and inspect the result."""

import math
from itertools import count

from roadword.node.advisor.history import Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions


class TextImporter:
    """Imports texts as CSV files into sites under `directory`. `summary` is the last import's result."""

    def __init__(self, directory):
        self.directory, self.summary = directory, None
        self._file_numbers = count()

    def __call__(self, *texts, into="site", **options):
        files = [self.directory / f"file{next(self._file_numbers)}.csv" for _ in texts]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        self.summary = import_files(files, self.directory / into, ImportOptions(**options))
        return Site(self.directory / into)


def read_columns(site):
    """Return the values of `site` by variable name, with labels as text and None where missing."""
    return {
        variable.name: [_decode_value(variable, value) for value in column]
        for variable, column in zip(site.variables, site.values().T.tolist(), strict=True)
    }


def _decode_value(variable, value):
    if math.isnan(value):
        return None
    return variable.labels[int(value)] if variable.categorical else round(value, 3)


def read_files(directory):
    """Return the bytes of each file in `directory`, by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
