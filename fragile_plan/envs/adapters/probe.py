"""Short episodes with fixed seeds, which show how an environment can be restored."""

import functools
import pickle
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters import layers
from fragile_plan.envs.adapters.adapter import as_reward
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.freezing import CannotFreezeError, Freezer
from fragile_plan.envs.adapters.graph import Path, at, generators_in, parts_of
from fragile_plan.envs.adapters.keepers import Keeper, Pins, Snapshots, roots_of
from fragile_plan.envs.adapters.observations import ObservationFormat, mask_in
from fragile_plan.envs.adapters.physics import structures_in
from fragile_plan.envs.adapters.replaying import Replayer
from fragile_plan.envs.adapters.values import CODE, generator_state, is_plain, same
from fragile_plan.errors import InexactEnvironmentError, InvalidValueError

HOW_TO_FIX = (
    "Give it get_state(), which returns a copy of all that a step reads or changes, and "
    "set_state(state), which puts that back. Draw random numbers from self.np_random."
)
_STEPS, _EPISODE_STEPS, _EPISODES, _STEPS_REVISITED = 96, 48, 8, 12
# An attribute that takes this many microseconds to save, roughly, and never changes, is a table.
TABLE_COST = 300
# A state is worth a note past this many bytes, or if it takes this many steps' time and seconds.
_HUGE, _SLOW_STEPS, _SLOW_SECONDS = 500_000, 10, 1e-3


