"""Reduces a device's resident memory. It does not import NumPy at load time, so it can run first."""

import ctypes
import gc
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

MMAP_THRESHOLD_BYTES = 1 << 17
_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD, _M_ARENA_MAX = -3, -1, -8
_UNUSED_BY_SCIPY = ("f2py", "testing", "polynomial", "fft", "ma", "ctypeslib", "rec", "char")
_LAPLACIAN_MODULE = "scipy.sparse.csgraph._laplacian"

_libc = ctypes.CDLL(None)


def tune_allocator() -> None:
    """Fix glibc's thresholds, which loading a map would otherwise raise to many megabytes."""
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, 4 * MMAP_THRESHOLD_BYTES)
        _libc.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """Collect garbage, and return free heap memory to the operating system."""
    for _ in range(2):  # a map's cache entries become garbage only after the map is collected
        gc.collect()
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def defer_imports() -> None:
    """Load the modules that SciPy imports but does not use for routing on first access."""
    if "scipy" in sys.modules:
        return
    numpy = importlib.import_module("numpy")
    for name in _UNUSED_BY_SCIPY:
        spec = None if f"numpy.{name}" in sys.modules else importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)
    # This one function makes csgraph import scipy.linalg, and with it a second BLAS and LAPACK.
    placeholder = sys.modules[_LAPLACIAN_MODULE] = ModuleType(_LAPLACIAN_MODULE)
    vars(placeholder)["laplacian"] = _call_laplacian


def _call_laplacian(*args: Any, **options: Any) -> Any:
    """Replace the placeholder with SciPy's module, and call its function."""
    if sys.modules[_LAPLACIAN_MODULE].laplacian is _call_laplacian:
        del sys.modules[_LAPLACIAN_MODULE]
    return importlib.import_module(_LAPLACIAN_MODULE).laplacian(*args, **options)
