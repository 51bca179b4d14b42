"""A deep copy in two halves: freezing values into nested tuples, and thawing them again.

It is many times faster than ``copy.deepcopy``, keeps two references to one object as one, and
sets random generators apart, so that they can be watched and replaced. A frozen value is a
scalar, an array that nobody writes to, or a tuple that starts with one of the tags below.
"""

import copy
import copyreg
import functools
import random
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fragile_plan.envs.adapters import values as kinds
from fragile_plan.envs.adapters.values import EMPTY_CELL, GENERATORS, SCALARS, is_plain

AS_IS, SEEN, LIST, TUPLE, DICT, DEQUE, SET, OBJECT, REDUCED, COPIED, GENERATOR, CHANCE = range(12)
_COPY_HOOKS = ("__deepcopy__", "__setstate__", "__slots__", "__getnewargs__", "__getnewargs_ex__")


class CannotFreezeError(TypeError):
    """A value holds something outside Python, such as a lock or a C++ world."""


@functools.cache
def is_ordinary(kind: type) -> bool:
    """Return whether an instance of ``kind`` is nothing more than its ``__dict__``."""
    hooks = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__")
    inherits = all(getattr(kind, hook) is getattr(object, hook) for hook in hooks)
    return inherits and not any(getattr(kind, hook, None) for hook in _COPY_HOOKS)


