"""A cached 64-bit ARM Python under QEMU's user-mode emulation, which imports this checkout."""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "roadword-tests/arm")
BUILD_SCRIPT = Path(__file__).with_name("build-environment")
TIMEOUT_S = 1800


def build_environment():
    if not (shutil.which("qemu-aarch64-static") and Path("/usr/aarch64-linux-gnu/lib").is_dir()):
        pytest.exit("install these Debian packages: qemu-user-static libc6-arm64-cross", 1)
    inputs = BUILD_SCRIPT, REPOSITORY / "constraints.txt", REPOSITORY / ".python-version"
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, inputs))).hexdigest()
    stamp_path = CACHE_DIRECTORY / "inputs.sha256"
    if stamp_path.exists() and stamp_path.read_text() == digest:
        return
    if not shutil.which("micromamba"):
        pytest.exit("install micromamba, which provides the ARM Python", 1)
    shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)
    arguments = CACHE_DIRECTORY, sys.executable, os.environ.get("UV", "uv")
    subprocess.run([BUILD_SCRIPT, *arguments], cwd=REPOSITORY, check=True)
    stamp_path.write_text(digest)


@pytest.fixture(scope="session")
def run_python(tmp_path_factory):
    """Return a function that runs the Python of "arm" or "host" with arguments, and returns its output."""
    build_environment()
    # The release number and the entry points, which an import from the checkout lacks.
    metadata_directory = tmp_path_factory.mktemp("metadata") / "roadword.dist-info"
    metadata_directory.mkdir()
    for name in "METADATA", "entry_points.txt":
        (metadata_directory / name).write_text(distribution("roadword").read_text(name))
    shared_variables = {"PYTHONPATH": f"{REPOSITORY / '.dev'}:{metadata_directory.parent}"}
    arm_variables = {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("numba"))}

    def run(machine, *arguments, stdin=b""):
        is_arm = machine == "arm"
        return subprocess.check_output(
            [CACHE_DIRECTORY / "bin/python-arm" if is_arm else sys.executable, *arguments],
            input=stdin,
            env=os.environ | shared_variables | (arm_variables if is_arm else {}),
            timeout=TIMEOUT_S,
        )

    assert run("arm", "-c", "import platform; print(platform.machine())").strip() == b"aarch64"
    return run
