"""The objects in a private copy that stay in place when a state is restored, besides its layers."""

import functools
import types
from collections.abc import Iterable
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from fragile_plan.envs.adapters.graph import ABSENT, PRIVATE, at, home_of, is_inert, parts_of, walk
from fragile_plan.envs.adapters.layers import all_layers, comes_from, layers_of, only_counts
from fragile_plan.envs.adapters.physics import structures_in
from fragile_plan.envs.adapters.ties import is_native


def roots_of(env: Any, stack: list[Any] | None = None) -> list[Any]:
    """Return where paths start: the layers, or those in ``stack``, then the wrappers that count."""
    return (stack or layers_of(env)) + [layer for layer in all_layers(env) if only_counts(layer)]


class Pins:
    """Engines and constants, which are never copied, and holders, which are saved as layers are.

    Args:
        env: A private copy.
        constants: Values in it that never change, and layers not to look into.

    Attributes:
        values: The objects, holders first.
        paths: The way to each from ``roots_of(env)``.
        n_holders: How many are holders.
    """

    def __init__(self, env: Any, constants: Iterable[Any] = ()) -> None:
        roots, n_layers = roots_of(env), len(layers_of(env))
        ends = set(map(id, constants))

        def parts(value: Any) -> Any:
            return None if id(value) in ends or _is_engine(value) else parts_of(value)

        found = list(walk(roots, parts))[n_layers:]
        holders = {path: v for path, v in found if id(v) not in ends and _is_holder(v)}
        is_mujoco = bool(structures_in((value for _, value in found), "MjData"))
        ends |= {id(value) for _, value in found if is_mujoco and is_native(value)}
        kept = {id(value) for value in (*roots, *holders.values())}
        pins = holders | {
            path: value
            for path, value in found
            if id(value) in ends or _is_engine(value) or _is_bound_to(value, kept)
        }
        self.paths, self.values, self.n_holders = list(pins), list(pins.values()), len(holders)

    def counterparts(self, roots: list[Any]) -> list[Any]:
        """Return what stands for each value in another environment, or ``ABSENT``."""
        found = zip(self.values, (at(roots, path) for path in self.paths), strict=True)
        return [theirs if _kind_of(theirs) == _kind_of(ours) else ABSENT for ours, theirs in found]


def _kind_of(value: Any) -> Any:
    return type(value), is_native(value), getattr(value, "__code__", None) if callable(value) else 0


def _is_engine(value: Any) -> bool:
    is_structure = type(value).__name__.startswith(("MjData", "MjModel", "_MjData", "_MjModel"))
    return is_structure or comes_from(value, "dm_control.mujoco")


def _is_holder(value: Any) -> bool:
    if type(value) is types.FunctionType:
        is_stock = home_of(value).startswith("gymnasium.")  # Those change no variable.
        return PRIVATE in value.__globals__ and not (is_stock or is_inert(value))
    if isinstance(value, gymnasium.Env) and structures_in(vars(value).values(), "MjData"):
        return True
    return isinstance(value, EzPickle) or only_counts(value)


def _is_bound_to(value: Any, kept: set[int]) -> bool:
    """Whether it is a method of a holder, or a function whose variables are out of our hands."""
    if type(value) is types.MethodType:
        return id(value.__self__) in kept
    return type(value) in (types.FunctionType, functools._lru_cache_wrapper) and not is_inert(value)
