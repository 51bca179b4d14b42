"""How kernels are compiled: cached on disk, and threaded only when the batch is large."""

import functools
import logging
import threading
import types
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.extending import overload

# Below this many walkers, waking threads costs more than they save.
THREADED_FROM = 8192
# Threads share out blocks of this many walkers. A block's arrays fit in the first-level cache.
BLOCK = 1024
# Numba's fallback threading layer aborts the process if two Python threads enter it at once.
_THREADS_IN_USE = threading.Lock()


class _Notice(event.Listener):
    """Says once why the first run is slow. Numba calls it only for what is not on disk."""

    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith(__package__):
            self.given = True
            logging.getLogger(__name__).warning(
                "fragile_plan is compiling its kernels. Later runs load them from disk."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with ``numba.njit``, cached on disk. Use as ``@kernel`` or ``@kernel(**options)``.

    Division by zero gives NumPy's infinities, since a check in the loop would stop vectorising.
    """
    if function is None:
        return lambda decorated: kernel(decorated, **options)
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        # No folder is writable, or the function has no source file: compile in every process.
        return numba.njit(**options)(function)


# For kernels that make no arrays. Counting no references, they compile and are called faster.
in_place = kernel(_nrt=False)


def scalar(function: Callable[..., Any]) -> Any:
    """Compile a function of numbers for Python and for kernels, and not anew for each constant."""
    compiled = in_place(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled(*arguments)

    overload(call, {"error_model": "numpy"}, strict=False)(lambda *arguments: function)
    return call


def inner(**options: Any) -> Any:
    """Compile a function that only kernels call. With no entry from Python it compiles faster."""
    options |= {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options)


class ThreadedKernel:
    """A function with ``numba.prange`` loops, compiled with and without threads as needed.

    Call it as ``instance.for_size(n)(*arguments)``. Numba's own setting gives the thread count.
    """

    def __init__(self, function: Callable[..., Any], makes_arrays: bool = False) -> None:
        self.serial = (kernel if makes_arrays else in_place)(function)
        # Numba's cache ignores compiler options, so the threaded build needs a name of its own.
        twin = types.FunctionType(
            function.__code__, function.__globals__, closure=function.__closure__
        )
        twin.__qualname__ = f"{function.__qualname__}_threaded"
        self._parallel = kernel(twin, parallel=True)

    def for_size(self, n_walkers: int) -> Callable[..., Any]:
        """Return the build that is faster for a batch of this size."""
        return self.serial if n_walkers < THREADED_FROM else self._threaded

    def _threaded(self, *arguments: Any) -> Any:
        with _THREADS_IN_USE:
            return self._parallel(*arguments)
