"""Saving and restoring a Gymnasium environment by snapshots of its layers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.emulator import Emulator
from fragile_plan.envs.adapters.freezing import Freezer, Thawer, map_classes
from fragile_plan.envs.adapters.graph import ABSENT
from fragile_plan.envs.adapters.layers import comes_from, contents_of, layers_of, state_owner
from fragile_plan.envs.adapters.physics import Physics
from fragile_plan.envs.adapters.values import (
    CODE,
    GENERATORS,
    SCALARS,
    generator_state,
    generators_in,
    is_plain,
    new_generator,
    replace_futures,
    set_generator_state,
)


class Keeper(ABC):
    """One way to bring a private copy of an environment back to a state.

    Attributes:
        env: The copy. After ``restore``, it is in that state.
        emulator: Its Atari emulator, if it has one.
        drew: Whether a step has drawn random numbers.
        n_replayed: Steps repeated to restore states, since the owner last cleared the count.
    """

    env: Any
    emulator: Emulator | None = None
    drew = False
    n_replayed = 0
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

    def close(self) -> None:  # noqa: B027 (only some keepers hold more than memory)
        """Release the copies."""


class Snapshots(Keeper):
    """Freezes every attribute that is not known to be fixed, and the engine behind them.

    A state is (names, frozen values, generators, engine): the attributes that differ from a new
    copy's, layer after layer, the state of each random generator in them, and MuJoCo's or ALE's.

    Args:
        blueprint: Builds the copies.
        fixed: For each layer, the attributes that are neither saved nor restored.
        own: Leave the simulator to the environment's ``get_state`` and ``set_state``.
        whole_engine: Copy all of MuJoCo's data, for a task that reads what a step left behind.
    """

    def __init__(
        self, blueprint: Blueprint, fixed: list[set[str]], own: bool, whole_engine: bool = False
    ) -> None:
        self._blueprint, self.env = blueprint, blueprint.build()
        stack = layers_of(self.env)
        self._owner = state_owner(stack) if own else None
        self._engine_name = ""
        self._engine: Any = None
        if self._owner is not None:
            self.env.reset(seed=0)  # set_state may count on what a reset sets up.
        elif comes_from(stack[-1], "ale_py"):
            self._engine_name = "ale"
            self._engine = self.emulator = Emulator(stack[-1])
            self.drew = self.emulator.stickiness > 0
        elif comes_from(stack[-1], "gymnasium.envs.mujoco"):
            self._engine_name, self._engine = "data", Physics(stack[-1], whole_engine)
        self._stack, self.step = stack, self.env.step
        self._covered = sorted({self._owner, len(stack) - 1}) if self._owner is not None else []
        self._open = [index for index in range(len(stack)) if index not in self._covered]
        # What is the same in every state: fixed attributes, and plain ones until they are set.
        self._skipped, self._bases = [], []
        for index in self._open:
            held, contents = vars(stack[index]), contents_of(stack[index])
            skipped = (held.keys() - contents.keys()) | (fixed[index] & held.keys())
            skipped |= {self._engine_name} & held.keys() if index == len(stack) - 1 else set()
            self._skipped.append(skipped)
            self._bases.append({k: v for k, v in held.items() if k in skipped or _is_stable(v)})
        self._held = [vars(stack[index]) for index in self._open]
        self._anchor_names = [
            (index, name)
            for index, skipped in zip(self._open, self._skipped, strict=True)
            for name in sorted(skipped & (fixed[index] | {self._engine_name}))
        ]
        self._anchors = self._anchors_of(stack)
        self._anchor_ids = _indices_of(self._anchors)
        self._generators: list[Any] = []
        self._present: Any = None
        self._parent: Any = ((), (), (), None)

    def _anchors_of(self, stack: list[Any]) -> list[Any]:
        return stack + [vars(stack[index]).get(name) for index, name in self._anchor_names]

    def start(self, seed: int) -> tuple[Any, Any, dict[str, Any]]:
        # A new copy, since wrappers such as NormalizeObservation remember past episodes.
        with self._blueprint.borrowed() as stock:
            if self.emulator is not None and self.emulator.stickiness:
                Emulator(layers_of(stock)[-1])  # To learn which action a reset ends on.
            observation, info = stock.reset(seed=seed)
            return self.read(layers_of(stock)), observation, info

    def adopt(self, stack: list[Any], value: Any) -> Any:
        """Return a copy, for ``env``, of a value that belongs to another environment's layers."""
        if value is ABSENT:
            return value
        freezer = Freezer(_indices_of(self._anchors_of(stack)))
        frozen = freezer.freeze(value)
        return Thawer(self._anchors, freezer.generators, []).thaw(frozen)

    def read(self, stack: list[Any]) -> Any:
        """Return the state of the layers of another environment, which is left as it is."""
        freezer = Freezer(_indices_of(self._anchors_of(stack)))
        names, values = [], []
        for index, skipped, base in zip(self._open, self._skipped, self._bases, strict=True):
            changed = {
                name: value
                for name, value in contents_of(stack[index]).items()
                if name not in skipped and not _is_unchanged(value, base.get(name, ABSENT))
            }
            names.append(tuple(changed))
            values += freezer.each(changed.values())
        if self._owner is not None:
            self._freeze_own(stack, freezer, names, values)
        engine = self._engine and self._engine.read(getattr(stack[-1], self._engine_name))
        return tuple(names), values, freezer.generators, engine

    def save(self) -> Any:
        freezer = Freezer(self._anchor_ids)
        freeze, layout, values = freezer.freeze, [], []
        for held, base in zip(self._held, self._bases, strict=True):
            changed, original = [], base.get
            for name, value in held.items():
                if original(name, ABSENT) is not value:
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
        thawer = Thawer(self._anchors, generators, list(spare))
        values = iter(thawer.each(frozen))
        if present is None or names != present[0]:
            for held, base in zip(self._held, self._bases, strict=True):
                held.clear()
                held.update(base)
        for held, changed in zip(self._held, names, strict=False):
            for name in changed:
                held[name] = next(values)
        if self._owner is not None:
            self._thaw_own(next(values), names[len(self._held) :], generators)
        elif engine is not None:
            self._engine.restore(engine)

    def _thaw_own(self, own: Any, names: Any, generators: list[Any]) -> None:
        self._stack[self._covered[0]].set_state(own)
        states = iter(generators[len(generators) - sum(map(len, names)) :])
        for index, held_names in zip(self._covered, names, strict=True):
            held = vars(self._stack[index])
            for name, state in zip(held_names, states, strict=False):
                if held.get(name) is None:
                    held[name] = new_generator(state, 0)
                set_generator_state(held[name], state)

    def reseeded(self, state: Any, seed: int) -> Any:
        if self._owner is not None:  # get_state may hold a generator in a form of its own.
            self.restore(state)
            replace_futures(generators_in(self._stack), seed)
            state = self.read(self._stack)
        names, values, generators, engine = state
        # One generator that was saved twice must stay one.
        fresh = [_future_like(old, seed, generators.index(old)) for old in generators]
        if self.emulator is not None:
            engine = self.emulator.reseeded(engine, seed)
        return names, values, fresh, engine

    def forget(self) -> None:
        self._present = None

    def close(self) -> None:
        self._blueprint.release(self.env)


def with_classes(state: Any, change: Callable[[Any], Any]) -> Any:
    """Return a state of ``Snapshots`` with each class in it passed through ``change``."""
    names, values, generators, engine = state
    return (
        names,
        list(map(functools.partial(map_classes, change=change), values)),
        generators,
        engine,
    )


def _future_like(old: Any, seed: int, index: int) -> Any:
    return generator_state(new_generator(old, (seed, index, 1)))


def _indices_of(anchors: list[Any]) -> dict[int, int]:
    """Index objects by id. A repeated one gets a key that is no id, to keep the count."""
    indices: dict[int, int] = {}
    for index, anchor in enumerate(anchors):
        indices[-1 - index if id(anchor) in indices else id(anchor)] = index
    return indices


def _is_stable(value: Any) -> bool:
    return is_plain(value) or isinstance(value, CODE)


def _is_unchanged(value: Any, base: Any) -> bool:
    if value is base:
        return True
    if type(value) is not type(base) or type(value) not in SCALARS:
        return False
    return bool(value == base) and not (isinstance(value, float | np.floating) and value == 0)
