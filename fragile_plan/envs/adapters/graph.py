"""An environment as a graph of Python objects, in which a path of keys names each value."""

import dis
import functools
import gc
import inspect
import logging
import sys
import sysconfig
import types
import weakref
from collections import UserDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.adapters import layers
from fragile_plan.envs.adapters import values as kinds
from fragile_plan.envs.adapters.values import CODE, SCALARS

Path = tuple[Any, ...]
"""The index of a layer, then attribute names, keys and indices."""
ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "absent"})()
# Marks the globals of a function that was copied.
PRIVATE = "__private_copy__"
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_OWN = ("__defaults__", "__kwdefaults__", "__dict__")
_OPAQUE = (type, types.ModuleType, logging.Logger, gymnasium.Space, *kinds.GENERATORS)
_ENGINES = ("mujoco", "dm_control.mujoco", "ale_py._ale_py", "Box2D", f"{__package__}.emulator")


@functools.lru_cache(maxsize=1024)
def is_library(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module in sys.builtin_module_names or file.startswith(_LIBRARIES)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[list[str], bool]:
    """Return the globals that code uses, and whether it assigns to one or to a ``nonlocal``."""
    steps = list(dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
    assigns = any(
        s.opname == "STORE_GLOBAL" or (s.opname == "STORE_DEREF" and s.argval in code.co_freevars)
        for s in steps
    )
    nested = [_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return sorted(names.union(*(n for n, _ in nested))), assigns or any(a for _, a in nested)


def home_of(function: types.FunctionType) -> str:
    """Return the module that a function was written in, whatever it claims to wrap."""
    return function.__globals__.get("__name__", "")


def variables_of(function: types.FunctionType) -> dict[str, Any]:
    """Return all that a function knows besides its arguments. A library's globals are its own."""
    code, variables = function.__code__, {}
    if not is_library(home_of(function)):
        held = function.__globals__
        variables = {name: held[name] for name in _names_in(code)[0] if name in held}
    elif "<" not in code.co_qualname or (_wraps_code(function) and is_library(function.__module__)):
        return {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != kinds.EMPTY_CELL:
            variables[name] = cell.cell_contents
    for name in _OWN:
        if value := getattr(function, name):
            variables[name] = value
    return variables


class Variables(UserDict[str, Any]):
    """The variables of a copied function, to save and restore as an object's attributes are."""

    def __init__(self, function: types.FunctionType) -> None:
        self._function = function

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return variables_of(self._function)

    def __setitem__(self, name: str, value: Any) -> None:
        function: Any = self._function
        if name in (names := function.__code__.co_freevars):
            function.__closure__[names.index(name)].cell_contents = value
        elif name in _OWN:
            setattr(function, name, value)
        else:
            function.__globals__[name] = value

    def clear(self) -> None:
        """Keep them all: each is about to be overwritten."""


def is_inert(value: Any) -> bool:
    """Return whether ``value`` is code or plain data, and leads to nothing that can change."""
    for _, part in walk([value]):
        if type(part) is types.FunctionType:
            if _names_in(part.__code__)[1] and variables_of(part):
                return False
        elif not (isinstance(part, (*CODE, tuple, logging.Logger)) or _wraps_code(part)):
            return False
    return True


def _wraps_code(value: Any) -> bool:
    return callable(value) and "__wrapped__" in getattr(value, "__dict__", ())


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """Return what ``value`` holds, by name, key or index. Data and engines have no parts."""
    kind: Any = type(value)
    if kind in SCALARS:
        return None
    if kind is np.ndarray:
        return dict(enumerate(value.flat)) if value.dtype == object else None
    if kind is weakref.ref or kind in weakref.ProxyTypes:
        return {"target": kinds.weak_recipe(value)[1][0]}
    if isinstance(value, dict):
        makes = value.default_factory if isinstance(value, defaultdict) else None
        return value if makes is None else {**value, "default_factory": makes}
    if isinstance(value, list | tuple | deque):
        return None if kinds.is_plain(value) else dict(enumerate(value))
    if kind is types.FunctionType:
        return variables_of(value)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return {name: getattr(value, name, None) for name in ("__self__", "__func__")}
    if kind is functools.partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, _OPAQUE) or layers.comes_from(value, *_ENGINES) or kinds.is_plain(value):
        return None
    if isinstance(value, gymnasium.Env):
        tables = layers.tables_of(value)
        return {k: v for k, v in layers.contents_of(value).items() if k not in tables}
    if _wraps_code(value) and is_library(kind.__module__):
        return {"__wrapped__": value.__wrapped__}
    slots = {name: getattr(value, name, None) for name in _slots_of(kind)}
    held = vars(value) if kind.__dictoffset__ else {}
    return (slots | held if slots else held) or None


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: Any) -> list[str]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [k for base in bases for k, v in vars(base).items() if inspect.ismemberdescriptor(v)]


def referents_of(value: Any) -> Mapping[Any, Any]:
    """Like ``parts_of``, but where that finds none, ask the garbage collector."""
    parts = parts_of(value)
    is_known = parts is not None or isinstance(value, _OPAQUE) or is_inert(value)
    return (parts or {}) if is_known else dict(enumerate(gc.get_referents(value)))


def at(stack: list[Any], path: Path) -> Any:
    """Return the value at the end of ``path``, or ``ABSENT``."""
    value = stack[path[0]] if path[0] < len(stack) else ABSENT
    for depth, key in enumerate(path[1:]):
        is_layer = depth == 0 or isinstance(value, gymnasium.Env)
        parts = vars(value) if is_layer else parts_of(value)
        if is_layer and key not in vars(value) and inspect.isfunction(getattr(type(value), key, 0)):
            parts = {key: getattr(value, key)}  # A copy holds some of its methods as attributes.
        if parts is None or (value := parts.get(key, ABSENT)) is ABSENT:
            return ABSENT
    return value


def walk(roots: Iterable[Any], parts: Callable[..., Any] = parts_of) -> Iterator[tuple[Path, Any]]:
    """Yield each object that the roots lead to, once, by its shortest path."""
    queue: deque[tuple[Path, Any]] = deque(((index,), root) for index, root in enumerate(roots))
    seen = {}
    while queue:
        path, value = queue.popleft()
        if id(value) not in seen and not kinds.is_plain(value):
            seen[id(value)] = value
            yield path, value
            held = (parts(value) or {}).items()
            queue.extend(((*path, key), part) for key, part in held if type(part) not in SCALARS)


def generators_in(roots: Iterable[Any]) -> list[Any]:
    """Return the random generators that can be reached from ``roots``, in a fixed order."""
    found = walk(roots, lambda v: vars(v) if isinstance(v, gymnasium.Space) else parts_of(v))
    return [value for _, value in found if isinstance(value, kinds.GENERATORS)]


def pairs(ours: list[Any], theirs: list[Any]) -> Iterator[tuple[Path, Any, Any]]:
    """Walk two stacks side by side. Yield each path that ends at data or at unlike builds."""
    links = {id(layer) for layer in layers.all_layers(ours[0])}
    seen: dict[tuple[int, int], Any] = {}
    contents = (map(layers.contents_of, stack) for stack in (ours, theirs))
    queue: deque[Any] = deque(zip(zip(range(len(ours))), *contents, strict=True))
    while queue:
        path, left, right = queue.popleft()
        for key in (*left, *(key for key in right if key not in left)):
            a, b = left.get(key, ABSENT), right.get(key, ABSENT)
            is_link = id(a) in links and isinstance(b, gymnasium.Env)
            if a is b or is_link or (id(a), id(b)) in seen:
                continue
            is_table = key in layers.tables_of(ours[path[0]])
            mine = parts_of(a) if _are_built_alike(a, b) and not is_table else None
            if mine is None or (other := parts_of(b)) is None:
                yield (*path, key), a, b
            else:
                seen[id(a), id(b)] = a, b
                queue.append(((*path, key), mine, other))


def _are_built_alike(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is types.FunctionType:
        return a.__code__ == b.__code__
    if isinstance(a, dict):
        return a.keys() == b.keys()
    return not isinstance(a, list | tuple | deque) or len(a) == len(b)


def differences(ours: list[Any], theirs: list[Any]) -> Iterator[Path]:
    """Yield the paths at which two stacks hold different data, generators and engines aside."""
    for path, *values in pairs(ours, theirs):
        aside = (isinstance(v, kinds.GENERATORS) or layers.comes_from(v, *_ENGINES) for v in values)
        if not (any(aside) or kinds.same(*values)):
            yield path


def are_alike(a: Any, b: Any) -> bool:
    ours, theirs = layers.layers_of(a), layers.layers_of(b)
    if list(map(type, ours)) != list(map(type, theirs)):
        return False
    for path, x, y in pairs(ours, theirs):
        # plangym keeps its last step in attributes, and drawing adds some of its own.
        is_scratch = path[1].endswith("_step") and layers.comes_from(ours[path[0]], "plangym")
        is_drawn = x is ABSENT or y is ABSENT or path[1] in layers.DRAWING_SIZES
        if not (is_scratch or is_drawn or layers.same_setting(x, y)):
            return False
    return True
