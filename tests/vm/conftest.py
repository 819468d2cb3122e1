"""One guest for all tests: a device that follows docs/operations.md, and a peer in a network namespace."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from vm.deployment import Deployment
from vm.disk_image import build_disk_image
from vm.guest import boot_guest

PACKAGES_BY_COMMAND = {
    "qemu-system-x86_64": "qemu-system-x86",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
}


@pytest.fixture(scope="session")
def deployment():
    if missing := [package for command, package in PACKAGES_BY_COMMAND.items() if not shutil.which(command)]:
        pytest.exit(f"install these Debian packages: {' '.join(missing)}", 1)
    if os.geteuid():
        pytest.exit("run as root: the guest's disk is built in a chroot", 1)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        build_disk_image(directory / "disk.img")
        with boot_guest(directory) as guest:
            deployment = Deployment(guest, directory)
            deployment.install_nodes()
            yield deployment


@pytest.fixture(autouse=True)
def print_journal(deployment):
    """Print the guest's log, which pytest shows with a failure."""
    yield
    print(deployment.guest.run("journalctl --cursor-file=/run/cursor --lines=80 --no-hostname"))
