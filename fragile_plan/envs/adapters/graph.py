"""An environment as a graph of Python objects, in which a path of keys names each value."""

import dis
import functools
import inspect
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.adapters.layers import all_layers, comes_from, contents_of
from fragile_plan.envs.adapters.values import GENERATORS, SCALARS, is_plain, same

Path = tuple[Any, ...]
"""The index of a layer, then attribute names, keys and indices."""
ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "absent"})()
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_ENGINES = ("mujoco", "dm_control.mujoco", "ale_py._ale_py", "Box2D", f"{__package__}.emulator")


@functools.lru_cache(maxsize=1024)
def is_library(module: str | None) -> bool:
    """Return whether a module is an installed one, as opposed to the user's script or project."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module in sys.builtin_module_names or file.startswith(_LIBRARIES)


@functools.lru_cache(maxsize=4096)
def global_names(code: types.CodeType) -> dict[str, bool]:
    """Return the globals that code uses, each with whether it assigns to it."""
    steps = [step for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL")]
    uses = [(step.argval, step.opname != "LOAD_GLOBAL") for step in steps]
    for nested in code.co_consts:
        uses += global_names(nested).items() if isinstance(nested, types.CodeType) else ()
    return dict(sorted(uses))


def variables_of(function: types.FunctionType) -> dict[str, Any]:
    """Return all that a function knows besides its arguments. A library's globals are its own."""
    code, module, variables = function.__code__, function.__module__, {}
    if not is_library(module):
        held = function.__globals__
        variables = {name: held[name] for name in global_names(code) if name in held}
    elif "<" not in code.co_qualname or "__wrapped__" in vars(function):
        return {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != _EMPTY_CELL:
            variables[name] = cell.cell_contents
    for name in ("__defaults__", "__kwdefaults__", "__dict__"):
        if value := getattr(function, name):
            variables[name] = value
    return variables


_EMPTY_CELL = types.CellType()


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """Return what ``value`` holds, by name, key or index. Data and engines have no parts."""
    kind: Any = type(value)
    if kind in SCALARS:
        return None
    if kind is np.ndarray:
        return dict(enumerate(value.flat)) if value.dtype == object else None
    if kind in weakref.ProxyTypes:
        return {"target": value.__repr__.__self__}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return None if is_plain(value) else dict(enumerate(value))
    if kind is types.FunctionType:
        return variables_of(value)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return {name: getattr(value, name, None) for name in ("__self__", "__func__")}
    if kind is functools.partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if kind is weakref.ref:
        return {"target": value()}
    if isinstance(value, (type, types.ModuleType, *GENERATORS)) or comes_from(value, *_ENGINES):
        return None
    if isinstance(value, gymnasium.Env):
        return contents_of(value)
    if isinstance(value, gymnasium.Space) or is_plain(value):
        return None
    slots = {name: getattr(value, name, None) for name in _slots_of(kind)}
    held = vars(value) if kind.__dictoffset__ else {}
    return (slots | held if slots else held) or None


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: Any) -> list[str]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [k for base in bases for k, v in vars(base).items() if inspect.ismemberdescriptor(v)]


def at(stack: list[Any], path: Path) -> Any:
    """Return the value at the end of ``path``, or ``ABSENT``."""
    value = stack[path[0]]
    for depth, key in enumerate(path[1:]):
        is_layer = depth == 0 or isinstance(value, gymnasium.Env)
        parts = vars(value) if is_layer else parts_of(value)
        if parts is None or (value := parts.get(key, ABSENT)) is ABSENT:
            return ABSENT
    return value


def walk(
    roots: Iterable[tuple[Path, Any]],
    known: Iterable[Any] = (),
    parts: Callable[[Any], Mapping[Any, Any] | None] = parts_of,
) -> Iterator[tuple[Path, Any]]:
    """Yield each object that the roots lead to, once, by its shortest path, avoiding ``known``."""
    queue, seen = deque(roots), {id(value): value for value in known}
    while queue:
        path, value = queue.popleft()
        if id(value) not in seen and not is_plain(value):
            seen[id(value)] = value
            yield path, value
            held = (parts(value) or {}).items()
            queue.extend(((*path, key), part) for key, part in held if type(part) not in SCALARS)


def pairs(ours: list[Any], theirs: list[Any]) -> Iterator[tuple[Path, Any, Any, bool]]:
    """Walk two stacks side by side. Yield each path, both values, and whether the walk ends there.

    It ends at data, where the two are one object or of different build, and at a pair met before.
    """
    layers = {id(layer) for layer in all_layers(ours[0])}
    seen: dict[tuple[int, int], Any] = {}
    queue: deque[tuple[Path, Any, Any]] = deque(
        ((index,), contents_of(a), contents_of(b))
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True))
    )
    while queue:
        path, left, right = queue.popleft()
        for key in (*left, *(key for key in right if key not in left)):
            a, b = left.get(key, ABSENT), right.get(key, ABSENT)
            if (a is b and type(a) in SCALARS) or (id(a), id(b)) in seen:
                continue
            if id(a) in layers and isinstance(b, gymnasium.Env):
                yield (*path, key), a, b, a is b
                continue
            mine = parts_of(a) if a is not b and _are_built_alike(a, b) else None
            other = None if mine is None else parts_of(b)
            if other is not None:
                seen[id(a), id(b)] = a, b
                queue.append(((*path, key), mine, other))
            yield (*path, key), a, b, other is None


def _are_built_alike(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is types.FunctionType:
        return a.__code__ == b.__code__
    if isinstance(a, dict):
        return a.keys() == b.keys()
    return not isinstance(a, list | tuple | deque) or len(a) == len(b)


def differences(ours: list[Any], theirs: list[Any]) -> Iterator[tuple[Path, Any, Any]]:
    """Yield the paths at which two stacks hold different data, generators and engines aside."""
    for path, a, b, is_end in pairs(ours, theirs):
        if is_end and a is not b and _is_data(a) and _is_data(b) and not same(a, b):
            yield path, a, b


def _is_data(value: Any) -> bool:
    return not (isinstance(value, GENERATORS) or comes_from(value, *_ENGINES))


def describe(stack: list[Any], path: Path) -> str:
    """Return a path as the user would write it, roughly."""
    keys = (f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in path[1:])
    return type(stack[path[0]]).__name__ + "".join(keys)
