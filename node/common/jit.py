"""Decorators that compile and cache numba kernels."""

import os
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

from roadword.node.common.errors import require_extra

with require_extra("roadside"):
    import numba


_jit: Any = numba.njit
_config: Any = numba.config
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"reassoc", "contract"}}


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to be inlined into kernels.

    Reference counting is disabled, so it must not allocate or return an array.
    """
    return cast(Function, _jit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def jit_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` like `step`, but without forced inlining. Use it for large functions."""
    return cast(Function, _jit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call from Python, with the GIL released and an on-disk cache."""
    function.__qualname__ += f"_{_hash_sources(Path(function.__code__.co_filename).parent):08x}"
    options = {"nogil": True, **_OPTIONS}
    try:
        return cast(Function, _jit(cache=True, **options)(function))
    except RuntimeError:  # neither the installation nor the home directory is writable
        original_directory, _config.CACHE_DIR = _config.CACHE_DIR, _create_fallback_cache()
    try:
        return cast(Function, _jit(cache=bool(_config.CACHE_DIR), **options)(function))
    finally:
        _config.CACHE_DIR = original_directory


@cache
def _hash_sources(directory: Path) -> int:
    """Return the CRC-32 of the modules in `directory`, for the cache key.

    numba checks only a kernel's own file, and would run stale code after a change to a sibling module.
    """
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(directory.glob("*.py"))))


def _create_fallback_cache() -> str:
    """Return a cache directory under $CACHE_DIRECTORY or the temporary directory, or "" if unusable.

    The cache contains executable code, so only the current user may have access to it.
    """
    parent = os.environ.get("CACHE_DIRECTORY", "").partition(":")[0]
    try:
        directory = Path(parent or tempfile.gettempdir(), f"roadword-kernels-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
    except OSError:
        return ""
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return str(directory) if is_private and os.access(directory, os.W_OK) else ""
