"""Child processes that run at a lower priority than the radio's, and exit with their parent."""

import asyncio
import ctypes
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

_PR_SET_PDEATHSIG = 1


@asynccontextmanager
async def start_subprocess(
    target: str, *arguments: object, niceness: int, **pipes: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Call `target` (`module:function`) with the list of `arguments`, in a process that is killed on exit."""
    argv = map(str, (os.getpid(), niceness, target, *arguments))
    # A separate process group, so that Ctrl-C reaches only the parent.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, *argv, process_group=0, **pipes
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _main(parent_pid: str, niceness: str, target: str, *arguments: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == int(parent_pid):
        os.nice(int(niceness))
        with suppress(OSError):  # make the OOM killer prefer this process to the radio's
            Path("/proc/self/oom_score_adj").write_text("500")
        resolve_name(target)(list(arguments))


if __name__ == "__main__":
    _main(*sys.argv[1:])
