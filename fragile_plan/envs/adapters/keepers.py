"""Saving and restoring a Gymnasium environment by snapshots of its layers."""

import functools
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import compress, repeat
from operator import is_not
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TimeLimit

from fragile_plan.envs.adapters import graph, layers
from fragile_plan.envs.adapters import values as kinds
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.emulator import Emulator
from fragile_plan.envs.adapters.freezing import Freezer, Thawer, map_classes
from fragile_plan.envs.adapters.physics import Physics, structures_in
from fragile_plan.envs.adapters.ties import is_native
from fragile_plan.envs.adapters.values import GENERATORS, SCALARS, generator_state

_ABSENT = repeat(graph.ABSENT)
_DATA = SCALARS | {np.ndarray, np.random.Generator}


def roots_of(env: Any, stack: list[Any] | None = None) -> list[Any]:
    """Return where paths start: the layers, or those in ``stack``, then the wrappers that count."""
    counters = filter(layers.only_counts, layers.all_layers(env))
    return [*(stack or layers.layers_of(env)), *counters]


class Pins:
    """Engines and constants, which are never copied, and holders, which are saved as layers are.

    ``constants`` are values in the private ``env`` that never change, and layers not to look into.
    """

    def __init__(self, env: Any, constants: Iterable[Any] = ()) -> None:
        roots, n_layers = roots_of(env), len(layers.layers_of(env))
        ends = set(map(id, constants))

        def parts(value: Any) -> Any:
            return None if id(value) in ends or _is_engine(value) else graph.parts_of(value)

        found = list(graph.walk(roots, parts))[n_layers:]
        holders = {path: v for path, v in found if id(v) not in ends and _is_holder(v)}
        is_mujoco = bool(structures_in((value for _, value in found), "MjData"))
        ends |= {id(value) for _, value in found if is_mujoco and is_native(value)}
        kept = {id(value) for value in (*roots, *holders.values())}
        pins = holders | {
            path: value
            for path, value in found
            if id(value) in ends or _is_engine(value) or _is_bound_to(value, kept)
        }
        # Holders come first. A path is the way to its value from ``roots_of(env)``.
        self.paths, self.values, self.n_holders = list(pins), list(pins.values()), len(holders)

    def counterparts(self, roots: list[Any]) -> list[Any]:
        """Return what stands for each value in another environment, or ``ABSENT``."""
        found = zip(self.values, (graph.at(roots, path) for path in self.paths), strict=True)
        return [
            theirs if _kind_of(theirs) == _kind_of(ours) else graph.ABSENT for ours, theirs in found
        ]


def _kind_of(value: Any) -> Any:
    return type(value), is_native(value), getattr(value, "__code__", None) if callable(value) else 0


def _is_engine(value: Any) -> bool:
    is_structure = type(value).__name__.startswith(("MjData", "MjModel", "_MjData", "_MjModel"))
    return is_structure or layers.comes_from(value, "dm_control.mujoco")


def _is_holder(value: Any) -> bool:
    if type(value) is types.FunctionType:
        is_stock = graph.home_of(value).startswith("gymnasium.")  # Those change no variable.
        return graph.PRIVATE in value.__globals__ and not (is_stock or graph.is_inert(value))
    if isinstance(value, gymnasium.Env) and structures_in(vars(value).values(), "MjData"):
        return True
    return isinstance(value, EzPickle) or layers.only_counts(value)


def _is_bound_to(value: Any, kept: set[int]) -> bool:
    """Whether it is a method of a holder, or a function whose variables are out of our hands."""
    if type(value) is types.MethodType:
        return id(value.__self__) in kept
    is_function = type(value) in (types.FunctionType, functools._lru_cache_wrapper)
    return is_function and not graph.is_inert(value)