class Outcome(NamedTuple):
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
    """Plays random actions on stock copies, then finds the first keeper that repeats them."""

    def __init__(self, blueprint: Blueprint, name: str) -> None:
        self._blueprint, self._name = blueprint, name
        self.episodes: list[Episode] = []
        self.changing: set[str] = set()  # The names of plain attributes that were seen to change.
        self.drew = False  # Whether a step drew random numbers.
        self.has_masks = self._builds_late = False
        self._seconds: list[tuple[float, float]] = []
        self._uses_global_chance = False
        self.faults: dict[str, str] = {}  # Why each method that was tried and dropped is inexact.
        self.frames_per_step = 0.0  # The Atari frames in one step, or 0.
        self.samples: list[Any] = []  # Some states of the chosen keeper.
        rng = np.random.default_rng(0)
        played = self.episodes
        while len(played) < _EPISODES and sum(len(episode.actions) for episode in played) < _STEPS:
            with blueprint.borrowed() as env:
                if not self.episodes:
                    self._inspect(env)
                self._play(env, rng)

    def _inspect(self, env: Any) -> None:
        self.actions = ActionFormat(getattr(env, "action_space", None), self._name)
        stack = layers.layers_of(env)
        self._has_own = layers.state_owner(stack) is not None
        self._is_atari = layers.comes_from(stack[-1], "ale_py")
        self._is_box2d = any(layers.comes_from(x, "Box2D") for x in vars(stack[-1]).values())
        # For each layer, the attributes that need no saving.
        self.fixed = [layers.fixed_names(layer) for layer in stack]
        # By path, what only looks constant, with its frozen value and the cost of that.
        self.tables: dict[Path, tuple[Any, float]] = {}
        held = [layers.contents_of(layer) for layer in stack]
        self._plain = [{k: v for k, v in each.items() if is_plain(v)} for each in held]
        self._unsaved: list[Path] = []
        pins = Pins(env, self._blueprint.shared_values)
        self._is_mujoco = bool(structures_in(pins.values, "MjData"))
        pinned = {id(value): ~index for index, value in enumerate(pins.values)}
        holders: Any = [((index,), each) for index, each in enumerate(held)]
        holders += zip(pins.paths[: pins.n_holders], map(parts_of, pins.values), strict=False)
        for path, contents in holders:
            fixed = self.fixed[path[0]] if path[0] < len(stack) and len(path) == 1 else set()
            for name, value in (contents or {}).items():
                native = layers.comes_from(value, "mujoco", "ale_py", "Box2D")
                if name in fixed or is_plain(value) or native or id(value) in pinned:
                    continue
                try:
                    frozen = _frozen(stack, value, pinned)
                except (CannotFreezeError, RecursionError):  # The proof tells if it matters.
                    self._unsaved.append((*path, name))
                    continue
                # That package's mazes and lists of names would take longer than its steps.
                least = 0 if layers.comes_from(value, "gymnasium_robotics") else TABLE_COST
                if (cost := _cost_of(frozen)) >= least and not generators_in([value]):
                    self.tables[*path, name] = frozen, cost

    def _play(self, env: Any, rng: np.random.Generator) -> None:
        seed, stack = len(self.episodes), layers.layers_of(env)
        first = env.reset(seed=seed)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise InvalidValueError(
                f"{self._name}.reset returned {first!r}: return (observation, info)."
            )
        observation, info = first
        if not (self.episodes or self._is_mujoco) and "mujoco" in sys.modules:
            self._is_mujoco = self._builds_late = bool(structures_in(Pins(env).values, "MjData"))
        if not self.episodes:
            space = getattr(env, "observation_space", None)
            self.observations = ObservationFormat(space, observation, self._name)
        episode = Episode(seed, [], [self._outcome((observation, 0.0, False, False, info))])
        self.episodes.append(episode)
        generators = generators_in(stack)
        chance, global_chance = list(map(generator_state, generators)), _global_chance()
        first_frame = stack[-1].ale.getFrameNumber() if self._is_atari else 0
        for action in self.actions.sample(rng, _EPISODE_STEPS):
            if (mask := mask_in(env, observation, info, self.actions)) is not None:
                self.has_masks, action = True, self.actions.sample_legal(rng, mask, action)
            episode.actions.append(action)
            result = env.step(*self.actions.each(np.asarray([action])))
            episode.outcomes.append(outcome := self._outcome(result))
            observation, info = result[0], result[-1]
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
        self.tables = {p: kept for p, kept in self.tables.items() if is_as(env, p, kept[0])}

    def is_faithful(self) -> bool:
        """Return whether an environment from the factory, if any, repeats the first episode."""
        env, episode = self._blueprint.witness(), self.episodes[0]
        if env is None:
            return True
        outcomes = [self._outcome((env.reset(seed=episode.seed)[0], 0.0, False, False, {}))]
        for action in self.actions.each(np.asarray(episode.actions)):
            if not (outcomes[-1].terminated or outcomes[-1].truncated):
                outcomes.append(self._outcome(env.step(action)))
        self._blueprint.release(env)
        return not any(map(_difference, outcomes, episode.outcomes))

    def _check_seeded(self, seed: int, chance: dict[int, Any]) -> None:
        """Refuse generators that the seed does not fix. Rare events could hide that for long."""
        with self._blueprint.borrowed() as env:
            env.reset(seed=seed)
            again = dict(enumerate(map(generator_state, generators_in(layers.layers_of(env)))))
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

    def _candidates(self) -> Iterator[tuple[str, Callable[[], Keeper]]]:
        blueprint = self._blueprint
        constants = [*self._unsaved, *self.tables]
        for path in constants:
            is_large = path in self._unsaved or self.tables[path][1] >= TABLE_COST
            if is_large and len(path) == 2 and path[0] < len(self.fixed):
                self.fixed[path[0]].add(path[1])
        snapshots = functools.partial(
            Snapshots, blueprint, self.fixed, constants=constants, started=self._builds_late
        )
        if self._has_own:
            yield "get_state", functools.partial(snapshots, own=True)
        if self._uses_global_chance:  # Even if the trial happens to repeat.
            return
        if not self._is_box2d:
            engine = "mujoco" if self._is_mujoco else "emulator" if self._is_atari else None
            yield engine or "attributes", functools.partial(snapshots, own=False)
            if self._is_mujoco:
                yield "mujoco", functools.partial(snapshots, own=False, refresh=True)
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
        self._seconds = []
        for t, episode in visits:
            began = time.thread_time()
            if fault := self._step_fault(keeper, paths[episode.seed][t], episode, t):
                return fault
            paths[episode.seed].append(keeper.save())
            self._seconds.append((time.thread_time() - began - self._stepped, self._stepped))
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
        began = time.thread_time()
        try:
            result = keeper.step(*self.actions.each(np.asarray([episode.actions[t]])))
        except Exception as error:  # noqa: BLE001 (the same step worked unbroken; it is reported)
            return f"step {t + 1} raised {error!r}"
        self._stepped = time.thread_time() - began
        fault = _difference(self._outcome(result), episode.outcomes[t + 1])
        return fault and f"step {t + 1} gave {fault}"

    def notes(self, method: str) -> list[str]:
        name, notes = self._name, []
        if "get_state" in self.faults:
            notes.append(
                f"{name} has get_state and set_state, but they are not used: after restoring "
                f"with them, {self.faults['get_state']}."
            )
        if method == "replay":
            notes.append(
                f"{name} cannot be copied, so states are restored by replaying from the seed. "
                "That is exact but slow, and slower as the episode grows."
            )
        elif burden := self._burden():
            notes.append(
                f"{burden} To plan faster, give it get_state() and set_state(state) that "
                "keep only what a step changes."
            )
        if self._blueprint.losses:
            notes.append(
                f"Copying {name} changes {', '.join(self._blueprint.losses[:3])}. If a step "
                "depends on that, plans will not hold: pass a function that builds it."
            )
        return notes

    def _burden(self) -> str | None:
        """Say why the snapshots of the chosen keeper are huge, or far slower than a step."""
        names, values, _, engine = self.samples[-1]
        labels = [f"its attribute {name!r}" for held in names for name in held or ()]
        if self._has_own and "get_state" not in self.faults:
            labels[len(values) - 1 :] = ["what get_state returns"]
        sizes = dict(zip(labels, map(_size_of, values), strict=False))
        sizes["its simulator's data"] = _size_of(engine)
        keeping, stepping = map(statistics.median, zip(*self._seconds, strict=True))
        if (size := sum(sizes.values())) > _HUGE:
            cost = f"A state of {self._name} takes {size / 1e6:.1f} MB"
        elif keeping > max(_SLOW_SECONDS, _SLOW_STEPS * stepping):
            cost = f"Saving and restoring {self._name} takes far longer than a step"
        else:
            return None
        return f"{cost}, most of all for {max(sizes, key=sizes.__getitem__)}."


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


def _frozen(stack: list[Any], value: Any, pins: dict[int, int]) -> Any:
    return Freezer({id(layer): index for index, layer in enumerate(stack)}, pins).freeze(value)


def is_as(env: Any, path: Path, frozen: Any) -> bool:
    try:
        return same(_frozen(layers.layers_of(env), at(roots_of(env), path), {}), frozen)
    except CannotFreezeError:
        return False


def _size_of(state: Any) -> int:
    try:
        return len(cloudpickle.dumps(state))
    except (TypeError, ValueError, RuntimeError, pickle.PickleError):
        return 0


def _cost_of(frozen: Any) -> float:
    """Estimate the microseconds that freezing takes, from sizes, so as to be the same anywhere."""
    if isinstance(frozen, tuple | list):
        return 0.3 + sum(map(_cost_of, frozen))
    if isinstance(frozen, CODE):
        return 0.05
    if hasattr(frozen, "memory_usage"):
        return float(np.sum(frozen.memory_usage())) / 1000
    return 0.05 + getattr(frozen, "nbytes", 0) / 1000
