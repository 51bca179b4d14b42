"""Noticing that a value which a function closes over has changed, since JAX compiles it in."""

import functools
import re
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.graph import slots_of
from fragile_plan.envs.array_kinds import is_foreign
from fragile_plan.support.code_names import names_in

# What these packages' functions refer to is their own business, and there is a great deal of it.
_LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "numpy", "scipy", "fragile_plan"}
# A printed program names some functions by their addresses, which differ from trace to trace.
_ADDRESS = re.compile(r" at 0x\w+")
_PLAIN = (bool, int, float, complex, str, bytes, np.generic, types.NoneType)


class FrozenValues:
    """Watches what JAX would compile into a search that calls some ``functions``."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self._functions = list(functions)
        self._closure: _Closure | None = None
        self._program: Any = None

    def have_changed(self, trial: Callable[..., Any], *arguments: Any) -> bool:
        """Return whether ``trial``, which calls the functions, traces otherwise than it last did.

        Tracing is slow, so it is done only if something that they can reach has changed.
        """
        if self._closure is not None and self._closure.same_as(_Closure(self._functions)):
            return False
        traced = sys.modules["jax"].make_jaxpr(trial)(*arguments)
        constants = [np.asarray(value).tobytes() for value in traced.consts if not _is_key(value)]
        before = self._program
        self._program = _ADDRESS.sub("", str(traced)), constants
        self._closure = _Closure(self._functions)
        return self._program != before


def _is_key(array: Any) -> bool:
    jax = sys.modules["jax"]
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


class _Closure:
    """The numbers and arrays that some functions can reach, as they are now."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self._marks: list[Any] = []
        # Held, so that no later object can be given the ``id`` of one of them.
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()  # The globals and attributes that the code met so far names.
        # The user's modules, each with the names in it that have been followed.
        self._modules: dict[types.ModuleType, set[str]] = {}
        waiting = list(functions)
        while waiting:
            waiting.extend(self._visit(waiting.pop()))
            if not waiting:
                waiting = self._newly_named_members()

    def same_as(self, other: "_Closure") -> bool:
        return self._marks == other._marks

    def _newly_named_members(self) -> list[Any]:
        """Return more of the modules' members: a function that is met later may name others."""
        members = []
        for module, followed in self._modules.items():
            names = (self._names & vars(module).keys()) - followed
            followed.update(names)
            members += [vars(module)[name] for name in sorted(names)]
        return members

    def _visit(self, value: Any) -> Iterable[Any]:
        """Note ``value``, and return what it leads to."""
        if isinstance(value, _PLAIN):
            self._marks.append(repr(value))
            return ()
        if id(value) in self._seen:
            return ()
        self._seen[id(value)] = value
        if isinstance(value, np.ndarray):
            self._marks.append((value.shape, zlib.crc32(value.tobytes())))
            return ()
        if is_foreign(value):
            self._marks.append(id(value))  # A JAX array cannot change, only be replaced.
            return ()
        return self._parts(value)

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Mapping):
            return list(value.values())
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, types.FunctionType):
            return list(self._referred_to(value))
        if isinstance(value, types.ModuleType):
            if not _in_library(value.__name__):
                self._modules[value] = set()
            return ()
        if isinstance(value, type):
            if _in_library(value.__module__):
                return ()
            return [*vars(value).values(), *value.__bases__]
        kind: Any = type(value)
        attributes = list(getattr(value, "__dict__", {}).values())
        if not _in_library(kind.__module__):
            attributes += [getattr(value, name, None) for name in slots_of(kind)]
        return [*attributes, kind]

    def _referred_to(self, function: types.FunctionType) -> Iterator[Any]:
        self._marks.append(function.__code__)
        for cell in function.__closure__ or ():
            if cell != types.CellType():  # An empty cell has no contents to ask for.
                yield cell.cell_contents
        if _in_library(function.__module__):
            return
        yield function.__defaults__
        yield function.__kwdefaults__
        names = names_in(function.__code__)
        self._names.update(names)
        yield from (function.__globals__[name] for name in names if name in function.__globals__)


def _in_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