class Keeper(ABC):
    """One way to bring a private copy of an environment back to a state."""

    env: Any  # The copy. After ``restore``, it is in that state.
    emulator: Emulator | None = None  # Its Atari emulator, if it has one.
    physics: Physics | None = None  # Its MuJoCo simulations, if they are saved as such.
    drew = False  # Whether a step has drawn random numbers.
    n_replayed = 0  # Steps repeated to restore states, since the owner last cleared the count.
    step: Callable[[Any], Any]

    @abstractmethod
    def start(self, seed: int) -> tuple[Any, Any, dict[str, Any]]:
        """Return the state, observation and info at the start of an episode."""

    @abstractmethod
    def save(self) -> Any:
        """Return the present state, as something that never changes."""

    @abstractmethod
    def restore(self, state: Any) -> None:
        """Bring ``env`` to ``state``. It is then taken to move on, until ``save``."""

    @abstractmethod
    def reseeded(self, state: Any, seed: int) -> Any:
        """Return ``state`` with the random future that ``seed`` fixes."""

    @abstractmethod
    def forget(self) -> None:
        """Stop relying on what state any copy is in."""

    @abstractmethod
    def close(self) -> None:
        """Release the copies."""


class Snapshots(Keeper):
    """Freezes every attribute that is not known to be fixed, and the engine behind them.

    A state is (names, frozen values, generators, engine): the attributes that differ from a new
    copy's, in each layer and then in each pinned holder, the state of each random generator in
    them, and MuJoCo's or ALE's.

    Args:
        fixed: For each layer, the attributes that are neither saved nor restored.
        own: Leave the simulator to the environment's ``get_state`` and ``set_state``.
        whole_engine, refresh: See ``Physics``.
        constants: The paths to further values that need no saving.
        started: Reset the copy first, since only that builds its simulator.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        fixed: list[set[str]],
        own: bool,
        whole_engine: bool = False,
        refresh: bool = False,
        constants: Iterable[graph.Path] = (),
        started: bool = False,
    ) -> None:
        self._blueprint, self.env = blueprint, blueprint.build()
        self._stack = stack = layers.layers_of(self.env)
        self._owner = layers.state_owner(stack) if own else None
        self._covered = sorted({self._owner, len(stack) - 1}) if self._owner is not None else []
        self._open = [index for index in range(len(stack)) if index not in self._covered]
        if own or started:  # set_state may count on what a reset sets up.
            self.env.reset(seed=0)
        ends = [graph.at(roots_of(self.env), path) for path in (*constants, *zip(self._covered))]
        self._pins = pins = Pins(self.env, [*ends, *blueprint.shared_values])
        fixed, self.step = [set(names) for names in fixed], self.env.step
        if not own and layers.comes_from(stack[-1], "ale_py"):
            self.emulator = Emulator(stack[-1])
            self.drew = self.emulator.stickiness > 0
            fixed[-1].add("ale")
        elif not own and structures_in(pins.values, "MjData"):
            self.physics = Physics(pins.values, whole_engine, refresh)
            if layers.comes_from(stack[-1], "gymnasium.envs.mujoco"):
                fixed[-1].add("data")
        self._engine: Any = self.emulator or self.physics
        present = {index: fixed[index] & vars(stack[index]).keys() for index in self._open}
        self._anchor_names = [(index, name) for index in present for name in sorted(present[index])]
        self._anchors = self._anchors_of(stack)
        self._ids = _ids_of(self._anchors, pins.values)
        # What is the same in every state: fixed attributes, and stable ones until they are set.
        holders = [(stack[index], fixed[index]) for index in self._open]
        holders += [(each, layers.fixed_names(each)) for each in pins.values[: pins.n_holders]]
        self._held, self._skipped, self._bases = [], [], []
        for holder, names in holders:
            is_function = type(holder) is types.FunctionType
            held: Any = graph.Variables(holder) if is_function else vars(holder)
            skipped = (held.keys() - _contents_of(holder).keys()) | names
            stable = (k for k, v in held.items() if id(v) in self._ids[1] or graph.is_inert(v))
            self._held.append(held)
            self._skipped.append(skipped)
            self._bases.append({k: held[k] for k in (*stable, *(skipped & held.keys()))})
        self._generators: list[Any] = []
        self._present: Any = None
        self._parent: Any = ((), (), (), None)

    def _anchors_of(self, stack: list[Any]) -> list[Any]:
        return stack + [vars(stack[index]).get(name) for index, name in self._anchor_names]

    def start(self, seed: int) -> tuple[Any, Any, dict[str, Any]]:
        # A new copy, since wrappers such as NormalizeObservation remember past episodes.
        with self._blueprint.borrowed() as stock:
            if self.emulator is not None and self.emulator.stickiness:
                Emulator(layers.layers_of(stock)[-1])  # To learn which action a reset ends on.
            observation, info = stock.reset(seed=seed)
            return self.read(roots_of(stock), "own"), observation, info

    def _freezer_for(self, roots: list[Any]) -> tuple[Freezer, list[Any]]:
        pins = self._pins.counterparts(roots)
        return Freezer(*_ids_of(self._anchors_of(roots[: len(self._stack)]), pins)), pins

    def adopt(self, roots: list[Any], value: Any) -> Any:
        """Return a copy, for ``env``, of a value that belongs to another environment."""
        if value is graph.ABSENT:
            return value
        freezer, _ = self._freezer_for(roots)
        frozen = freezer.freeze(value)
        return Thawer(self._anchors, self._pins.values, freezer.generators, []).thaw(frozen)

    def read(self, roots: list[Any], whose: str = "live") -> Any:
        """Return the state of another environment, from its ``roots_of``. It is left as it is."""
        freezer, pins = self._freezer_for(roots)
        ours = dict(zip(map(id, pins), self._pins.values, strict=True))
        holders = [roots[index] for index in self._open] + pins[: self._pins.n_holders]
        names: list[Any] = []
        values = []
        for holder, skipped, base in zip(holders, self._skipped, self._bases, strict=True):
            changed = {
                name: value
                for name, value in _contents_of(holder).items()
                if name not in skipped
                and not _is_unchanged(ours.get(id(value), value), base.get(name, graph.ABSENT))
            }
            names.append(None if holder is graph.ABSENT else tuple(changed))
            values += freezer.each(changed.values())
        if self._owner is not None:
            self._freeze_own(roots, freezer, names, values)
        engine: Any = self.physics and self.physics.read(pins, whose)
        if self.emulator is not None:
            engine = self.emulator.read(roots[len(self._stack) - 1].ale)
        return tuple(names), values, freezer.generators, engine

    def save(self) -> Any:
        freezer = Freezer(*self._ids)
        freeze, layout, values = freezer.freeze, [], []
        for held, base in zip(self._held, self._bases, strict=True):
            changed, held = [], getattr(held, "data", held)
            # Most attributes are as they were, and this way no Python runs for those.
            for name in compress(held, map(is_not, held.values(), map(base.get, held, _ABSENT))):
                value = held[name]
                if type(value) in _DATA or not layers.is_drawing(value):
                    changed.append(name)
                    values.append(value if type(value) in SCALARS else freeze(value))
            layout.append(tuple(changed))
        if self._owner is not None:
            self._freeze_own(self._stack, freezer, layout, values)
        names, generators = tuple(layout), freezer.generators
        # Whatever equals the parent's is shared with it.
        old_names, _, old_generators, _ = self._parent
        if generators == old_generators:
            generators = old_generators
        else:
            self.drew = True
        engine = self._engine and self._engine.save()
        self._generators = freezer.sources
        self._present = old_names if names == old_names else names, values, generators, engine
        return self._present

    def _freeze_own(self, stack: list[Any], freezer: Freezer, names: Any, values: Any) -> None:
        values.append(freezer.freeze(stack[self._covered[0]].get_state()))
        for index in self._covered:  # get_state often leaves out the generator.
            held = {k: v for k, v in vars(stack[index]).items() if isinstance(v, GENERATORS)}
            names.append(tuple(held))
            freezer.generators += map(generator_state, held.values())

    def restore(self, state: Any) -> None:
        present, self._present, self._parent = self._present, None, state
        if state is present:
            return
        names, frozen, generators, engine = state
        # The copy's own generators are used again, since building or even setting one is slow.
        spare = zip(self._generators, present[2], strict=False) if present else ()
        values = Thawer(self._anchors, self._pins.values, generators, list(spare)).each(frozen)
        n_open, remaining = len(names) - len(self._covered), iter(values)
        is_new = present is None or names != present[0]
        for held, base, changed in zip(self._held, self._bases, names[:n_open], strict=False):
            if is_new and changed is not None:
                held.clear()
                held.update(base)
            for name in changed or ():
                held[name] = next(remaining)
        if self._owner is not None:
            self._thaw_own(values[-1], names[n_open:], generators)
        elif engine is not None:
            if present is None and self.physics is not None:
                self.physics.save()  # The copy has moved on, and its model may have too.
            self._engine.restore(engine)

    def _thaw_own(self, own: Any, names: Any, generators: list[Any]) -> None:
        self._stack[self._covered[0]].set_state(own)
        states = iter(generators[len(generators) - sum(map(len, names)) :])
        for index, held_names in zip(self._covered, names, strict=True):
            held = vars(self._stack[index])
            for name, state in zip(held_names, states, strict=False):
                if held.get(name) is None:
                    held[name] = kinds.new_generator(state, 0)
                kinds.set_generator_state(held[name], state)

    def implied(self) -> list[dict[str, Any]]:
        """Return the numbers and texts that a state leaves out, since this copy began with them."""
        freeze, pairs = Freezer(*self._ids).freeze, zip(self._bases, self._skipped, strict=True)
        own = [{k: v for k, v in base.items() if k not in skipped} for base, skipped in pairs]
        return [{k: freeze(v) for k, v in each.items() if _is_data(v)} for each in own]

    def completed(self, state: Any, missing: list[dict[str, Any]]) -> Any:
        """Return the state of another copy, with what that one implies and this one does not."""
        names, rest = list(state[0]), iter(state[1])
        values: list[Any] = []
        for at, extra in enumerate(missing):
            if names[at] is not None:
                held = extra | dict(zip(names[at], rest, strict=False))
                names[at] = tuple(held)
                values += held.values()
        return tuple(names), [*values, *rest], *state[2:]

    def parts(self, state: Any) -> dict[str, Any]:
        """Return all of a state by name, but for the counts of time limits."""
        names, values, generators, engine = state
        keys = [(at, name) for at, held in zip(self._open, names, strict=False) for name in held]
        parts = {
            f"{at} {name}": value
            for (at, name), value in zip(keys, values, strict=False)
            if name != "_elapsed_steps" or type(self._stack[at]) is not TimeLimit
        }
        return parts | {"own": values[len(keys) :], "generators": generators, "engine": engine}

    def reseeded(self, state: Any, seed: int) -> Any:
        if self._owner is not None:  # get_state may hold a generator in a form of its own.
            self.restore(state)
            kinds.replace_futures(graph.generators_in(self._stack), seed)
            state = self.read(roots_of(self.env))
        names, values, generators, engine = state
        # One generator that was saved twice must stay one.
        fresh = [kinds.new_generator(old, (seed, generators.index(old), 1)) for old in generators]
        if self.emulator is not None:
            engine = self.emulator.reseeded(engine, seed)
        return names, values, list(map(generator_state, fresh)), engine

    def forget(self) -> None:
        self._present = None

    def close(self) -> None:
        self._blueprint.release(self.env)


def with_classes(state: Any, change: Callable[[Any], Any]) -> Any:
    names, values, generators, engine = state
    return names, [map_classes(value, change) for value in values], generators, engine


def _ids_of(anchors: list[Any], pins: list[Any]) -> tuple[dict[int, int], dict[int, int]]:
    """Index objects by id. A repeated anchor gets a key that is no id, to keep the count."""
    indices: dict[int, int] = {}
    for index, anchor in enumerate(anchors):
        indices[-1 - index if id(anchor) in indices else id(anchor)] = index
    return indices, {id(pin): ~index for index, pin in enumerate(pins)}


def _contents_of(holder: Any) -> dict[str, Any]:
    is_function = type(holder) is types.FunctionType
    return graph.variables_of(holder) if is_function else layers.contents_of(holder)


def _is_data(value: Any) -> bool:  # What a file holds without pickle.
    simple = type(value) in (type(None), bool, int, float, str) or isinstance(value, np.generic)
    return simple or (type(value) is tuple and all(map(_is_data, value)))


def _is_unchanged(value: Any, base: Any) -> bool:
    if value is base:
        return True
    if type(value) is not type(base) or type(value) not in SCALARS:
        return False
    return bool(value == base) and not (isinstance(value, float | np.floating) and value == 0)
