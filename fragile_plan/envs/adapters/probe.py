"""Short episodes with fixed seeds, which show how an environment can be restored."""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters.adapter import as_reward
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.freezing import CannotFreezeError, Freezer
from fragile_plan.envs.adapters.keepers import Keeper, Snapshots
from fragile_plan.envs.adapters.layers import (
    Settings,
    comes_from,
    contents_of,
    fixed_names,
    layers_of,
    state_owner,
)
from fragile_plan.envs.adapters.observations import ObservationFormat
from fragile_plan.envs.adapters.replaying import Replayer
from fragile_plan.envs.adapters.values import generator_state, generators_in, is_plain, same
from fragile_plan.errors import InexactEnvironmentError, InvalidValueError

HOW_TO_FIX = (
    "Give it get_state(), which returns a copy of all that a step reads or changes, and "
    "set_state(state), which puts that back. Draw random numbers from self.np_random."
)
_STEPS, _EPISODE_STEPS, _EPISODES, _STEPS_REVISITED = 96, 48, 8, 12
# An attribute that takes this many microseconds to save, roughly, and never changes, is a table.
_TABLE_COST = 300


class Outcome(NamedTuple):
    """What one step returned."""

    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


class Episode(NamedTuple):
    """An unbroken run. ``outcomes`` starts with the reset."""

    seed: int
    actions: list[Any]
    outcomes: list[Outcome]


