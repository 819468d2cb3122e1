"""Wraps libsumo, which supports one simulation per process and writes directly to the terminal."""

import io
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from roadword.node.common.errors import RoadwordError

with redirect_stdout(io.StringIO()):  # it prints a notice on import
    import libsumo

__all__ = ["LibsumoSession", "find_first_error", "libsumo"]

# These override a user's configuration, so that a run depends only on its seed.
FORCED_OPTIONS = {
    "random": "false",
    "remote-port": "0",
    "verbose": "false",
    "no-step-log": "true",
    "no-warnings": "true",
    "xml-validation": "never",
    "xml-validation.net": "never",
    "xml-validation.routes": "never",
    "device.rerouting.threads": "0",
    "threads": "1",
}
MAX_DIRECTORY_DEPTH = 64

_session_lock = threading.RLock()


class LibsumoSession:
    def __init__(
        self, source: Path, options: dict[str, str], seed: int, additional: Sequence[Path] = ()
    ) -> None:
        """Start SUMO. `source` is named in errors, and is the .sumocfg unless `options` has a net-file."""
        _session_lock.acquire()
        if libsumo.isLoaded():
            _session_lock.release()
            raise RoadwordError("SUMO runs one simulation per process; close the other one first")
        self._source = source
        self._aliases: dict[str, str] = {}  # paths passed to SUMO, and their originals for error messages
        self._directory = tempfile.TemporaryDirectory(prefix="roadword-sumo-")
        self._log = Path(self._directory.name, "console").open("a+b", buffering=0)  # noqa: SIM115
        # SUMO prepends the prefix to each output file name. This prefix redirects any directory to the
        # temporary one, so that runs overwrite neither the user's files nor each other's.
        prefix = "../" * MAX_DIRECTORY_DEPTH + self._directory.name.lstrip("/") + "/output-"
        self._aliases[prefix] = ""
        options = FORCED_OPTIONS | options | {"seed": str(seed % 2**31), "output-prefix": prefix}
        try:
            if "net-file" in options:
                options["net-file"] = self._create_symlink(Path(options["net-file"]))
            else:
                options["configuration-file"] = f"{self._create_symlink(source.parent)}/{source.name}"
            if additional:
                links = (f"{self._create_symlink(file.parent)}/{file.name}" for file in additional)
                options["additional-files"] = ",".join(links)
            with self._capture_output():
                libsumo.start(["sumo", *(word for key in options for word in (f"--{key}", options[key]))])
                self._begin_s: float = libsumo.simulation.getTime()
        except BaseException:
            self.close()
            raise

    def advance(self, now_ms: int) -> None:
        """Step to `now_ms`. The first step inserts the vehicles that depart at time 0."""
        with self._capture_output():
            libsumo.simulation.step(self._begin_s + now_ms / 1000 + 1)

    def close(self) -> None:
        if self._log.closed:
            return
        try:
            with self._capture_output():
                libsumo.close()
        finally:
            self._log.close()
            self._directory.cleanup()
            _session_lock.release()

    def _create_symlink(self, path: Path) -> str:
        """Return a symlink to `path` with a safe name, because SUMO splits at commas and decodes %20."""
        link = Path(self._directory.name, f"{len(self._aliases)}-input")
        link.symlink_to(path.absolute())
        self._aliases[str(link)] = str(path)
        return str(link)

    @contextmanager
    def _capture_output(self) -> Iterator[None]:
        saved = [os.dup(stream) for stream in (1, 2)]
        try:
            for stream in 1, 2:
                os.dup2(self._log.fileno(), stream)
            yield
        except (libsumo.TraCIException, libsumo.FatalTraCIError) as error:
            self._log.seek(0)
            console = self._log.read().decode(errors="replace")
            cause = find_first_error(console) or " ".join(str(error).split())
            for alias, original in self._aliases.items():
                cause = cause.replace(alias, original)
            raise RoadwordError(f"{self._source}: SUMO stopped: {cause}") from error
        finally:
            for stream, saved_fd in enumerate(saved, 1):
                os.dup2(saved_fd, stream)
                os.close(saved_fd)


def find_first_error(console: str) -> str:
    """Return the first error in the `console` output as one line, with its indented continuation lines."""
    lines = console.replace("\n ", " ").splitlines()
    return next((" ".join(line.split()[1:]) for line in lines if line.startswith("Error:")), "")
