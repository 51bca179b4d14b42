"""What ``copy.deepcopy`` would leave tied to the original: functions, views and weak references."""

import contextlib
import copy
import functools
import importlib
import inspect
import operator
import pickle
import re
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fragile_plan.envs.adapters import graph
from fragile_plan.envs.adapters.layers import comes_from, field_names
from fragile_plan.envs.adapters.physics import structures_in
from fragile_plan.envs.adapters.values import weak_recipe

_ERRORS = (TypeError, ValueError, RuntimeError, AttributeError, copy.Error, pickle.PickleError)
_NAMED_VIEW = re.compile(r"_(MjData|MjModel)(\w+)Views")


class Tie:
    """Stands in a record for such an object. Its deep copy is ``build`` of copied arguments."""

    def __init__(self, build: Callable[..., Any], *arguments: Any, **attributes: Any) -> None:
        self.build, self.arguments, self.attributes = build, arguments, attributes

    def __call__(self) -> None:
        """Do nothing: ``functools.partial`` holds only what can be called."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        arguments = copy.deepcopy(self.arguments, memo)
        if id(self) not in memo:  # Its arguments may lead back to it.
            memo[id(self)] = self.build(*arguments)
            for name, value in copy.deepcopy(self.attributes, memo).items():
                setattr(memo[id(self)], name, value)
        return memo[id(self)]


class Recorder:
    """Copies values into a record, whose every deep copy is independent of the original.

    ``owned`` is all that belongs to the original, and ``memo`` what stands for some of it, by id.
    ``shared`` lists what functions use that is not the original's, or that cannot be copied.
    """

    def __init__(self, owned: dict[int, Any], memo: dict[int, Any]) -> None:
        self._owned, self._memo = owned, memo
        self.shared: list[Any] = []
        self._scopes: dict[int, Any] = {}
        ties = {key: tie for key, value in owned.items() if (tie := self._tie_of(value))}
        memo.update(ties)
        for key, tie in ties.items():
            if isinstance(owned[key], types.FunctionType):
                self._fill_function(tie, owned[key])
            else:  # What cannot be copied is reported under the attribute that holds it.
                with contextlib.suppress(copy.Error):
                    tie.arguments = self.copy(tie.arguments)
                    continue
                del memo[key]

    def copy(self, value: Any) -> Any:
        n_known = len(self._memo)
        try:
            if comes_from(value, "Box2D"):  # A failed copy of it complains when it is collected.
                raise TypeError(value)
            return copy.deepcopy(value, self._memo)
        except _ERRORS as error:
            while len(self._memo) > n_known:  # Forget what was left half built.
                self._memo.popitem()
            raise copy.Error from error

    def _tie_of(self, value: Any) -> Tie | None:
        kind: Any = type(value)
        if kind in weakref.ProxyTypes or kind is weakref.ref:
            make, (target,) = weak_recipe(value)
            return None if target is None else Tie(make, target)
        if kind is np.ndarray:
            return self._view(value)
        if kind is types.ModuleType:
            return _as_is(value)
        if graph.is_inert(value):
            return None
        if kind is types.FunctionType:
            return Tie(kind)
        if kind is types.MethodType:
            return Tie(kind, value.__func__, value.__self__)
        if kind is types.BuiltinMethodType:
            return Tie(getattr, value.__self__, value.__name__)
        if kind is functools._lru_cache_wrapper:
            return Tie(functools.lru_cache(**value.cache_parameters()), value.__wrapped__)
        if named := _NAMED_VIEW.fullmatch(kind.__name__):
            get = operator.methodcaller(named[2].lower(), value.id)
            for structure in structures_in(self._owned.values(), named[1]):
                with contextlib.suppress(IndexError):
                    if get(structure) is value:
                        return Tie(get, structure)
        return None

    def _view(self, view: np.ndarray) -> Tie | None:
        owners: list[tuple[Any, Any]] = []
        if is_native(view):
            held = self._owned.values()
            structures = structures_in(held, "MjData") + structures_in(held, "MjModel")
            owners = [(each, name) for each in structures for name in field_names(each)]
        elif id(view.base) in self._owned and not view.dtype.hasobject:
            owners = [(view.base, None)]
        for owner, name in owners:
            array = getattr(owner, name) if name else owner
            if type(array) is np.ndarray and array.flags.c_contiguous:
                offset = view.ctypes.data - array.ctypes.data
                if 0 <= offset < array.nbytes:
                    return Tie(view_into, owner, name, view.shape, view.dtype, offset, view.strides)
        return None

    def _fill_function(self, tie: Tie, function: types.FunctionType) -> None:
        code, scopes = function.__code__, self._scopes
        variables = {k: self._variable(v) for k, v in graph.variables_of(function).items()}
        # Functions that share a variable go on sharing it.
        cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            contents = {"cell_contents": variables.pop(name)} if name in variables else {}
            cells.append(scopes.setdefault(id(cell), Tie(types.CellType, **contents)))
        own = {name: variables.pop(name) for name in list(variables) if hasattr(function, name)}
        tie.attributes = own | {k: getattr(function, k) for k in ("__qualname__", "__module__")}
        scope: Any = Tie(_scope_of, home := graph.home_of(function))
        if not graph.is_library(home):
            blank = {"__name__": home, graph.PRIVATE: True}
            scope = scopes.setdefault(id(function.__globals__), blank)
            scope.update(variables)
        tie.arguments = code, scope, function.__name__, None, tuple(cells)

    def _variable(self, value: Any) -> Any:
        if id(value) in self._owned:
            with contextlib.suppress(copy.Error):
                return self.copy(value)
        if not graph.is_inert(value):
            self.shared.append(value)
        return _as_is(value)


def _as_is(value: Any) -> Tie:
    return Tie(functools.partial(operator.getitem, (value,), 0))


def _scope_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module)) | {graph.PRIVATE: True}


def view_into(owner: Any, name: str | None, shape: Any, dtype: Any, *place: Any) -> np.ndarray:
    """Return a view, at (offset, strides), of the array ``owner`` or of its field ``name``."""
    return np.ndarray(shape, dtype, owner if name is None else getattr(owner, name), *place)


def is_native(value: Any) -> bool:
    while type(value) is np.ndarray:
        value = value.base
    return type(value).__name__ == "PyCapsule"


@functools.lru_cache(maxsize=1024)
def members_of(kind: type) -> list[tuple[str, Any]]:
    """Return the name and function of each method and property that the user wrote for ``kind``."""
    own = (vars(base).items() for base in kind.__mro__ if not graph.is_library(base.__module__))
    members = ((k, getattr(v, "fget", getattr(v, "__func__", v))) for o in own for k, v in o)
    return [(k, v) for k, v in members if type(v) is types.FunctionType and k != "__init__"]


def tied_methods(layer: Any, owned: dict[int, Any]) -> Iterator[tuple[str, types.MethodType]]:
    """Yield the methods that reach the original by a variable, not by ``self``, bound to ``layer``.

    All that lies on their way to it joins ``owned``.
    """

    def outside(value: Any) -> Any:
        return None if id(value) in owned else graph.parts_of(value)

    kind: Any = type(layer)
    for name, function in members_of(kind):
        if name[:2] == "__" or inspect.getattr_static(layer, name) is not function:
            continue
        method, reached = types.MethodType(function, layer), {}
        for path, value in graph.walk([function], outside):
            reached[path] = value
            if id(value) in owned and not graph.is_inert(value) and type(value) is not tuple:
                on_the_way = [reached[path[:n]] for n in range(1, len(path))]
                owned.update(zip(map(id, on_the_way), on_the_way, strict=True))
        if id(function) in owned:
            owned[id(method)] = method
            yield name, method
