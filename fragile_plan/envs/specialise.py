"""Compiling a loop around a user's functions, so that they are inlined and still cached on disk.

Numba cannot cache a kernel that takes a function as an argument or from a closure. So the loop
is copied with the functions as its globals, under a name that is a digest of all they depend on.
"""

import hashlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numba.extending
import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.jit import ThreadedKernel

_KERNELS: dict[str, ThreadedKernel] = {}
_UNKNOWN = object()


def _borrowed(_: Any, array: Any) -> Any:
    """Return ``array`` without its owner, so that slicing it counts no references."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()

    return array(array), emit


borrowed: Any = numba.extending.intrinsic(_borrowed)


def inlined(function: Callable[..., Any]) -> Any:
    """Return ``function`` for use inside a kernel. One that is already jitted keeps its options."""
    if hasattr(function, "py_func"):
        return function
    if not isinstance(function, types.FunctionType):
        raise InvalidValueError(f"{function!r} cannot be compiled: pass a plain function.")
    # Loading a cached kernel imports the module of each function in it, so let that be this one.
    namespace = function.__globals__ | {"__name__": __name__}
    copy = types.FunctionType(
        function.__code__, namespace, argdefs=function.__defaults__, closure=function.__closure__
    )
    return numba.njit(error_model="numpy", forceinline=True)(copy)


def specialise(loop: Any, **constants: Any) -> ThreadedKernel:
    """Return the kernel of ``loop`` with ``constants`` in place of the globals of those names."""
    copy = types.FunctionType(loop.__code__, loop.__globals__ | constants)
    digest = hashlib.blake2b(digest_size=10)
    for part in _ingredients(copy, (), set()):
        if part is _UNKNOWN:  # With no source file, Numba keeps nothing on disk.
            copy.__code__ = loop.__code__.replace(co_filename="<uncached>")
            return ThreadedKernel(copy, makes_arrays=True)
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    copy.__qualname__ = f"{loop.__qualname__}_{digest.hexdigest()}"
    if copy.__qualname__ not in _KERNELS:
        _KERNELS[copy.__qualname__] = ThreadedKernel(copy, makes_arrays=True)
    return _KERNELS[copy.__qualname__]


def _ingredients(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[Any]:
    """Yield all that Numba freezes into machine code when a function refers to ``value``.

    ``names`` are those that the referring function uses, perhaps as attributes of a module.
    """
    if isinstance(value, np.ndarray):
        yield from (value.dtype, value.shape, value.tobytes())
    elif isinstance(value, tuple):
        yield type(value).__name__, getattr(value, "_fields", len(value))
        for item in value:
            yield from _ingredients(item, names, seen)
    elif isinstance(value, types.ModuleType):
        yield value.__name__, vars(value).get("__version__")
        if not _is_library(value.__name__) and (value, names) not in seen:
            seen.add((value, names))
            for name in names:
                yield from _ingredients(vars(value).get(name), names, seen)
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_names, value.co_argcount)
        yield from _ingredients(value.co_consts, names, seen)
    elif hasattr(value, "py_func"):
        yield sorted((name, repr(option)) for name, option in value.targetoptions.items())
        yield value.locals
        yield from _ingredients(value.py_func, names, seen)
    elif isinstance(value, types.FunctionType) and not _is_library(value.__module__ or ""):
        yield (value.__module__, value.__name__) if value.__module__ in sys.modules else _UNKNOWN
        if value not in seen:
            seen.add(value)
            used = _names_in(value.__code__)
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            referred = tuple(value.__globals__.get(name) for name in used)
            yield from _ingredients(
                (value.__code__, value.__defaults__, cells, referred), used, seen
            )
    elif value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
        yield type(value).__name__, value
    elif isinstance(value, np.ufunc | np.dtype | frozenset):
        yield value
    elif value is borrowed:
        yield "borrowed"
    elif _is_library(getattr(value, "__module__", None) or ""):
        yield value.__module__, getattr(value, "__qualname__", None) or repr(value)
    else:  # Something that cannot be digested must never match a cached kernel.
        yield _UNKNOWN


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in ("numpy", "numba") or package in sys.stdlib_module_names


def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return code.co_names + tuple(name for item in nested for name in _names_in(item))
