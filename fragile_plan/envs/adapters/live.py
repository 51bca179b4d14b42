"""Reading a live environment: its observation, and its state apart from its physics.

Gymnasium offers no way to ask for the present observation. Nor does anything mark an attribute as
state or as physics, so they are told apart by what happens to them. State is what an episode
changes or a reset wipes. A difference that survives a reset is physics.
"""

import functools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.graph import ABSENT, PRIVATE, Path, Variables, at, differences
from fragile_plan.envs.adapters.keepers import Snapshots, roots_of
from fragile_plan.envs.adapters.layers import comes_from, contents_of, fixed_names, layers_of
from fragile_plan.envs.adapters.observations import ObservationFormat, mask_in
from fragile_plan.envs.adapters.values import same
from fragile_plan.states import StatesEnv

_OBSERVERS = re.compile(r"_*((get|gen|make|compute|current)_?)?(ob|obs|observation|observe)")
_MASKERS = re.compile(r"_*(get_)?(action_masks?|info)|" + _OBSERVERS.pattern)
_STEPS_COMPARED = 24
_SEEDS, _STEPS = (1, 2, 3), 12
# Holders that cannot be written to, and are replaced whole.
_SEALED = (tuple, types.MethodType, np.ndarray)


class Reader(NamedTuple):
    """An attribute or a method of one layer that may give the observation or the action mask."""

    layer: int
    name: str

    def mask(self, stack: list[Any], live: list[Any]) -> Any:
        """Return the value in the private ``stack``, which is in the state of ``live``."""
        layer = stack[self.layer]
        value = getattr(layer, self.name)
        if not callable(value):
            return value
        return value(layer.s) if comes_from(layer, "gymnasium.envs.toy_text.taxi") else value()

    def observation(self, stack: list[Any], live: list[Any]) -> Any:
        """Return the same, as the wrappers outside that layer would pass it on."""
        # A restored emulator has a stale screen, and looking at the live one changes nothing.
        source = live if comes_from(stack[self.layer], "ale_py") else stack
        value = self.mask(source, live)
        space = getattr(stack[self.layer], "observation_space", None)
        if isinstance(space, gymnasium.spaces.Box):
            value = np.array(value, space.dtype).reshape(space.shape)
        for wrapper in reversed(stack[: self.layer]):
            if isinstance(wrapper, gymnasium.wrappers.NormalizeObservation):
                wrapper.update_running_mean = False
            if isinstance(wrapper, gymnasium.ObservationWrapper):
                value = wrapper.observation(value)
        return value


def _readers(stack: list[Any], pattern: re.Pattern[str]) -> Iterator[Reader]:
    """Yield all that might give a value: methods that are named so, then any attribute."""
    for index, layer in enumerate(stack):
        yield from (Reader(index, name) for name in dir(layer) if pattern.fullmatch(name))
    for index, layer in enumerate(stack):
        held, fixed = contents_of(layer).items(), fixed_names(layer)
        yield from (Reader(index, k) for k, v in held if k not in fixed and not callable(v))


class LiveReader:
    """Finds the method or attribute that gives each step's observation in a trial episode.

    With none, a live state is recognised if it is the one expected, or the start of an episode.
    Failing that, its observation is zeros and all actions count as legal.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        actions: ActionFormat,
        observations: ObservationFormat,
        keeper: Any,
    ) -> None:
        self._actions, self._observations, self._keeper = actions, observations, keeper
        self._expected: StatesEnv | None = None
        rng = np.random.default_rng(0)
        with blueprint.borrowed() as env:
            observation, info = env.reset(seed=0)
            self._has_masks = mask_in(env, observation, info, actions) is not None
            self._observers = list(_readers(layers_of(env), _OBSERVERS))
            self._maskers = list(_readers(layers_of(env), _MASKERS)) * self._has_masks
            for action in actions.sample(rng, _STEPS_COMPARED):
                seen, stack = observations.convert(observation), layers_of(env)
                mask, state = mask_in(env, observation, info, actions), keeper.read(roots_of(env))
                tried = functools.partial(self._try, live=stack, state=state)
                self._observers = [r for r in self._observers if same(tried(r, False), seen)]
                if mask is not None:
                    self._maskers = [r for r in self._maskers if same(tried(r, True), mask)]
                    action = actions.sample_legal(rng, mask, action)
                if blueprint.shared:
                    keeper.restore(state)
                observation, _, terminated, truncated, info = env.step(*actions.each(action[None]))
                if terminated or truncated:
                    observation, info = env.reset(seed=int(rng.integers(2**31)))

    def _value(self, reader: Reader, is_mask: bool, live: list[Any], state: Any) -> Any:
        # It is read on the private copy, since computing an observation may draw random numbers.
        self._keeper.restore(state)
        stack = layers_of(self._keeper.env)
        if comes_from(stack[-1], "gymnasium.envs.mujoco"):  # Observations use derived quantities.
            sys.modules["mujoco"].mj_copyData(stack[-1].data, stack[-1].model, live[-1].data)
        if is_mask:
            value = reader.mask(stack, live)
            value = value.get("action_mask", value) if type(value) is dict else value
            return self._actions.as_mask(value)
        return self._observations.convert(reader.observation(stack, live))

    def _try(self, reader: Reader, is_mask: bool, live: list[Any], state: Any) -> np.ndarray | None:
        try:
            with np.errstate(all="ignore"):
                return self._value(reader, is_mask, live, state)
        except Exception:  # noqa: BLE001 (most guesses are wrong, and fail in any way)
            return None

    def expect(self, walker: StatesEnv) -> None:
        """Remember where the last move played is thought to lead."""
        self._expected = walker

    def read(self, live: list[Any], state: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the observation and action mask of the ``live`` layers, which are in ``state``."""
        observation = mask = None
        if self._observers:
            observation = self._value(self._observers[0], False, live, state)
        if self._maskers:
            mask = self._value(self._maskers[0], True, live, state)
        if observation is None or (mask is None and self._has_masks):
            known_observation, known_mask = self._recognised(live, state)
            observation = known_observation if observation is None else observation
            mask = known_mask if mask is None else mask
        return observation, mask

    def _recognised(self, live: list[Any], state: Any) -> tuple[np.ndarray, np.ndarray | None]:
        keeper, expected = self._keeper, self._expected
        if expected is not None:
            keeper.restore(expected.states[0][0])
            if _same_but_for_chance(keeper.read(roots_of(keeper.env)), state):
                return expected.observs[0], expected.get("action_masks", [None])[0]
        seed = vars(live[-1]).get("_np_random_seed")
        if seed is not None and seed >= 0:
            start, observation, info = keeper.start(seed)
            if _same_but_for_chance(start, state):
                keeper.restore(state)
                mask = mask_in(keeper.env, observation, info, self._actions)
                return self._observations.convert(observation), mask
        return np.zeros(self._observations.shape, self._observations.dtype), None


def _same_but_for_chance(a: Any, b: Any) -> bool:
    return same((a[0], a[1], a[3]), (b[0], b[1], b[3]))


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
