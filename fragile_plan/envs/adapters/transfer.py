"""Taking the state of an environment whose physics differ, and leaving its physics behind.

Nothing marks an attribute as one or the other, so they are told apart by what happens to them.
State is what an episode changes or a reset wipes. A difference that survives a reset is physics.
"""

import types
from typing import Any

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.graph import ABSENT, PRIVATE, Path, Variables, at, differences
from fragile_plan.envs.adapters.keepers import Snapshots
from fragile_plan.envs.adapters.layers import layers_of
from fragile_plan.envs.adapters.pins import roots_of

_SEEDS, _STEPS = (1, 2, 3), 12
# Holders that cannot be written to, and are replaced whole.
_SEALED = (tuple, types.MethodType, np.ndarray)


class Transfer:
    """Puts the planner's own physics back into states that were read from another environment."""

    def __init__(self, blueprint: Blueprint, actions: ActionFormat, keeper: Snapshots) -> None:
        env = blueprint.build()
        env.reset(seed=0)
        self._keeper, self._own, self._roots = keeper, layers_of(env), roots_of(env)
        # Whether each path met so far is physics. The real episode's time limit is not.
        self._is_physics = {(i, "_max_episode_steps"): False for i in range(len(self._own))}
        rng = np.random.default_rng(0)
        with blueprint.borrowed() as env:
            for seed in _SEEDS:
                env.reset(seed=seed)
                self._is_physics |= dict.fromkeys(self._differing(env), False)
                for action in actions.each(actions.sample(rng, _STEPS)):
                    if any(env.step(action)[2:4]):
                        break
                self._is_physics |= dict.fromkeys(self._differing(env), False)

    def _differing(self, env: Any) -> list[Any]:
        return list(differences(self._own, layers_of(env)))

    def with_own_physics(self, state: Any) -> Any:
        """Return ``state`` with the planner's value wherever the two differ in physics."""
        keeper, known = self._keeper, self._is_physics
        keeper.restore(state)
        paths = self._differing(keeper.env)
        if unjudged := [path for path in paths if path not in known]:
            keeper.env.reset(seed=0)
            survivors = set(self._differing(keeper.env))
            for path in unjudged:
                within_state = any(known.get(path[:n]) is False for n in range(len(path)))
                known[path] = path in survivors and not within_state
            keeper.restore(state)
        physics = [self._writable(path) for path in paths if known[path]]
        if not physics:
            return state
        stack = layers_of(keeper.env)
        for path in physics:
            _put(at(stack, path[:-1]), path[-1], keeper.adopt(self._roots, at(self._own, path)))
        return keeper.read(roots_of(keeper.env))

    def _writable(self, path: Path) -> Path:
        stack, holders = layers_of(self._keeper.env), range(2, len(path))
        return next((path[:n] for n in holders if _is_sealed(at(stack, path[:n]))), path)


def _is_sealed(holder: Any) -> bool:
    is_shared_code = isinstance(holder, types.FunctionType) and PRIVATE not in holder.__globals__
    return is_shared_code or isinstance(holder, _SEALED)


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, types.FunctionType):
        Variables(holder)[key] = value
    elif value is ABSENT:
        object.__delattr__(holder, key)
    elif isinstance(key, str) and not isinstance(holder, dict):
        object.__setattr__(holder, key, value)
    else:
        holder[key] = value
