"""The variables that an environment's code can reach, to see which of them it changes."""

import copy
import functools
import itertools
import numbers
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from fragile_plan.envs.adapters import generators, layers
from fragile_plan.envs.adapters.functions import is_library, usage_of
from fragile_plan.envs.adapters.graph import ABSENT, slots_of
from fragile_plan.envs.adapters.values import EMPTY_CELL, is_plain, same

# Limits that keep a look at a huge environment to a fraction of a second. The nearest come first.
_MOST_OBJECTS = 5_000
_MOST_ITEMS_FOLLOWED = 200
_LARGEST_ARRAY_BYTES = 2**20
_CONTAINERS = (list, dict, set, deque, bytearray)
# Packages whose environments keep nothing outside themselves.
_TRUSTED = {"gymnasium", "ale_py", "plangym", "stable_baselines3", "fragile_plan"}


class Variable(NamedTuple):
    """A name that can be bound anew, or something that can be changed in place.

    Attributes:
        name: What messages call it.
        read: Returns its present value, as a shallow copy if it changes in place.
        write: Puts back such a value.
        is_outside: Whether it belongs to a class, a module or a closure rather than to ``self``.
    """

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]
    is_outside: bool


def variables_around(env: Any) -> list[Variable]:
    """Return the variables of ``env``, and those of the user's classes and modules that it uses."""
    stack = layers.all_layers(env) if isinstance(env, gymnasium.Env) else [env]
    packages = {_package_of(type(layer).__module__) for layer in stack} - _TRUSTED
    return _Finder(packages).variables_from(stack)


def global_generators() -> list[Variable]:
    return [
        _generator(f"the global generator of {library}", generator, is_outside=True)
        for library, generator in generators.global_generators().items()
    ]


class _Place(NamedTuple):
    """An object that is yet to be looked into."""

    value: Any
    name: str
    is_outside: bool
    is_users: bool  # Whether it is held by something of the user's, and not by a library's object.


