"""Telling apart, and comparing, the values that an environment's attributes hold."""

import enum
import random
import types
import weakref
from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces

SCALARS = frozenset(
    {type(None), bool, int, float, complex, str, bytes} | set(np.sctypeDict.values()) - {np.void}
)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc)
EMPTY_CELL = types.CellType()


def is_plain(value: Any) -> bool:
    """Return whether ``value`` is data that cannot change in place."""
    if type(value) in SCALARS or isinstance(value, enum.Enum | np.dtype | range):
        return True
    return isinstance(value, tuple | frozenset) and all(map(is_plain, value))


def weak_recipe(reference: Any) -> tuple[Any, tuple[Any]]:
    if type(reference) is weakref.ref:
        return weakref.ref, (reference(),)
    return weakref.proxy, (reference.__repr__.__self__,)


def generator_state(generator: Any) -> Any:
    """Return the state of a NumPy or Python random generator, comparable with ``==``."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return _without_arrays(generator.get_state(legacy=False))
    state = generator.bit_generator.state
    return state if state["bit_generator"] == "PCG64" else _without_arrays(state)


def _without_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _without_arrays(value) for key, value in state.items()}
    return (state.dtype.str, state.tobytes()) if isinstance(state, np.ndarray) else state


def _with_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_arrays(value) for key, value in state.items()}
    return np.frombuffer(state[1], state[0]) if isinstance(state, tuple) else state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        is_default = state["bit_generator"] == "PCG64"
        generator.bit_generator.state = state if is_default else _with_arrays(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(_with_arrays(state))
    else:
        generator.setstate(state)


def new_generator(like: Any, seed: Any) -> Any:
    sequence = np.random.SeedSequence(seed)
    if isinstance(like, tuple):
        return random.Random(sequence.generate_state(4).tobytes())
    kind = getattr(np.random, like["bit_generator"])
    if not issubclass(kind, np.random.BitGenerator):
        raise TypeError(f"{kind!r} is no bit generator.")
    legacy = "has_gauss" in like
    return np.random.RandomState(kind(sequence)) if legacy else np.random.Generator(kind(sequence))


def same(a: Any, b: Any, seen: set[tuple[int, int]] | None = None) -> bool:
    """Return whether two values hold equal data, however deep. NaN equals NaN."""
    if a is b:
        return True
    if type(a) in SCALARS or type(b) in SCALARS:
        return type(a) in SCALARS and type(b) in SCALARS and bool(a == b or (a != a and b != b))
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray) and not a.dtype.hasobject:
        return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()
    if isinstance(a, GENERATORS):
        return generator_state(a) == generator_state(b)
    if isinstance(a, types.FunctionType):
        return a.__code__ == b.__code__
    if isinstance(a, (*CODE, enum.Enum, set, frozenset, bytearray, range, np.dtype)):
        return bool(a == b)
    seen = set() if seen is None else seen
    if isinstance(a, np.ndarray):
        return a.shape == b.shape and same(a.tolist(), b.tolist(), seen)
    if isinstance(a, list | tuple | deque):
        return len(a) == len(b) and all(same(x, y, seen) for x, y in zip(a, b, strict=True))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key], seen) for key in a)
    if (id(a), id(b)) in seen:  # Objects may refer to each other in a circle.
        return True
    seen.add((id(a), id(b)))
    return same(_contents(a), _contents(b), seen)


def _contents(value: Any) -> Any:
    if isinstance(value, spaces.Space):
        return {name: item for name, item in vars(value).items() if name != "_np_random"}
    if getattr(value, "__dict__", None):
        return vars(value)
    try:
        return value.__reduce_ex__(2)[1:3]
    except TypeError:  # A handle to something outside Python has no data to compare.
        return None


def replace_futures(generators: list[Any], seed: int) -> None:
    """Give each generator, in place, a new state that ``seed`` fixes."""
    for index, generator in enumerate(generators):
        fresh = new_generator(generator_state(generator), (seed, index))
        set_generator_state(generator, generator_state(fresh))
