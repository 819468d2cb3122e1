"""A damaged site is detected, is never overwritten, and can be repaired."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.site_import import read_columns, read_files

from roadword.node.advisor.history import Event, Reading, Site, TimeGrid, store
from roadword.node.advisor.history.export import export_csv
from roadword.node.advisor.history.integrity import UNSEALED
from roadword.node.advisor.history.repair import repair_site
from roadword.node.advisor.history.variables import infer_variable
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError

START_S = 1_710_316_800
STEP_COUNT = 2000


def create_site(directory, names=("a:speed", "b:count"), step_count=STEP_COUNT, version=2):
    """Create a site in which every speed is 50 and every count is 0."""
    directory.mkdir()
    values = np.tile(np.float32([50 * ("speed" in name) for name in names]), (step_count, 1))
    manifest = store.Manifest(
        2, TimeGrid(START_S, 300, step_count), variables=tuple(map(infer_variable, names))
    )
    store.rewrite_values(directory, manifest, values)
    if version == 1:
        content = json.loads((directory / "site.json").read_text()) | {"version": 1}
        for key in "crc32", "evictions", "evicted_steps":
            del content[key]
        (directory / "site.json").write_text(json.dumps(content))
        (directory / "site.backup.json").unlink()
        (directory / "checksums-1.u64").unlink()
    return directory


def overwrite_bytes(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def run_history(*arguments):
    return CliRunner().invoke(main, ["history", *map(str, arguments)])


def assert_commands_reject(directory):
    before, source = read_files(directory), directory.with_name("new.csv")
    source.write_text("time,a:speed\n2024-03-13 08:00,1\n2024-03-13 08:05,2\n")
    for arguments in [
        ("import", source, "--into", directory),
        ("import", "--into", directory, "--limit-mb", 1),
        ("export", directory, "-o", directory.with_name("out.csv")),
        ("info", directory),
    ]:
        result = run_history(*arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
        assert "damaged" in result.stderr and "history repair" in result.stderr
    with pytest.raises(store.DamagedSiteError):
        Site.create(directory)
    assert read_files(directory) == before


DAMAGE_CASES = {  # name: (function that applies the damage, number of steps lost)
    "lost manifest": (lambda d: (d / "site.json").unlink(), 0),
    "empty manifest": (lambda d: (d / "site.json").write_bytes(b""), 0),
    "altered step count": (lambda d: replace_text(d / "site.json", '"steps":2000', '"steps":1000'), 0),
    "altered name": (lambda d: replace_text(d / "site.json", "a:speed", "c:speed"), 0),
    "altered version": (lambda d: replace_text(d / "site.json", '"version":2', '"version":3'), 0),
    "zeroed page": (lambda d: overwrite_bytes(d / "values-1.f32", 4096, bytes(4096)), 172),
    "zeroed cell": (lambda d: overwrite_bytes(d / "values-1.f32", 24 * 1999, bytes(4)), 1),
    "flipped bit": (lambda d: overwrite_bytes(d / "values-1.f32", 24, b"\1"), 1),
    "truncated values": (lambda d: (p := d / "values-1.f32").write_bytes(p.read_bytes()[:-30]), 2),
    "lost checksums": (lambda d: (d / "checksums-1.u64").unlink(), 0),
    "zeroed checksums": (lambda d: overwrite_bytes(d / "checksums-1.u64", 0, bytes(4096)), 0),
}


@pytest.mark.parametrize("kind", DAMAGE_CASES)
def test_damage_is_rejected_and_then_repaired(tmp_path, kind):
    directory, (apply_damage, lost_count) = create_site(tmp_path / "site"), DAMAGE_CASES[kind]
    apply_damage(directory)
    assert_commands_reject(directory)
    originals = read_files(directory)
    assert json.loads(run_history("repair", directory, "--json").stdout)["cleared_steps"] == lost_count
    assert read_files(directory / "damaged-1") == originals
    values = Site(directory).values()
    assert values[~np.isnan(values[:, 0])].tolist() == [[50, 0]] * (STEP_COUNT - lost_count)
    assert "is intact" in run_history("repair", directory).stdout


@pytest.mark.parametrize("is_outdated", [False, True])
def test_a_lost_or_outdated_manifest_is_restored_with_later_appends(tmp_path, is_outdated):
    site = Site(create_site(tmp_path / "site"))
    old_manifest = (site.directory / "site.json").read_bytes()
    site.record(Event(START_S, cause="crash"))
    for name in "new:speed", "a:speed", "a:speed":
        site.append([Reading(site.grid.end_s + 300, name, 7)])
    (site.directory / "site.json").unlink()
    if is_outdated:
        (site.directory / "site.json").write_bytes(old_manifest)
    assert_commands_reject(site.directory)
    repair_site(site.directory)
    repaired = Site(site.directory)
    np.testing.assert_array_equal(repaired.values(), site.values())
    assert (repaired.events, repaired.variables) == (site.events, site.variables)


@pytest.mark.parametrize("kind", ["zeroed cell", "truncated values"])
def test_an_open_site_does_not_overwrite_later_damage(tmp_path, kind):
    site = Site(create_site(tmp_path / "site"))
    DAMAGE_CASES[kind][0](site.directory)
    before = read_files(site.directory)
    for names in ["b:count"], [f"new{number}:speed" for number in range(20)]:  # in place, and by a rewrite
        with pytest.raises(store.DamagedSiteError):
            site.append([Reading(site.grid.end_s, name, 1) for name in names])
    with pytest.raises(store.DamagedSiteError):
        export_csv(site, tmp_path / "out.csv")
    assert read_files(site.directory) == before


def test_an_interrupted_append_is_not_damage(tmp_path):
    directory = create_site(tmp_path / "site")
    overwrite_bytes(directory / "checksums-1.u64", 0, UNSEALED.tobytes())
    overwrite_bytes(directory / "values-1.f32", 0, np.float32(40).tobytes())
    overwrite_bytes(directory / "values-1.f32", 24 * STEP_COUNT, np.float32([np.nan] * 6 + [0] * 3).tobytes())
    site = Site(directory)
    site.append([Reading(site.grid.end_s + 600, "a:speed", 30)])
    np.testing.assert_array_equal(Site(directory).values()[[0, -2, -1], 0], [40, np.nan, 30])


def test_other_generations_and_other_sites_are_not_overwritten(tmp_path, import_texts):
    directory = create_site(tmp_path / "site")
    (directory / "values-2.f32").write_bytes(b"recoverable")
    import_texts("time,new\n2024-03-13 08:00,1\n")
    assert (directory / "values-2.f32").read_bytes() == b"recoverable"
    other = create_site(tmp_path / "other")
    assert "overwrite" in run_history("export", directory, "-o", other / "values-1.f32").stderr


def test_version_1_is_migrated_by_the_first_append(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("site_v1"), tmp_path / "site")
    old = Site(directory)
    Site(directory).append([Reading(old.grid.end_s + 300, "a_speed", 0)])
    site = Site(directory)
    assert (site.manifest.version, site.events, site.places) == (2, old.events, old.places)
    assert read_columns(site) == {"a_speed": [50, None, 0], "sky": ["Rain", "Fog", None]}
    overwrite_bytes(directory / "values-1.f32", 0, bytes(4))
    assert_commands_reject(directory)


@pytest.mark.parametrize("variable_count", [2, 300, 3000])
def test_a_zeroed_page_is_detected_in_version_1(tmp_path, variable_count):
    names = [f"s{number}:speed" for number in range(variable_count)]
    directory = create_site(tmp_path / "site", names, 600, version=1)
    overwrite_bytes(directory / "values-1.f32", 3 * 4096, bytes(4096))  # includes spare columns
    assert_commands_reject(directory)
    repair_site(directory)
    assert np.nanmin(Site(directory).values()) == 50


def test_a_row_of_zero_speeds_is_valid_in_version_1(tmp_path):
    directory = create_site(tmp_path / "site", [f"s{number}:speed" for number in range(2100)], 9, version=1)
    overwrite_bytes(directory / "values-1.f32", 7 * Site(directory).manifest.width * 4, bytes(2100 * 4))
    assert Site(directory).values().max(axis=1).tolist() == [50] * 7 + [0, 50]
    assert repair_site(directory).originals_directory is None


def test_zero_counts_are_valid_in_version_1(tmp_path):
    directory = create_site(tmp_path / "site", [f"s{number}:count" for number in range(3000)], 9, version=1)
    assert not Site(directory).values().any()


def test_version_1_values_without_a_manifest_are_preserved(tmp_path):
    directory = create_site(tmp_path / "site", version=1)
    (directory / "site.json").unlink()
    assert_commands_reject(directory)
    with pytest.raises(RoadwordError, match="restore that from a backup"):
        repair_site(directory)
    assert list(read_files(directory)) == ["values-1.f32"]
