import json
import shutil

import pytest
from support.office import run_command
from support.routers import BYPASS_OSM, ValhallaRouter
from support.stored_times import write_times_file

from roadword.harness.valhalla_tiles import build_tiles
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.sources import open_map


class BypassMap:
    """BYPASS_OSM and its map. `jam` is the eastbound segment that the bypass avoids, of about 1,200 m."""

    def __init__(self, directory):
        self.source, self.path = directory / "bypass.osm", directory / "bypass.map"
        self.source.write_text(BYPASS_OSM)
        self.roads = open_map(self.source)
        self.jam = find_segment_between(self.roads, 2, 5)
        save_map(self.roads, self.path)

    def export(self, name, source, output, *options):
        """Run `roadword export`, and return its counts. `source` may be times by segment index."""
        if isinstance(source, dict):
            source = write_times_file(output.with_name("times.csv"), self.roads, source)
        text = run_command(
            "export", name, "--map", self.path, "--times", source, "-o", output, "--json", *options
        )
        return json.loads(text[text.index("{") :])

    def get_error(self, name, source, output, *options):
        return run_command(
            "export", name, "--map", self.path, "--times", source, "-o", output, *options, exit_code=1
        )


@pytest.fixture(scope="session")
def bypass(tmp_path_factory):
    return BypassMap(tmp_path_factory.mktemp("bypass"))


@pytest.fixture(scope="session")
def original_tiles(bypass, tmp_path_factory):
    return build_tiles(bypass.source, tmp_path_factory.mktemp("valhalla")).parent


@pytest.fixture
def tiles(original_tiles, tmp_path):
    """A directory with valhalla.json, the tiles of `bypass`, and an empty traffic.tar."""
    directory = shutil.copytree(original_tiles, tmp_path / "valhalla")
    config_file = directory / "valhalla.json"
    config_file.write_text(config_file.read_text().replace(str(original_tiles), str(directory)))
    return directory


@pytest.fixture
def router(tiles):
    """A running Valhalla."""
    return ValhallaRouter(tiles / "valhalla.json")
