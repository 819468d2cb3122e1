from itertools import count

import pytest

from roadword.node.advisor.history import Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions


@pytest.fixture
def load(tmp_path):
    """Imports texts as files, and opens the site. `load.done` is what the import reported."""
    numbers = count()

    def load(*texts, into="site", **options):
        files = [tmp_path / f"file{next(numbers)}.csv" for _ in texts]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        load.done = import_files(files, tmp_path / into, ImportOptions(**options))
        return Site(tmp_path / into)

    return load


@pytest.fixture
def contents():
    """A site's values by variable, with labels as text and None for missing."""

    def contents(site):
        return {
            v.name: [None if x != x else v.labels[int(x)] if v.categorical else round(x, 3) for x in column]
            for v, column in zip(site.variables, site.values().T.tolist(), strict=True)
        }

    return contents
