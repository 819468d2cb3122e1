"""Imports a DataFrame as `roadword history import` does a file."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roadword.node.advisor.history import Site
from roadword.node.advisor.history.frames import flatten_columns
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from pandas import DataFrame


def import_frame(frame: DataFrame, directory: str | Path, **options: Any) -> Site:
    """Import `frame` into the site in `directory`, and return the site. `options` are `ImportOptions`."""
    import pyarrow as pa

    from roadword.node.advisor.importing.importer import import_files
    from roadword.node.advisor.importing.options import ImportOptions

    frame = flatten_columns(frame)
    # pandas reads a trailing separator as an empty column named "Unnamed: N". A file import omits it.
    is_unnamed = frame.columns.astype(str).str.fullmatch(r"Unnamed: \d+")
    if is_unnamed.any():
        frame = frame.loc[:, ~(is_unnamed & frame.isna().all().to_numpy())]
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        names = frame.index.names if any(frame.index.names) or frame.index.nlevels > 1 else ["time"]
        # An index level that is also a column, as after `set_index(drop=False)`, is redundant.
        levels = [level for level, name in enumerate(names) if name not in frame.columns]
        frame = frame.rename_axis(list(names)).reset_index(levels)
    zones = (pa.timestamp("s", getattr(dtype, "tz", None)).tz for dtype in frame.dtypes)
    if not (Path(directory).exists() and any(Path(directory).iterdir())):
        options.setdefault("timezone", next(filter(None, zones), None))
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "DataFrame.parquet")
        try:
            frame.to_parquet(path, index=False)
        except (TypeError, ValueError) as error:
            raise RoadwordError(
                f"each column of the DataFrame needs one type and its own name: {error}"
            ) from None
        try:
            import_files([path], directory, ImportOptions(**options))
        except RoadwordError as error:
            error.args = (str(error).replace(str(path), "the DataFrame"),)
            raise
    return Site(directory)


def to_site(source: Site | DataFrame) -> Site:
    """Return `source` if it is a site, or else a temporary site that is deleted with the returned object."""
    if isinstance(source, Site):
        return source
    if not hasattr(source, "to_parquet"):
        raise RoadwordError(f"expected a Site or a pandas DataFrame, got {type(source).__name__}")
    directory = tempfile.mkdtemp(prefix="roadword-")
    try:
        site = import_frame(source, directory)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    weakref.finalize(site, shutil.rmtree, directory, ignore_errors=True)
    return site