class Probe:
    """Plays random actions on stock copies, then finds the first keeper that repeats them.

    Attributes:
        fixed: For each layer, the attributes that need no saving.
        tables: Those among them that only look constant, with their frozen value and its cost.
        changing: The names of plain attributes that were seen to change.
        drew: Whether a step drew random numbers.
        frames_per_step: The Atari frames in one step, or 0.
        faults: Why each method that was tried and dropped is inexact.
        samples: Some states of the chosen keeper.
    """

    def __init__(self, blueprint: Blueprint, name: str) -> None:
        self._blueprint, self._name = blueprint, name
        self.episodes: list[Episode] = []
        self.changing: set[str] = set()
        self.drew = self.has_masks = self._physics_changes = False
        self._uses_global_chance = False
        self.faults: dict[str, str] = {}
        self.frames_per_step = 0.0
        self.samples: list[Any] = []
        rng = np.random.default_rng(0)
        while len(self.episodes) < _EPISODES and self._n_steps < _STEPS:
            with blueprint.borrowed() as env:
                if not self.episodes:
                    self._inspect(env)
                self._play(env, rng)

    @property
    def _n_steps(self) -> int:
        return sum(len(episode.actions) for episode in self.episodes)

    def _inspect(self, env: Any) -> None:
        self.actions = ActionFormat(getattr(env, "action_space", None), self._name)
        stack = layers_of(env)
        self._has_own = state_owner(stack) is not None
        self._is_mujoco = comes_from(stack[-1], "gymnasium.envs.mujoco")
        self._is_atari = comes_from(stack[-1], "ale_py")
        self._is_box2d = any(comes_from(value, "Box2D") for value in vars(stack[-1]).values())
        self.fixed = [fixed_names(layer) for layer in stack]
        self.tables: dict[tuple[int, str], tuple[Any, float]] = {}
        self._plain: list[dict[str, Any]] = []
        for index, layer in enumerate(stack):
            contents = contents_of(layer)
            self._plain.append({k: v for k, v in contents.items() if is_plain(v)})
            for name in contents.keys() - self.fixed[index] - self._plain[-1].keys():
                if comes_from(contents[name], "mujoco", "ale_py", "Box2D"):
                    continue
                try:
                    frozen = frozen_attribute(stack, index, name)
                except (CannotFreezeError, RecursionError):  # The proof tells if it matters.
                    self.fixed[index].add(name)
                    continue
                if (cost := _cost_of(frozen)) >= _TABLE_COST and not generators_in(
                    [contents[name]]
                ):
                    self.tables[index, name] = frozen, cost

    def _play(self, env: Any, rng: np.random.Generator) -> None:
        seed, stack = len(self.episodes), layers_of(env)
        settings = Settings(env) if self._is_mujoco else None
        observation, info = _reset(env, seed, self._name)
        if not self.episodes:
            space = getattr(env, "observation_space", None)
            self.observations = ObservationFormat(space, observation, self._name)
        episode = Episode(seed, [], [self._outcome((observation, 0.0, False, False, info))])
        self.episodes.append(episode)
        generators = _generators_of(env)
        chance, global_chance = list(map(generator_state, generators)), _global_chance()
        first_frame = stack[-1].ale.getFrameNumber() if self._is_atari else 0
        for action in self.actions.sample(rng, _EPISODE_STEPS):
            if (mask := mask_in(info, self.actions, self._name)) is not None:
                self.has_masks = True
                action = (
                    self.actions.low + rng.choice(np.flatnonzero(mask)) if mask.any() else action
                )
            episode.actions.append(action)
            result = env.step(*self.actions.each(np.asarray([action])))
            episode.outcomes.append(outcome := self._outcome(result))
            info = result[-1]
            if outcome.terminated or outcome.truncated:
                break
        drawn = [i for i, old in enumerate(chance) if old != generator_state(generators[i])]
        if drawn and not self.drew and not self._blueprint.shared:
            self._check_seeded(seed, {index: chance[index] for index in drawn})
        self.drew |= bool(drawn)
        self._uses_global_chance |= global_chance != _global_chance()
        if self._is_atari:
            frames = stack[-1].ale.getFrameNumber() - first_frame
            self.frames_per_step = frames / len(episode.actions)
        for layer, plain in zip(stack, self._plain, strict=True):
            self.changing |= {k for k, v in plain.items() if not same(v, vars(layer).get(k))}
        self.tables = {at: kept for at, kept in self.tables.items() if is_as(stack, at, kept[0])}
        if settings is not None and ".model " in (settings.difference(env) or ""):
            self._physics_changes = True

    def _check_seeded(self, seed: int, chance: dict[int, Any]) -> None:
        """Refuse generators that the seed does not fix. Rare events could hide that for long."""
        with self._blueprint.borrowed() as env:
            env.reset(seed=seed)
            again = dict(enumerate(map(generator_state, _generators_of(env))))
        if any(again.get(index) != state for index, state in chance.items()):
            raise InexactEnvironmentError(
                f"{self._name} draws from a generator that reset(seed={seed}) does not fix, so no "
                "plan would replay. Call super().reset(seed=seed) and draw from self.np_random."
            )

    def _outcome(self, result: Any) -> Outcome:
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise InvalidValueError(
                f"{self._name}.step returned {result!r}: return (observation, reward, terminated, "
                "truncated, info)."
            )
        observation, reward, terminated, truncated, _ = result
        converted = self.observations.convert(observation)
        return Outcome(converted, as_reward(reward, self._name), bool(terminated), bool(truncated))

    def ordinary_rewards(self) -> list[float]:
        """Return the rewards of the steps that did not terminate."""
        return [o.reward for e in self.episodes for o in e.outcomes[1:] if not o.terminated]

    def _candidates(self) -> Iterator[tuple[str, Callable[[], Keeper]]]:
        blueprint = self._blueprint
        for index, name in self.tables:
            self.fixed[index].add(name)
        snapshots = functools.partial(Snapshots, blueprint, self.fixed)
        if self._has_own:
            yield "get_state", functools.partial(snapshots, own=True)
        if self._uses_global_chance:  # Even if the trial happens to repeat.
            return
        if not (self._is_box2d or self._physics_changes):
            engine = "mujoco" if self._is_mujoco else "emulator" if self._is_atari else None
            yield engine or "attributes", functools.partial(snapshots, own=False)
            if self._is_mujoco:
                yield "mujoco data", functools.partial(snapshots, own=False, whole_engine=True)
        if not blueprint.shared:
            for reuse in (False,) if blueprint.is_cheap else (True, False):
                yield "replay", functools.partial(Replayer, blueprint, self.actions, reuse)

    def choose(self) -> tuple[str, Callable[[], Keeper], Keeper]:
        """Return the name and builder of the fastest exact keeper, with one already built."""
        faults = self.faults
        for method, build in self._candidates():
            try:
                keeper = build()
                fault = self._fault(keeper, build)
            except (CannotFreezeError, RecursionError) as error:
                fault = str(error)
            if fault is None:
                keeper.n_replayed = 0
                return method, build, keeper
            faults[method] = fault
        found = [f"By {method}, {fault}." for method, fault in faults.items()]
        if self._uses_global_chance:
            found.append("It draws from a global random generator, which no state can hold.")
        if self._blueprint.shared:
            found.append(
                f"{', '.join(self._blueprint.shared)} cannot be copied; a function that builds "
                "the environment would let it be replayed."
            )
        raise InexactEnvironmentError(
            f"{self._name} cannot be restored exactly. {' '.join(found)} {HOW_TO_FIX}"
        )

    def _fault(self, keeper: Keeper, build: Callable[[], Keeper]) -> str | None:
        """Repeat the episodes in turns, then some steps backwards in another copy."""
        paths = []
        for episode in self.episodes:
            state, observation, info = keeper.start(episode.seed)
            outcome = self._outcome((observation, 0.0, False, False, info))
            if fault := _difference(outcome, episode.outcomes[0]):
                return f"a second reset(seed={episode.seed}) gave {fault}"
            paths.append([state])
        visits = [(t, e) for e in self.episodes for t in range(len(e.actions))]
        visits.sort(key=lambda visit: (visit[0], visit[1].seed))
        for t, episode in visits:
            if fault := self._step_fault(keeper, paths[episode.seed][t], episode, t):
                return fault
            paths[episode.seed].append(keeper.save())
        self.samples = [state for path in paths for state in path]
        keeper.forget()
        other = keeper if self._is_atari else build()  # Loading a game is slow.
        for t, episode in [*visits[:: -max(1, len(visits) // _STEPS_REVISITED)], visits[0]]:
            if fault := self._step_fault(other, paths[episode.seed][t], episode, t):
                return fault
        if other is not keeper:
            other.close()
        return None

    def _step_fault(self, keeper: Keeper, state: Any, episode: Episode, t: int) -> str | None:
        if not isinstance(keeper, Replayer):
            keeper.forget()
        keeper.restore(state)
        try:
            result = keeper.step(*self.actions.each(np.asarray([episode.actions[t]])))
        except Exception as error:  # noqa: BLE001 (the same step worked unbroken; it is reported)
            return f"step {t + 1} raised {error!r}"
        fault = _difference(self._outcome(result), episode.outcomes[t + 1])
        return fault and f"step {t + 1} gave {fault}"


def _reset(env: Any, seed: int, name: str) -> tuple[Any, dict[str, Any]]:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InvalidValueError(f"{name}.reset returned {result!r}: return (observation, info).")
    return result


def _generators_of(env: Any) -> list[Any]:
    roots = [(contents_of(layer), fixed_names(layer)) for layer in layers_of(env)]
    return generators_in(v for held, fixed in roots for k, v in held.items() if k not in fixed)


def _global_chance() -> Any:
    return random.getstate(), generator_state(np.random.mtrand._rand)


def _difference(got: Outcome, wanted: Outcome) -> str | None:
    for field, ours, theirs in zip(Outcome._fields, got, wanted, strict=True):
        if not same(ours, theirs) and (fault := describe_difference(field, ours, theirs)):
            return fault
    return None


def describe_difference(field: str, got: Any, wanted: Any) -> str | None:
    """Return the first value in which two arrays differ, or None. NaN equals NaN."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.shape != wanted.shape:
        return f"{field} of shape {got.shape}, not {wanted.shape}"
    differs = np.flatnonzero((got != wanted) & ((got == got) | (wanted == wanted)))
    if not len(differs):
        return None
    place = f"[{differs[0]}]" if got.size > 1 else ""
    return f"{field}{place} {got.flat[differs[0]]}, not {wanted.flat[differs[0]]}"


def mask_in(info: Any, actions: ActionFormat, name: str) -> np.ndarray | None:
    """Return the legal discrete actions that ``info`` lists, (n_actions,) bool, if it does."""
    mask = info.get("action_mask") if actions.is_discrete and isinstance(info, dict) else None
    if mask is None:
        return None
    if np.shape(mask) != (actions.space.n,):
        raise InvalidValueError(
            f"{name} returned the action_mask {mask!r}: return one flag for each of its "
            f"{actions.space.n} actions."
        )
    return np.array(mask, bool)


def frozen_attribute(stack: list[Any], index: int, name: str) -> Any:
    """Return the frozen value of one attribute of one layer."""
    anchors = {id(layer): position for position, layer in enumerate(stack)}
    return Freezer(anchors).freeze(vars(stack[index]).get(name))


def is_as(stack: list[Any], place: tuple[int, str], frozen: Any) -> bool:
    """Return whether the attribute at ``place``, (layer, name), still has that frozen value."""
    return same(frozen_attribute(stack, *place), frozen)


def _cost_of(frozen: Any) -> float:
    """Estimate the microseconds that freezing takes, from sizes, so as to be the same anywhere."""
    if isinstance(frozen, tuple | list):
        return 0.3 + sum(map(_cost_of, frozen))
    if hasattr(frozen, "memory_usage"):
        return float(np.sum(frozen.memory_usage())) / 1000
    return 0.05 + getattr(frozen, "nbytes", 0) / 1000
