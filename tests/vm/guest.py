"""A QEMU guest with one CPU and no network device, which runs shell commands."""

import base64
import json
import socket
import subprocess
from contextlib import contextmanager

from vm.disk_image import CACHE_DIRECTORY

from roadword.harness.bench.polling import wait_until

COMMAND_TIMEOUT_S = 900  # the first command also waits for the boot


class Guest:
    def __init__(self, socket_path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(COMMAND_TIMEOUT_S)
        wait_until(lambda: self._socket.connect_ex(str(socket_path)) == 0)
        self._reader = self._socket.makefile("rb")

    def run(self, commands, expected_code=0):
        """Run `commands` as root, and return their output. An `expected_code` of None accepts any."""
        self._socket.sendall(json.dumps(commands).encode() + b"\n")
        code, stdout, stderr = json.loads(self._reader.readline())
        assert expected_code in (None, code), f"{commands}\nexit code {code}\n{stdout}{stderr}"
        return stdout.strip()

    def write_file(self, path, data):
        self.run(f"echo {base64.b64encode(data).decode()} | base64 -d > {path}")

    def close(self):
        self._reader.close()
        self._socket.close()


def create_qemu_command(directory):
    """Return the command that boots disk.img in `directory`, and creates agent.sock and console.log there."""
    return [
        "qemu-system-x86_64",
        *("-nodefaults", "-display", "none", "-no-reboot", "-smp", "1", "-m", "2G"),
        *("-accel", "tcg", "-cpu", "Nehalem"),  # NumPy needs x86-64-v2
        *("-kernel", CACHE_DIRECTORY / "vmlinuz", "-initrd", CACHE_DIRECTORY / "initrd"),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"),
        *("-drive", f"file={directory}/disk.img,format=raw,if=virtio,cache=unsafe"),
        *("-serial", f"file:{directory}/console.log"),
        *("-chardev", f"socket,id=agent,path={directory}/agent.sock,server=on,wait=off"),
        *("-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=agent"),
    ]


@contextmanager
def boot_guest(directory):
    with subprocess.Popen(create_qemu_command(directory)) as process:
        try:
            guest = Guest(directory / "agent.sock")
            yield guest
            guest.close()
        finally:
            process.kill()
