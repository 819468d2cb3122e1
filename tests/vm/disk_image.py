"""Builds the guest's disk. The install steps run in a chroot, because the guest has no network."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.operations_page import REPOSITORY, read_code_block

SOURCE_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "roadword-tests/vm")
ROOT = CACHE_DIRECTORY / "root"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
INPUT_PATHS = "node models harness systemd .dev pyproject.toml constraints.txt README.md .python-version"
REINSTALL_COMMANDS = """
/opt/uv/bin/uv pip install --python /opt/roadword --reinstall-package roadword --no-deps .
/opt/roadword/bin/python -m compileall -q /opt/roadword/lib/python*/site-packages/roadword
roadword units /etc/systemd/system
"""


def build_disk_image(output_file):
    """Write an ext4 image with this checkout installed. Debian and the libraries are cached."""
    base_key = (SOURCE_DIRECTORY / "build-base").read_text()
    if not is_cached("base", base_key):
        shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)
        CACHE_DIRECTORY.mkdir(parents=True)
        subprocess.run([SOURCE_DIRECTORY / "build-base", CACHE_DIRECTORY], check=True)
        get_stamp_path("base").write_text(compute_digest(base_key))

    shutil.rmtree(ROOT / "checkout", ignore_errors=True)
    (ROOT / "checkout").mkdir()
    subprocess.run(["cp", "-a", *INPUT_PATHS.split(), ROOT / "checkout"], cwd=REPOSITORY, check=True)
    for path in "/etc/hosts", "/etc/resolv.conf", CA_BUNDLE:
        shutil.copyfile(path, f"{ROOT}{path}")
    commands = read_code_block("1. Install") + read_code_block("A roadside unit").splitlines()[0]
    install_key = commands + (REPOSITORY / "constraints.txt").read_text() + sys.version
    if is_cached("install", install_key):
        run_in_chroot(REINSTALL_COMMANDS)
    else:
        get_stamp_path("install").unlink(missing_ok=True)
        copy_interpreter()
        run_in_chroot("apt-get update\n" + commands)
        get_stamp_path("install").write_text(compute_digest(install_key))

    shutil.copytree(SOURCE_DIRECTORY / "guest_files", ROOT / "opt/test", dirs_exist_ok=True)
    run_in_chroot("systemctl enable /opt/test/test-agent.service")
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", ROOT, output_file, "4G"], check=True)


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def get_stamp_path(layer):
    return CACHE_DIRECTORY / f"{layer}.sha256"


def is_cached(layer, key):
    return get_stamp_path(layer).exists() and get_stamp_path(layer).read_text() == compute_digest(key)


def copy_interpreter():
    """Make this interpreter the guest's system-wide one. For a distribution's own, uv downloads another."""
    if sys.base_prefix in ("/usr", "/usr/local"):
        return
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    shutil.rmtree(ROOT / "opt/python", ignore_errors=True)
    shutil.copytree(sys.base_prefix, ROOT / "opt/python", symlinks=True)
    run_in_chroot(f"""
        ln -sf /opt/python/bin/{name} /usr/local/bin/
        ln -sf /opt/python/lib/{name} /usr/local/lib/
        {name} -m compileall -q -x '/(test|site-packages|idlelib)/' /opt/python/lib/{name}
    """)


def run_in_chroot(commands):
    """Run `commands` in the guest's checkout. The mounts and any started process end with the namespaces."""
    (ROOT / "etc/apt/apt.conf.d/assume-yes").write_text(
        'APT::Get::Assume-Yes "true";\nAPT::Install-Recommends "false";\n'
    )
    environment = {
        name: value for name, value in os.environ.items() if name.lower().endswith(("_proxy", "_index_url"))
    } | {
        "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
        "DEBIAN_FRONTEND": "noninteractive",
        "SSL_CERT_FILE": CA_BUNDLE,
        "PIP_CERT": CA_BUNDLE,
    }
    namespaces = ["unshare", "--pid", "--fork", "--mount-proc", f"--root={ROOT}", "--wd=/checkout"]
    subprocess.run([*namespaces, "sh", "-exc", commands], env=environment, check=True)