class Freezer:
    """Freezes the values of one state.

    ``anchors`` maps the id of each object that stays where it is to its index. ``pins`` are more of
    them, whose indices count down from -1.
    """

    __slots__ = ("_alive", "_indices", "_pins", "generators", "sources")

    def __init__(self, anchors: dict[int, int], pins: dict[int, int]) -> None:
        self._indices, self._pins = anchors.copy(), pins
        self._alive: list[Any] = []  # An id means nothing once its object is gone.
        self.generators: list[Any] = []  # The state of each random generator met.
        self.sources: list[Any] = []  # Those generators.

    def each(self, values: Iterable[Any]) -> list[Any]:
        return list(map(self.freeze, values))

    def freeze(self, value: Any) -> Any:
        kind: Any = type(value)
        indices = self._indices
        if kind in SCALARS:
            return value
        key = id(value)
        if key in indices:
            return SEEN, indices[key]
        if key in self._pins:
            return SEEN, self._pins[key]
        if kind not in _MUTABLE:
            if kind is tuple and not _is_saved_generator(value):
                return (AS_IS, value) if is_plain(value) else (TUPLE, self.each(value))
            if kind in (tuple, dict) and _is_saved_generator(value):
                return self._saved_generator(value)
            if (isinstance(value, kinds.CODE) and not _holds_objects(value)) or is_plain(value):
                return AS_IS, value
        indices[key] = len(indices)
        self._alive.append(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            return value.copy("K")
        if kind is deque:
            return DEQUE, self.each(value), value.maxlen
        if kind is list or kind is set:
            return LIST if kind is list else SET, self.each(value)
        if kind is dict:
            return DICT, self.each(value.values()), self.each(value)
        if isinstance(value, GENERATORS):
            return GENERATOR, self._add(value)
        if kind is types.FunctionType:  # One that a step or reset made, around the copy's objects.
            blank = _rebound(value, None, *[None] * len(value.__code__.co_freevars))
            return REDUCED, self.each((_rebound, (blank, *_enclosed(value)), None, [], []))
        if kind is weakref.ref or kind in weakref.ProxyTypes:
            return REDUCED, self.each((*kinds.weak_recipe(value), None, [], []))
        if is_ordinary(kind) and hasattr(value, "__dict__"):
            _MUTABLE.add(kind)
            return OBJECT, self.each(vars(value).values()), tuple(vars(value)), kind
        return self._foreign(value)

    def _add(self, generator: Any) -> int:
        self.sources.append(generator)
        self.generators.append(kinds.generator_state(generator))
        return len(self.sources) - 1

    def _saved_generator(self, value: Any) -> Any:
        """Set apart a generator's state that a user's ``get_state`` has read out."""
        generator: Any
        if isinstance(value, tuple) and len(value) == 3:
            generator = random.Random(0)
            generator.setstate(value)
        elif isinstance(value, tuple) or "has_gauss" in value:
            generator = np.random.RandomState(0)
            generator.set_state(value)
        else:
            generator = kinds.new_generator(value, 0)
            generator.bit_generator.state = value
        return CHANCE, self._add(generator), type(value).__name__

    def _foreign(self, value: Any) -> Any:
        try:
            if hasattr(type(value), "__deepcopy__"):
                return COPIED, copy.deepcopy(value)
            reduce = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except (TypeError, ValueError, RuntimeError) as error:
            raise CannotFreezeError(f"a {type(value).__name__} cannot be copied") from error
        if isinstance(parts, str):
            return COPIED, value
        build, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        return REDUCED, self.each((build, arguments, state, list(items or ()), list(pairs or ())))


# Types that need no test for being plain. Ordinary classes join as they are met.
_MUTABLE = {np.ndarray, list, deque, set, np.random.Generator}


def _enclosed(function: Any) -> tuple[Any, ...]:
    cells = function.__closure__ or ()
    return function.__defaults__, *(None if c == EMPTY_CELL else c.cell_contents for c in cells)


def _holds_objects(code: Any) -> bool:
    if type(code) is types.BuiltinMethodType:
        return not (is_plain(code.__self__) or isinstance(code.__self__, kinds.CODE))
    enclosed = _enclosed(code) if type(code) is types.FunctionType else ()
    return not all(is_plain(value) or isinstance(value, kinds.CODE) for value in enclosed)


def _rebound(function: Any, defaults: Any, *values: Any) -> Any:
    cells = tuple(map(types.CellType, values))
    made = types.FunctionType(function.__code__, function.__globals__, None, defaults, cells)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _is_saved_generator(value: Any) -> bool:
    if type(value) is dict:
        return "bit_generator" in value and "state" in value
    if len(value) == 3:
        return type(value[1]) is tuple and len(value[1]) == 625 and value[0] == 3
    return len(value) == 5 and type(value[0]) is str and value[0] == "MT19937"


class Thawer:
    """Makes new values from those of one state, in the order in which they were frozen.

    ``anchors`` and ``pins`` are the objects that stay where they are, and ``generators`` is the
    freezer's. ``spare`` holds generators to use again, each with the state that it is in.
    """

    __slots__ = ("_generators", "_made", "_pins", "_spare")

    def __init__(self, anchors: list[Any], pins: list[Any], generators: Any, spare: Any) -> None:
        self._made, self._pins = anchors.copy(), pins
        self._generators, self._spare = generators, spare

    def each(self, frozen: Iterable[Any]) -> list[Any]:
        return list(map(self.thaw, frozen))

    def thaw(self, frozen: Any) -> Any:
        made, value = self._made, frozen
        if type(frozen) is not tuple:
            if type(frozen) is np.ndarray:
                made.append(value := frozen.copy("K"))
            return value
        tag, body = frozen[0], frozen[1]
        if tag == AS_IS:
            return body
        if tag == SEEN:
            return made[body] if body >= 0 else self._pins[~body]
        if tag == GENERATOR:
            made.append(value := self._generator(body))
        elif tag == OBJECT:
            made.append(value := object.__new__(frozen[3]))
            vars(value).update(zip(frozen[2], self.each(body), strict=True))
        elif tag in (LIST, DEQUE):
            made.append(value := [] if tag == LIST else deque(maxlen=frozen[2]))
            value.extend(self.each(body))
        elif tag == TUPLE:
            value = tuple(self.each(body))
        elif tag == DICT:
            made.append(value := {})
            items = self.each(body)
            value.update(zip(self.each(frozen[2]), items, strict=True))
        elif tag == SET:
            made.append(value := set())
            value.update(self.each(body))
        elif tag == CHANCE:
            value = _read_out(self._generator(body), frozen[2])
        elif tag == COPIED:
            made.append(value := copy.deepcopy(body))
        else:
            value = self._rebuilt(body)
        return value

    def _generator(self, index: int) -> Any:
        state = self._generators[index]
        generator, old = self._spare[index] if index < len(self._spare) else (None, None)
        if old is not state:
            if _kind_of(old) != _kind_of(state):
                generator = kinds.new_generator(state, 0)
            kinds.set_generator_state(generator, state)
        return generator

    def _rebuilt(self, body: list[Any]) -> Any:
        """Follow the recipe of ``__reduce__``, as pickle does."""
        index = len(self._made)
        self._made.append(None)
        build, arguments = self.each(body[:2])
        value = self._made[index] = build(*arguments)
        state, items, pairs = self.each(body[2:])
        if state is not None and hasattr(value, "__setstate__"):
            value.__setstate__(state)
        elif state is not None:
            attributes, slots = state if isinstance(state, tuple) else (state, None)
            for name, item in ((attributes or {}) | (slots or {})).items():
                object.__setattr__(value, name, item)
        for item in items:
            value.append(item)
        for key, item in pairs:
            value[key] = item
        return value


def _kind_of(state: Any) -> Any:
    return (state["bit_generator"], len(state)) if type(state) is dict else type(state)


def _read_out(generator: Any, form: str) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state(legacy=form == "tuple")


def map_classes(frozen: Any, change: Callable[[Any], Any]) -> Any:
    if type(frozen) is not tuple or frozen[0] not in (LIST, TUPLE, DICT, DEQUE, SET, OBJECT):
        return frozen
    body = [map_classes(item, change) for item in frozen[1]]
    if frozen[0] == OBJECT:
        return OBJECT, body, frozen[2], change(frozen[3])
    return frozen[0], body, *frozen[2:]
