"""Runs `roadword tune` on a schedule that persists across restarts. The advisor loads the results."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.clock import Clock
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.service.subprocesses import start_subprocess

log = logging.getLogger(__name__)

NICENESS = 19
RETRY_DELAY_S = 6 * 3600
POLL_INTERVAL_S = 1.0


class TuningScheduler:
    def __init__(
        self, site_directory: Path, stamp_file: Path, interval_s: int, clock: Clock, health: Health
    ) -> None:
        """Tune `site_directory` every `interval_s`. The mtime of `stamp_file` is the last run's end."""
        self._site_directory, self._stamp_file, self._interval_s = site_directory, stamp_file, interval_s
        self._clock, self._health = clock, health
        self._pid: int | None = None
        self._last_s = stamp_file.stat().st_mtime if stamp_file.exists() else None

    def get_status(self) -> dict[str, Any]:
        """Return the running tuner's pid and the time at which the last run ended."""
        return {
            "pid": self._pid,
            "last": format_iso_time(round(1000 * self._last_s) if self._last_s else None),
        }

    async def run(self, has_history: Callable[[], bool]) -> None:
        """Run the tuner whenever it is due and `has_history()` is true, until cancelled."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            now_s = (self._clock.now().utc_ms or 0) / 1000
            if now_s and has_history() and abs(now_s - (self._last_s or 0)) >= self._interval_s:
                failure = await self._run_tuner()
                self._health.set_warning("retune", failure and f"the previous settings remain: {failure}")
                if failure:
                    await asyncio.sleep(min(RETRY_DELAY_S, self._interval_s))

    async def _run_tuner(self) -> str | None:
        """Return an error message, or None on success."""
        log.info("retuning")
        command = "roadword.node.cli.main:main", "tune", self._site_directory, "--jobs", 1
        try:
            async with start_subprocess(*command, niceness=NICENESS, stdout=DEVNULL, stderr=PIPE) as process:
                self._pid = process.pid
                _, stderr = await process.communicate()
        except OSError as error:
            return str(error)
        finally:
            self._pid = None
        if process.returncode:
            last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return f"`roadword tune` exited with {process.returncode}: {last_line}"
        self._last_s = (self._clock.now().utc_ms or 0) / 1000
        with suppress(OSError):  # at worst, the next start tunes early
            self._stamp_file.touch()
            os.utime(self._stamp_file, (self._last_s, self._last_s))
        log.info("retuned")
        return None
