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
import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.jit import ThreadedKernel, machine_code

_KERNELS: dict[tuple[Any, ...], ThreadedKernel] = {}
_UNKNOWN = object()


def _borrowed(_: Any, array: Any) -> Any:
    """Return ``array`` without its owner, so that slicing it counts no references."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()

    return array(array), emit


borrowed = machine_code(_borrowed, lambda array: array)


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
    copy = types.FunctionType(loop.__code__, loop.__globals__ | constants)
    digest, seen = hashlib.blake2b(digest_size=10), set[Any]()
    parts = list(_ingredients_of_function(copy, seen))
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    copy.__qualname__ = f"{loop.__qualname__}_{digest.hexdigest()}"
    helpers = frozenset(each for each in seen if hasattr(each, "py_func") and not _is_ours(each))
    unknown = any(part is _UNKNOWN for part in parts)
    # A helper that has machine code already, or loads it, may hold other types or constants than
    # its source shows. With no source file, Numba keeps nothing on disk.
    if unknown or any(helper.signatures or helper.stats.cache_path for helper in helpers):
        copy.__code__ = loop.__code__.replace(co_filename="<uncached>")
    if unknown:
        return ThreadedKernel(copy)
    if (key := (copy.__qualname__, helpers)) not in _KERNELS:
        _KERNELS[key] = ThreadedKernel(copy)
    return _KERNELS[key]


def _is_ours(function: Any) -> bool:
    return (function.__module__ or "").startswith("fragile_plan.")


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
        seen.add(value)
        yield from _ingredients_of_function(value.py_func, seen)
    elif isinstance(value, types.FunctionType) and not _is_library(value.__module__ or ""):
        # Compiled code can call a plain function only through an overload, which is out of sight.
        yield from _ingredients_of_function(value, seen) if _is_ours(value) else [_UNKNOWN]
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


def _ingredients_of_function(function: Any, seen: set[Any]) -> Iterator[Any]:
    module = function.__module__
    yield (module, function.__name__) if module in sys.modules else _UNKNOWN
    if function not in seen:
        seen.add(function)
        used = _names_in(function.__code__)
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        referred = tuple(function.__globals__.get(name) for name in used)
        parts = (function.__code__, function.__defaults__, cells, referred)
        yield from _ingredients(parts, used, seen)


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in ("numpy", "numba") or package in sys.stdlib_module_names


def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return code.co_names + tuple(name for item in nested for name in _names_in(item))
