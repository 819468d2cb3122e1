"""Small and large benchmark inputs: real files if available, and generated files otherwise."""

from pathlib import Path
from typing import NamedTuple

from roadword.harness.interventions import simulate_site
from roadword.node.advisor.history.export import export_csv
from roadword.node.roads.sketch import to_lon_lat

BLOCK_M = 120


class InputSize(NamedTuple):
    name: str
    scale: int  # multiplies the workload options, such as --vehicles
    real_map: str
    blocks: int  # per side of the generated map, if `real_map` is missing
    real_readings: str
    weeks: int  # of generated readings, if `real_readings` is missing


SMALL = InputSize("small", 1, "maps/chicago_kennedy.osm", 20, "sensors/uk_a40/a40_2013.csv.gz", 2)
LARGE = InputSize("large", 10, "maps/porto.osm.pbf", 150, "sensors/aarhus/traffic[_M]*", 52)


def prepare_map(size: InputSize, data_directory: Path | None, directory: Path) -> Path:
    """Return the real map of `size` under `data_directory`, or else write a grid to `directory`."""
    if data_directory and (data_directory / size.real_map).exists():
        return data_directory / size.real_map
    indices, lines = range(size.blocks + 1), ['<osm version="0.6">']
    ids = [[1 + row * len(indices) + column for column in indices] for row in indices]
    for row in indices:
        for column in indices:
            lon, lat = to_lon_lat((column * BLOCK_M, row * BLOCK_M))
            lines.append(f'<node id="{ids[row][column]}" lat="{lat:.7f}" lon="{lon:.7f}"/>')
    for way_id, street in enumerate([*ids, *zip(*ids, strict=True)], 1):
        nodes = "".join(f'<nd ref="{node}"/>' for node in street)
        name = f'<tag k="name" v="Street {way_id}"/>'
        highway = "residential" if way_id % 5 else "primary"
        lines.append(f'<way id="{way_id}">{nodes}<tag k="highway" v="{highway}"/>{name}</way>')
    (source := directory / "grid.osm").write_text("\n".join([*lines, "</osm>"]))
    return source


def prepare_readings(size: InputSize, data_directory: Path | None, directory: Path) -> list[Path]:
    """Return the real files of `size` under `data_directory`, or else write a CSV file to `directory`."""
    if data_directory and (files := sorted(data_directory.glob(size.real_readings))):
        return files
    export_csv(simulate_site(directory / "simulated", weeks=size.weeks), file := directory / "simulated.csv")
    return [file]