class _Finder:
    """Walks from an environment through the user's objects and code.

    The classes and modules of ``packages`` count as the user's, even if they are installed.
    """

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._found: dict[Any, Variable] = {}
        self._seen: dict[int, Any] = {}
        self._inside: deque[_Place] = deque()
        self._outside: deque[_Place] = deque()

    def variables_from(self, roots: list[Any]) -> list[Variable]:
        for root in roots:
            self._follow(_Place(root, "self", is_outside=False, is_users=True))
        root_ids = set(map(id, roots))
        # What can be reached both ways, as a dict on the class can, counts as outside.
        while (self._outside or self._inside) and len(self._seen) < _MOST_OBJECTS:
            place = (self._outside or self._inside).popleft()
            is_way_back = place.is_outside and id(place.value) in root_ids
            if id(place.value) not in self._seen and not is_way_back:
                self._seen[id(place.value)] = place.value
                self._look_into(place)
        return list(self._found.values())

    def _follow(self, place: _Place) -> None:
        if not is_plain(place.value):
            (self._outside if place.is_outside else self._inside).append(place)

    def _is_users(self, module: str | None) -> bool:
        package = _package_of(module)
        return package in self._packages or not (package in _TRUSTED or is_library(module))

    def _look_into(self, place: _Place) -> None:
        value = place.value
        kind = type(value)
        if issubclass(kind, type):
            self._look_into_class(value)
        elif kind is types.FunctionType:
            self._look_into_function(value)
        elif kind is types.MethodType:
            self._follow(place._replace(value=value.__func__))
            self._follow(place._replace(value=value.__self__))
        elif kind is functools.partial:
            self._follow(place._replace(value=(value.func, *value.args, *value.keywords.values())))
        elif issubclass(kind, (*_CONTAINERS, tuple, np.ndarray)) or generators.is_generator(value):
            self._look_into_container(place)
        elif not issubclass(kind, types.ModuleType):
            if variable := _of_torch(place):
                self._found[id(value)] = variable
            self._look_into_object(place)

    def _look_into_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not self._is_users(base.__module__):
                continue
            for name in {*vars(base), *layers.assigned_by(base)}:
                member = vars(base).get(name, ABSENT)
                function = getattr(member, "fget", getattr(member, "__func__", member))
                if type(function) is types.FunctionType:
                    self._follow(_Place(function, name, is_outside=True, is_users=True))
                elif not name.startswith("__"):
                    self._add_attribute(base, name, f"{base.__name__}.{name}", is_outside=True)

    def _look_into_function(self, function: types.FunctionType) -> None:
        scope = function.__globals__
        if not self._is_users(scope.get("__name__")):
            return
        code = function.__code__
        usage = usage_of(code)
        used = []
        for name in usage.global_names:
            self._add((id(scope), name), _item(name, scope))
            used.append(scope.get(name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(id(cell), _cell(name, cell))
            used.append(_contents_of(cell))
        defaults = (*(function.__defaults__ or ()), vars(function))
        self._follow(_Place(defaults, function.__name__, is_outside=True, is_users=True))
        self._add_attributes_of_modules(used, usage.attribute_names)

    def _add_attributes_of_modules(self, values: list[Any], names: Iterable[str]) -> None:
        """Add what a function that uses ``values`` can reach as ``module.name``."""
        modules = [value for value in values if type(value) is types.ModuleType]
        for module in modules:  # It grows by the submodules found.
            if not self._is_users(module.__name__):
                continue
            for name in names:
                self._add_attribute(module, name, f"{module.__name__}.{name}", is_outside=True)
                value = vars(module).get(name)
                if type(value) is types.ModuleType and value not in modules:
                    modules.append(value)

    def _look_into_container(self, place: _Place) -> None:
        value = place.value
        if place.is_users and (variable := _in_place(place.name, value, place.is_outside)):
            self._found[id(value)] = variable
        items: Iterable[tuple[Any, Any]] = ()
        if isinstance(value, dict):
            items = value.items()
        elif isinstance(value, list | tuple | deque):
            items = enumerate(value)
        for key, item in itertools.islice(items, _MOST_ITEMS_FOLLOWED):
            if not is_plain(item):
                self._follow(place._replace(value=item, name=f"{place.name}[{key!r}]"))

    def _look_into_object(self, place: _Place) -> None:
        value = place.value
        kind: Any = type(value)
        is_users = self._is_users(kind.__module__) or kind is types.SimpleNamespace
        if is_users:
            self._follow(_Place(kind, kind.__name__, is_outside=True, is_users=True))
            for slot in slots_of(kind):
                self._add((id(value), slot), _slot(place, slot))
        if not kind.__dictoffset__:
            return
        if is_users:
            for name in {*vars(value), *layers.assigned_by(kind)}:
                self._add_attribute(value, name, f"{place.name}.{name}", place.is_outside)
        elif _package_of(kind.__module__) in _TRUSTED:  # It may hold the user's functions.
            for name, part in vars(value).items():
                self._follow(_Place(part, f"{place.name}.{name}", place.is_outside, is_users=False))

    def _add_attribute(self, owner: Any, attribute: str, name: str, is_outside: bool) -> None:
        self._add((id(owner), attribute), _attribute(name, owner, attribute, is_outside))

    def _add(self, key: Any, variable: Variable) -> None:
        if key not in self._found:
            self._found[key] = variable
            self._follow(_Place(variable.read(), variable.name, variable.is_outside, is_users=True))


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _attribute(name: str, owner: Any, attribute: str, is_outside: bool) -> Variable:
    def write(value: Any) -> None:
        if not isinstance(owner, type):
            _set_item(vars(owner), attribute, value)
        elif value is ABSENT:
            delattr(owner, attribute)
        else:
            setattr(owner, attribute, value)

    return Variable(name, lambda: vars(owner).get(attribute, ABSENT), write, is_outside)


def _slot(owner: _Place, slot: str) -> Variable:
    def write(value: Any) -> None:
        if value is ABSENT:
            object.__delattr__(owner.value, slot)
        else:
            object.__setattr__(owner.value, slot, value)

    read = functools.partial(getattr, owner.value, slot, ABSENT)
    return Variable(f"{owner.name}.{slot}", read, write, owner.is_outside)


def _item(name: str, scope: dict[str, Any]) -> Variable:
    write = functools.partial(_set_item, scope, name)
    return Variable(name, lambda: scope.get(name, ABSENT), write, is_outside=True)


def _set_item(scope: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        del scope[name]
    else:
        scope[name] = value


def _contents_of(cell: types.CellType) -> Any:
    return ABSENT if cell == EMPTY_CELL else cell.cell_contents


def _cell(name: str, cell: types.CellType) -> Variable:
    def write(value: Any) -> None:
        if value is ABSENT:
            del cell.cell_contents
        else:
            cell.cell_contents = value

    return Variable(name, lambda: _contents_of(cell), write, is_outside=True)


def _generator(name: str, generator: Any, is_outside: bool) -> Variable:
    def read() -> Any:
        return GeneratorState(generators.generator_state(generator))

    def write(value: Any) -> None:
        generators.set_generator_state(generator, value.state)

    return Variable(name, read, write, is_outside)


class GeneratorState(NamedTuple):
    """The value of a variable that is a random generator."""

    state: Any


class TensorContents(NamedTuple):
    """The value of a variable that is some of Torch's tensors: the bytes of each."""

    data: tuple[bytes, ...]


def _of_torch(place: _Place) -> Variable | None:
    """Return the variable that is a network's running statistics, or a shared tensor."""
    torch = sys.modules.get("torch")
    if torch is None or not place.is_users:
        return None
    name = place.name
    if issubclass(type(place.value), torch.nn.Module):
        tensors = list(place.value.buffers())
        name = f"the buffers of {name}"
        if place.value.training:
            name += " (it is in training mode: call its eval())"
    elif type(place.value) is torch.Tensor and place.is_outside:
        tensors = [place.value]
    else:
        return None
    # Lazy, sparse and meta tensors have no bytes to read.
    plain = [tensor for tensor in tensors if type(tensor) is torch.Tensor and not tensor.is_meta]
    dense = [tensor for tensor in plain if tensor.layout == torch.strided]
    watched = [tensor for tensor in dense if 0 < tensor.nbytes <= _LARGEST_ARRAY_BYTES]

    def read() -> TensorContents:
        flat = (tensor.detach().cpu().contiguous().view(-1) for tensor in watched)
        return TensorContents(tuple(each.view(torch.uint8).numpy().tobytes() for each in flat))

    def write(contents: TensorContents) -> None:
        for tensor, data in zip(watched, contents.data, strict=True):
            values = torch.frombuffer(bytearray(data), dtype=tensor.dtype)
            tensor.detach().copy_(values.view(tensor.shape))

    return Variable(name, read, write, place.is_outside) if watched else None


def _in_place(name: str, value: Any, is_outside: bool) -> Variable | None:
    """Return the variable that is the contents of ``value``, if they can change."""
    if generators.is_generator(value):
        return _generator(name, value, is_outside)
    if isinstance(value, np.ndarray):
        if not value.flags.writeable or value.nbytes > _LARGEST_ARRAY_BYTES:
            return None
        return Variable(name, value.copy, functools.partial(np.copyto, value), is_outside)
    if isinstance(value, tuple):
        return None

    def write(contents: Any) -> None:
        value.clear()
        if isinstance(value, dict | set):
            value.update(contents)
        else:
            value.extend(contents)

    read = functools.partial(dict if isinstance(value, dict) else copy.copy, value)
    return Variable(name, read, write, is_outside)


def read_all(variables: list[Variable]) -> list[Any]:
    return [variable.read() for variable in variables]


def changed(variables: list[Variable], values: list[Any]) -> Iterator[int]:
    """Yield the index of each variable that no longer has its value."""
    for index, (variable, value) in enumerate(zip(variables, values, strict=True)):
        if not _is_unchanged(variable.read(), value):
            yield index


def write_all(variables: list[Variable], values: list[Any]) -> None:
    for index in list(changed(variables, values)):
        variables[index].write(values[index])


def _is_unchanged(now: Any, before: Any) -> bool:
    """Compare one level deep: all that lies deeper has variables of its own."""
    if now is before:
        return True
    if type(now) is not type(before):
        return False
    if isinstance(now, dict):
        return now.keys() == before.keys() and all(now[key] is before[key] for key in now)
    if isinstance(now, list | deque):
        return len(now) == len(before) and all(map(operator.is_, now, before))
    if isinstance(now, np.ndarray):
        return now.shape == before.shape and now.tobytes() == before.tobytes()
    if isinstance(now, set | bytearray | GeneratorState) or is_plain(now):
        return bool(now == before)
    return False


def has_grown(old: Any, new: Any) -> bool:
    """Return whether ``new`` can come of ``old`` by counting up, logging or filling a cache."""
    if old is None or old is ABSENT:
        return True
    if isinstance(old, numbers.Real) and isinstance(new, numbers.Real):
        return bool(new >= old)
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return all(key in new and has_grown(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(has_grown, old, new))
    if isinstance(old, deque | set | str):
        return len(new) >= len(old)
    if isinstance(old, np.ndarray) and old.dtype.kind in "biuf" and old.shape == new.shape:
        return bool((new >= old).all())
    return old is new or (not isinstance(old, GeneratorState) and same(old, new))
