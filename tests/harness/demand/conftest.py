import pytest

from roadword.node.roads.mapfile import save_map


@pytest.fixture(scope="session")
def map_file(router, tmp_path_factory):
    save_map(router.roads, path := tmp_path_factory.mktemp("map") / "city.map")
    return str(path)


@pytest.fixture
def write_file(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write
