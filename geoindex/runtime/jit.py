"""The decorators that compile a function with numba."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event

from geoindex.runtime.kernel_cache import KernelCache

# Without numba's runtime (NRT) a kernel can neither allocate nor return arrays. In exchange it does no
# reference counting, which is atomic and costs more than the body of a short inner loop.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, release the GIL in it, and cache its machine code on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no cache directory is writable, or the source is unreadable
        dispatcher._cache = KernelCache(function)
    return dispatcher


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It gets no Python wrapper, so it compiles faster."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)


class _CompilationLogger(event.Listener):
    """Logs once that kernels are being compiled. Loading cached code raises no compilation event."""

    has_logged = False

    def on_start(self, compilation: event.Event) -> None:
        # numba imports a submodule of it, which deadlocks with another thread that is importing the package.
        import scipy.linalg  # noqa: F401

        if not self.has_logged and compilation.data["dispatcher"].py_func.__module__.startswith("geoindex"):
            self.has_logged = True
            logging.getLogger("geoindex").info(
                "Compiling kernels for this machine. They are cached for later runs where possible."
            )

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
