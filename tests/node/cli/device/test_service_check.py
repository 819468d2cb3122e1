"""`roadword check` against a unit's properties. `make test-vm` reads them from a running systemd."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from roadword.node.cli.device import service_check
from roadword.node.cli.device.service_check import validate_unit
from roadword.node.common.errors import RoadwordError

PROPERTIES = {
    "Id": "roadword-roadside.service",
    "User": "nobody",
    "ExecStart": "{ path=/opt/roadword/bin/roadword ; argv[]=/opt/roadword/bin/roadword run }",
    "StateDirectory": "roadword",
    "RuntimeDirectory": "roadword",
}
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing the user needs root")


@pytest.fixture
def public_directory():
    """A directory that other users can reach, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.mark.parametrize(
    ("changes", "directory", "cause"),
    [
        ({"User": "no-such-user"}, "/var/lib/roadword", "useradd --system no-such-user"),
        ({"ExecStart": "{ path=/root/venv/bin/roadword ; }"}, "/var/lib/roadword", "cannot read /root/venv"),
        ({}, "/srv/site", "ReadWritePaths=/srv/site"),
        ({}, "/var/lib/roadword-site", "ReadWritePaths=/var/lib/roadword-site"),
    ],
)
def test_unit_that_cannot_start_or_write_is_rejected(changes, directory, cause):
    with pytest.raises(RoadwordError, match=cause):
        validate_unit(PROPERTIES | changes, [Path(directory)])


@requires_root
def test_file_of_a_previous_user_is_rejected_unless_the_unit_changes_its_owner(tmp_path, monkeypatch):
    monkeypatch.setitem(service_check.MANAGED_PARENTS, "StateDirectory", (tmp_path,))
    (state := tmp_path / "roadword").mkdir()
    (state / "node.sqlite").touch()
    validate_unit(PROPERTIES, [state])  # systemd corrects a directory of another user, recursively
    os.chown(state, pwd.getpwnam("nobody").pw_uid, -1)
    with pytest.raises(RoadwordError, match=r"cannot write .*node\.sqlite"):
        validate_unit(PROPERTIES, [state])
    validate_unit(PROPERTIES | {"ExecStartPre": "{ path=/bin/chown ; }"}, [state])


@requires_root
@pytest.mark.parametrize("changes", [{}, {"User": "no-such-user", "DynamicUser": "yes"}])
def test_read_write_path_is_tested_as_the_units_user(public_directory, changes):
    properties = PROPERTIES | changes | {"ReadWritePaths": f"-{public_directory}"}
    site = public_directory / "site"
    with pytest.raises(RoadwordError, match=f"cannot write {public_directory};"):
        validate_unit(properties, [site])
    public_directory.chmod(0o777)
    validate_unit(properties, [site])
    site.mkdir()
    site.chmod(0o777)
    (site / "site.json").touch(0o600)
    with pytest.raises(RoadwordError, match=r"site\.json"):
        validate_unit(properties, [site])
