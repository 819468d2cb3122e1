"""Runs shell commands from the host. Each request and each response is one JSON line on a virtio port."""

import json
import subprocess
import time
from pathlib import Path

with Path("/dev/virtio-ports/agent").open("r+b", buffering=0) as port:
    reader = open(port.fileno(), "rb", closefd=False)  # noqa: SIM115
    while True:
        if not (line := reader.readline()):  # the host is not connected
            time.sleep(1)
            continue
        process = subprocess.run(
            ["sh", "-ec", json.loads(line)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        response = json.dumps([process.returncode, process.stdout, process.stderr]).encode() + b"\n"
        while response:
            response = response[port.write(response) :]
