"""Finds the tiles of a Valhalla graph, in a directory or a tar file."""

import json
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError

DEFAULT_NAMES = ("valhalla.json", "valhalla_tiles.tar", "tiles.tar", "valhalla_tiles", "tiles")
TILE_SIZES_DEG = (4.0, 1.0, 0.25)  # by level; level 3 has only transit
LEVEL_BITS = 3
MARGIN = 0.2  # in tiles: an edge is stored where it starts, which may be outside the map
_TILE_NAME = re.compile(r"(?:^|/)([0-2])((?:/\d{3}){2,3})\.gph$")


class TileFile(NamedTuple):
    """The `size` bytes at `offset` in the file `path`."""

    path: Path
    name: str  # such as 2/000/756/425.gph
    offset: int
    size: int

    def read_bytes(self, limit: int | None = None) -> bytes:
        """Return the tile, or at most its first `limit` bytes."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(min(self.size, limit or self.size))


type TileSet = dict[int, TileFile]  # by tile id: the level in the low bits, then the index in that level


def find_tiles_path(tiles: Path | None, output: Path) -> Path:
    """Return the directory or tar file that `tiles` is or configures. By default it is beside `output`."""
    tiles = tiles or next(filter(Path.exists, (output.parent / name for name in DEFAULT_NAMES)), None)
    if not tiles:
        raise RoadwordError(
            f"no Valhalla tiles are beside {output}; "
            "set --tiles, or an office's valhalla.tiles, to their directory, tar file or valhalla.json"
        )
    if tiles.suffix != ".json":
        return tiles
    try:
        section = json.loads(tiles.read_bytes())["mjolnir"]
        paths = [tiles.parent / section[key] for key in ("tile_extract", "tile_dir") if section.get(key)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise RoadwordError(f"{tiles}: not a Valhalla configuration, which has a `mjolnir` object") from error
    # A container's paths do not exist on its host, where the files are beside the configuration.
    for path in filter(Path.exists, [*paths, *(tiles.with_name(path.name) for path in paths if path.name)]):
        return path
    raise RoadwordError(f"{tiles}: neither mjolnir.tile_extract nor mjolnir.tile_dir exists")


def list_tiles(path: Path) -> TileSet:
    """Return the road tiles in the directory or uncompressed tar file `path`."""
    if path.is_dir():
        files = [TileFile(x, x.as_posix(), 0, x.stat().st_size) for x in path.glob("[0-2]/**/*.gph")]
    elif not path.is_file():
        raise RoadwordError(f"{path}: no such directory or tar file")
    else:
        try:
            with tarfile.open(path, "r:") as archive:
                files = [TileFile(path, x.name, x.offset_data, x.size) for x in archive if x.isfile()]
        except tarfile.TarError as error:
            raise RoadwordError(
                f"{path}: not an uncompressed tar file of Valhalla tiles ({error})"
            ) from error
    tiles = {
        int(match[1]) | int(match[2].replace("/", "")) << LEVEL_BITS: file._replace(name=match[0].lstrip("/"))
        for file in files
        if (match := _TILE_NAME.search(file.name))
    }
    if not tiles:
        raise RoadwordError(f"{path}: it has no Valhalla tiles, which are named like 2/000/756/425.gph")
    return tiles


def split_tile_id(tile_id: int) -> tuple[int, int]:
    """Return the level of `tile_id`, and its index in that level."""
    return tile_id % 2**LEVEL_BITS, tile_id >> LEVEL_BITS


def is_tile_near(tile_id: int, bounds: tuple[float, float, float, float]) -> bool:
    """Return whether the tile is within MARGIN of `bounds`: west, south, east and north."""
    level, index = split_tile_id(tile_id)
    size_deg, (west, south, east, north) = TILE_SIZES_DEG[level], bounds
    row, column = divmod(index, round(360 / size_deg))
    return all(
        low / size_deg - 1 - MARGIN <= position <= high / size_deg + MARGIN
        for position, low, high in ((column, west + 180, east + 180), (row, south + 90, north + 90))
    )
