"""How the numba forms are compiled.

A slab kernel takes `(start, stop, out, ...)` and fills slices start to stop of `out` along z. Numba's
disk cache misses edits to callees in other files, so a kernel's helpers stay in its file.
"""

import logging
from functools import cache
from typing import TypeAlias

import numba
import numpy as np
from numba.core import event

Array: TypeAlias = np.ndarray

# Every fast-math licence except those that assume no NaN, which marks missing anatomy.
kernel = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"nsz", "arcp", "contract", "afn", "reassoc"})


class _Announcer(event.Listener):
    """Tells the user why the first run is slow. Numba calls it only for what is not in its disk cache."""

    def on_start(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, _compiled: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    logging.getLogger(__name__).warning("Compiling for this computer, once. This run takes up to half a minute longer.")


event.register("numba:compile", _Announcer())
