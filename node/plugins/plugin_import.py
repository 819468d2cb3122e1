"""Imports a user's code, and reports its errors as one line."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from annotationlib import Format, get_annotations
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import wraps
from importlib.machinery import SourceFileLoader
from numbers import Real
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from roadword.node.common.errors import RoadwordError

MAX_SOURCE_BYTES = 16 << 20
_user_modules: dict[str, tuple[str, str | None]] = {}  # by name: the file, and its digest when it was loaded


def get_user_modules() -> frozenset[tuple[str, str | None]]:
    """Return the file and the digest of each module that was loaded for a user, including its imports."""
    return frozenset(_user_modules.values())


def load_object(description: str, spec: str, base: Path | None) -> tuple[Any, str | None]:
    """Return the object that `spec`, `module:name` or `file.py:name`, names in `base`, and its file."""
    source, _, name = spec.strip().rpartition(":")
    file = str(((base or Path()) / source).resolve())
    module = guard_function(import_user_module, f"{description} cannot be loaded", file)(
        source, (base or Path()).absolute()
    )
    if not hasattr(module, name):
        raise RoadwordError(f"{description} cannot be loaded: {source} defines no {name}")
    return getattr(module, name), getattr(module, "__file__", None)


def guard_function[**P, R](function: Callable[P, R], message: str, file: str | None) -> Callable[P, R]:
    """Wrap `function`: an exception becomes a RoadwordError with `message` and its line in `file`.

    What the function prints goes to standard error, where it cannot corrupt the output of `--json`.
    """

    @wraps(function)
    def call_guarded(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            with redirect_stdout(sys.stderr):
                return function(*arguments, **options)
        except RoadwordError:
            raise
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
            ]
            location, cause = f" at line {lines[-1]}" if lines else "", " ".join(str(error).split())
            raise RoadwordError(f"{message}{location}: {type(error).__name__}: {cause}") from error

    return call_guarded


def guard_class[T](user_class: Any, interface: type[T], description: str, file: str | None) -> type[T]:
    """Return a subclass of `user_class` in which the overridden methods of `interface` are guarded."""
    if not (isinstance(user_class, type) and issubclass(user_class, interface)):
        raise RoadwordError(
            f"{description} must be a subclass of {interface.__module__}.{interface.__name__}"
        )
    if missing := getattr(user_class, "__abstractmethods__", None):
        raise RoadwordError(f"{description} must implement {', '.join(sorted(missing))}")
    methods = {
        name: guard_function(_check_result(method, getattr(interface, name)), f"{description} failed", file)
        for name in dir(interface)
        if isinstance(method := getattr(user_class, name), FunctionType)
        and not name.startswith("__annotate")  # a class's annotations are a function too
        and not method.__module__.startswith("roadword.node.")
    }
    return type(user_class.__name__, (user_class,), methods)


def _check_result(method: Callable[..., Any], declaration: Any) -> Callable[..., Any]:
    """Wrap `method` to raise TypeError if its result is not of the plain class that `declaration` returns."""
    declared: Any = get_annotations(declaration, format=Format.FORWARDREF).get("return")
    expected = {float: Real, int: Real}.get(declared, declared)
    if not isinstance(expected, type) or expected in (bool, Any):
        return method

    def call_checked(*arguments: Any, **options: Any) -> Any:
        if not isinstance(result := method(*arguments, **options), expected):
            raise TypeError(f"{method.__name__} returned {result!r:.60}, not {declared.__name__}")
        return result

    return call_checked


def import_user_module(source: str, directory: Path) -> ModuleType:
    """Import the module or .py file `source` from `directory`, again if it has been modified."""
    _unload_modified_modules()
    if source.endswith(".py"):
        path = (directory / Path(source).expanduser()).resolve()
        name, directory = f"roadword_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}", path.parent
    else:
        name, path = source, None
    if name in _user_modules and name in sys.modules:
        return sys.modules[name]
    _append_search_path(directory)
    importlib.invalidate_caches()  # the file may be newer than Python's listing of its directory
    try:
        with redirect_stdout(sys.stderr):
            if path:
                return _execute_file(name, path)
            spec = None if name in sys.modules else importlib.util.find_spec(name)
            if spec and isinstance(spec.loader, SourceFileLoader):
                _read_source(spec.loader.path)
            return importlib.import_module(name)
    finally:
        _record_modules(name, directory)


def _execute_file(name: str, path: Path) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)  # dataclasses look for it there
    module.__file__ = str(path)
    try:
        exec(compile(_read_source(path), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _record_modules(requested_name: str, directory: Path) -> None:
    """Record the digests of the module `requested_name`, and of the loaded ones from `directory`."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and name not in (*_user_modules, "__main__"):
            prefix = str(directory / name.partition(".")[0])
            if name == requested_name or (
                file.startswith((f"{prefix}.py", f"{prefix}/")) and not prefix.endswith("/roadword")
            ):
                _user_modules[name] = file, hash_source(file)


def _unload_modified_modules() -> None:
    """Unload all user modules if one has changed, because any may hold references into it."""
    modified = [file for file, sha256 in _user_modules.values() if hash_source(file) != sha256]
    for file in modified:
        with suppress(OSError):  # Python trusts bytecode after an edit of the same size in the same second
            Path(importlib.util.cache_from_source(file)).unlink()
    while modified and _user_modules:
        sys.modules.pop(_user_modules.popitem()[0], None)


def _read_source(path: Path | str) -> bytes:
    with Path(path).open("rb") as file:
        content = file.read(MAX_SOURCE_BYTES + 1)
    if len(content) > MAX_SOURCE_BYTES:
        raise ImportError(f"{path} is over the limit of {MAX_SOURCE_BYTES >> 20} MiB for a source file")
    return content


def hash_source(file: str) -> str | None:
    """Return the SHA-256 of `file`, or None if it cannot be read."""
    try:
        return hashlib.sha256(_read_source(file)).hexdigest()
    except OSError, ImportError:
        return None


def _append_search_path(directory: Path) -> None:
    """Append, so that a user's `random.py` cannot shadow a library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
