"""Valhalla tiles, for benchmarks, scoring and tests. It needs pyvalhalla."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import osmium


def write_sorted_pbf(source: Path, path: Path) -> Path:
    """Write the OSM file `source` to `path` as sorted PBF, which routers need."""
    merger = osmium.MergeInputReader()
    merger.add_file(str(source))
    with osmium.SimpleWriter(path, overwrite=True) as writer:
        merger.apply(writer)
    return path


def build_tiles(source: Path, directory: Path, **options: object) -> Path:
    """Build tiles from the OSM file `source` in `directory`, and return their valhalla.json.

    `options` are added to its table `mjolnir`.
    """
    import valhalla

    (tile_directory := directory / "valhalla_tiles").mkdir(parents=True, exist_ok=True)
    config: Any = valhalla.get_config(tile_extract="", tile_dir=tile_directory)
    # Not `|=`: the nested tables are shared with pyvalhalla's defaults.
    config["mjolnir"] = (
        config["mjolnir"]
        | options
        | {
            "concurrency": 1,
            "tile_extract": str(directory / "valhalla_tiles.tar"),
            "traffic_extract": str(directory / "traffic.tar"),
        }
    )
    (config_file := directory / "valhalla.json").write_text(json.dumps(config))
    run_program("valhalla_build_tiles", config_file, write_sorted_pbf(source, directory / "map.osm.pbf"))
    pack_tiles(config_file)
    return config_file


def pack_tiles(config_file: Path) -> None:
    """Write the tar file of the tiles that `config_file` configures, and an empty traffic.tar."""
    command = [sys.executable, "-m", "valhalla.valhalla_build_extract", "--overwrite", "--with-traffic"]
    subprocess.run([*command, "-c", config_file], check=True, capture_output=True)


def run_program(name: str, config_file: Path, *arguments: str | Path) -> None:
    """Run Valhalla's program `name` with `config_file` and `arguments`."""
    import valhalla

    program = Path(valhalla.__file__).parent / "bin" / name
    subprocess.run([program, "-c", config_file, *arguments], check=True, capture_output=True)
