"""How the numba forms are compiled, and kept on disk for later runs.

A slab kernel takes `(start, stop, out, ...)` and fills slices start to stop of `out` along z. The
disk cache misses edits to callees in other files, so a kernel's helpers stay in its file.

The cache only saves time: a kernel that cannot be read from it, or written to it, is compiled and runs.
"""

import hashlib
import inspect
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.core import caching, event, serialize

Array: TypeAlias = np.ndarray
Vector = tuple[np.float32, np.float32, np.float32]
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)  # plain numbers would make a kernel compute in float64

# Every fast-math licence except those that assume no NaN, which marks missing anatomy.
_FAST_MATH = ("nsz", "arcp", "contract", "afn", "reassoc")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_COMPILING = "Compiling for this computer, once. This run takes up to half a minute longer."
_NOT_KEPT = (
    "Every run has to compile, which takes up to half a minute, because the folder for compiled code is read-only "
    "or full. To keep it elsewhere, name a folder in the environment variable NUMBA_CACHE_DIR."
)


def kernel(function: Callable[..., Any]) -> Any:
    """`function` as machine code that releases the GIL. It is compiled when first called, unless it is on disk."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", fastmath=set(_FAST_MATH))
    with suppress(RuntimeError):  # numba found no folder that can be written
        dispatcher._cache = _DiskCache(function)
    return dispatcher


class _CheckedFiles:
    """One file for each signature and processor, named after all that the code depends on, with a checksum.

    Numba's own files have none, so it runs damaged machine code. It also writes its index before the code, so
    after a full disk, or a race between two workers, the index can name the code of another version or processor.
    """

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        self._name = function.__name__
        self._source = Path(inspect.getfile(function)).read_bytes()
        self._folder = folder

    def load(self, key: object) -> Any:
        """What was saved under numba's `key`, or None if that is missing or damaged."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        code = content[_CHECKSUM_BYTES:]
        return pickle.loads(code) if content.startswith(hashlib.sha256(code).digest()) else None

    def save(self, key: object, compiled: Any) -> None:
        """A write that is cut short, or mixed with another process's, fails the checksum and is done again."""
        code = serialize.dumps(compiled)
        self._path(key).write_bytes(hashlib.sha256(code).digest() + code)

    def _path(self, key: object) -> Path:
        made_from = (key, self._source, _FAST_MATH, numba.__version__, sys.implementation.cache_tag)
        digest = hashlib.sha256(repr(made_from).encode()).hexdigest()
        return self._folder / f"{self._name}.{digest[:16]}.nbc"


class _DiskCache(caching.FunctionCache):
    """Keeps `_CheckedFiles` in the folder that numba chooses: NUMBA_CACHE_DIR, beside the source, or at home."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(function, Path(self.cache_path))

    def save_overload(self, signature: object, compiled: object) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _say_once(_NOT_KEPT)


class _Announcer(event.Listener):
    """Tells the user why a run is slow. Numba calls it only for what is not in the disk cache."""

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if dispatcher.py_func.__module__.startswith(__package__):
            _say_once(_COMPILING if dispatcher.stats.cache_path else _NOT_KEPT)

    def on_end(self, _compiled: event.Event) -> None:
        pass


@cache
def _say_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


event.register("numba:compile", _Announcer())
