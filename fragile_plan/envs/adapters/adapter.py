"""What all adapters of Gymnasium environments share: playing plans on a stock copy."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.actions import ActionFormat, batch_size_of
from fragile_plan.envs.adapters import registry
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.graph import are_alike
from fragile_plan.envs.adapters.layers import (
    Settings,
    all_layers,
    comes_from,
    is_patched,
    layers_of,
)
from fragile_plan.envs.adapters.plangym import as_gymnasium
from fragile_plan.envs.adapters.rendering import picture_of
from fragile_plan.envs.base import Environment, exclusive
from fragile_plan.envs.trajectory import Step, Trajectory
from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel

_NUMBERS = (float, int, np.float32, np.integer)
IsDead = bool | Callable[[Any, float, dict[str, Any]], bool] | None


class Adapter(Environment):
    """An environment that stands for a Gymnasium one.

    Attributes:
        method: How states are saved and restored.
        observation_space: The space of one walker's ``observs``.
        max_episode_steps: The limit of its ``TimeLimit`` wrapper, if it has one.
    """

    method: str
    observation_space: gymnasium.Space[Any]
    _blueprint: Blueprint
    _actions: ActionFormat
    # Options of make_env that the stock environment knows nothing about.
    _own_options: dict[str, Any]
    # Attributes that hold simulators. Another process makes its own, on first use.
    _local: tuple[str, ...] = ("_settings",)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._local}

    def convert_observation(self, observation: Any) -> np.ndarray:
        """Return an observation of the Gymnasium environment as one row of ``observs``."""
        return np.array(observation, self.observation_space.dtype)

    def _states_of(self, env_states: StatesEnv, n_walkers: int) -> list[Any]:
        states = env_states.states
        if states.dtype != object or states.ndim != 1:
            raise InvalidValueError(
                f"{self.name} got states of type {states.dtype} and shape {states.shape}: pass "
                "those that its reset or step returned."
            )
        return list(states) * (n_walkers if len(states) == 1 else 1)

    def _reseed_each(
        self, env_states: StatesEnv, seeds: np.ndarray, reseeded: Callable[[Any, int], Any]
    ) -> StatesEnv:
        """Apply ``reseeded`` to each walker. Those that were one state and seed stay one."""
        walkers = env_states.take(np.arange(env_states.n))
        states, made = self._states_of(walkers, walkers.n), {}
        for i, seed in enumerate(np.broadcast_to(seeds, walkers.n).tolist()):
            key = id(states[i]), int(seed) % 2**64
            if key not in made:
                made[key] = reseeded(states[i], key[1])
            walkers.states[i] = made[key]
        return walkers

    def _play(self, env: Any, seed: int, actions: Any, dts: Any) -> Iterator[tuple[int, Step]]:
        """Yield the index of the move and what each step gave, until the episode ends."""
        plan = self._actions.plan(actions, dts)
        yield -1, (env.reset(seed=int(seed))[0], 0.0, False, False)
        for move, (action, dt) in enumerate(plan):
            for _ in range(dt):
                seen, reward, terminated, truncated, _ = env.step(self._actions.another(action))
                yield move, (seen, as_reward(reward, self.name), terminated, truncated)
                if terminated or truncated:
                    return

    def native_actions(self, actions: np.ndarray) -> np.ndarray:
        return self._actions.native(actions)

    @exclusive
    def replay(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> np.ndarray:
        rewards = np.zeros(len(dts))
        with self._blueprint.borrowed(independent=True) as env:
            for move, (_, reward, *_) in self._play(env, seed, actions, dts):
                if move >= 0:
                    rewards[move] += reward
        return rewards

    def trajectory(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Trajectory:
        with self._blueprint.borrowed() as env:
            # An environment may write each observation over the last.
            steps = [copy.deepcopy(step) for _, step in self._play(env, seed, actions, dts)]
        return Trajectory.of(steps, self.native_actions(self._actions.cast(actions)), dts)

    def stock_copy(self) -> Any:
        """Return a new copy of the Gymnasium environment."""
        return self._blueprint.build()

    def frames(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Iterator[np.ndarray]:
        with self._blueprint.borrowed() as env:
            for _ in self._play(env, seed, actions, dts):
                yield picture_of(env, self.name)

    @property
    def frames_per_second(self) -> float:
        simulator = all_layers(self._blueprint.build())[-1]
        if comes_from(simulator, "ale_py"):
            return 60.0 / float(np.mean(simulator._frameskip))
        return float(getattr(simulator, "metadata", {}).get("render_fps") or 30.0)

    def recipe(self) -> dict[str, Any] | None:
        if self._recipe is None or any(map(callable, self._own_options.values())):
            return None
        return {"id": self._recipe["id"], "options": self._recipe["options"] | self._own_options}

    @functools.cached_property
    def _recipe(self) -> dict[str, Any] | None:
        if self._blueprint.shared:
            return None
        with self._blueprint.borrowed() as env:
            recipe = registry.guess_recipe(env)
            if recipe is None or any(is_patched(type(layer)) for layer in layers_of(env)):
                return None
            spec = registry.find_spec(recipe["id"])
            try:
                stock = registry.make_stock(spec, registry.make_keywords(spec, recipe["options"]))
            except InvalidValueError:  # Its constructor changed an option in place, say.
                return None
            if Settings(stock).difference(env):
                return None
            for each in (stock, env):
                each.reset(seed=0)
            return recipe if are_alike(stock, env) else None

    @functools.cached_property
    def _settings(self) -> Settings:
        return Settings(self._blueprint.build())

    @exclusive
    def capture(self, live_env: Any) -> StatesEnv:
        env = self._checked_live(live_env)
        if difference := self._difference(env):
            fix = "Build the planner from the live environment itself"
            if not self._misfit(layers_of(env)):
                fix += ", or pass approximate=True to take its state and plan with these physics"
            raise self._not_planned_for(difference, fix)
        return self._read_started(env, approximate=False)

    @exclusive
    def capture_state(self, live_env: Any) -> StatesEnv:
        env = self._checked_live(live_env)
        if misfit := self._misfit(layers_of(env)):
            raise self._not_planned_for(misfit, "Even with approximate=True, its state must fit")
        return self._read_started(env, approximate=True)

    def _checked_live(self, live_env: Any) -> Any:
        env = as_gymnasium(live_env)
        if not isinstance(env, gymnasium.Env):
            raise InvalidValueError(f"live_env={live_env!r}: pass the Gymnasium environment.")
        return env

    def _read_started(self, env: Any, approximate: bool) -> StatesEnv:
        if any(vars(layer).get("_has_reset") is False for layer in all_layers(env)):
            raise self._not_reset()
        return self._read(env, approximate)

    @abstractmethod
    def _read(self, env: Any, approximate: bool) -> StatesEnv:
        """Return the state of a live environment that is known to fit."""

    def _difference(self, env: Any) -> str | None:
        """Return how a live environment differs in anything but its state, or None."""
        return self._settings.difference(env)

    def _misfit(self, stack: list[Any]) -> str | None:
        """Return why the state of a live environment means nothing here, or None."""
        return self._settings.misfit(stack, simulator_only=True)

    def _steps_played(self, env: Any) -> int:
        """Return the step count that leaves as much time as ``env`` has left."""
        limits = [x for x in all_layers(env) if isinstance(x, gymnasium.wrappers.TimeLimit)]
        if not limits or self.max_episode_steps is None:
            return 0
        left = min(x._max_episode_steps - (x._elapsed_steps or 0) for x in limits)
        return self.max_episode_steps - left

    def _not_planned_for(self, difference: str, fix: str) -> InvalidValueError:
        return InvalidValueError(
            f"The live environment is not the {self.name} that was planned for: {difference}. "
            f"{fix}."
        )

    def _not_reset(self) -> InvalidValueError:
        return InvalidValueError(f"The live {self.name} has no episode yet: call its reset first.")


class Stepwise(Adapter):
    """An adapter that steps its walkers one by one, and ends a held action that turns illegal."""

    @abstractmethod
    def _step_all(
        self, states: list[Any], actions: np.ndarray, dts: np.ndarray, cautious: bool
    ) -> StatesEnv:
        """Move each state. Looking ahead is ``cautious``, and the real episode is not."""

    def _legal_dts(self, moves: StatesModel, walkers: StatesEnv, dts: np.ndarray) -> np.ndarray:
        return dts

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        n = batch_size_of(model_states, env_states.n)
        actions, dts = self._actions.moves(model_states, n)
        return self._step_all(self._states_of(env_states, n), actions, dts, cautious=True)

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        move = StatesModel(1, actions=self._actions.row(action)[None], dt=dt)
        actions, dts = self._actions.moves(move, 1)
        outcome = self._step_all(self._states_of(env_states, 1), actions, dts, cautious=False)
        return self.checked(outcome, 1), int(outcome["n_steps"][0])


def as_reward(reward: Any, owner: str) -> float:
    """Return what a step paid as a float, or name the environment and the value."""
    if not isinstance(reward, _NUMBERS):
        array = np.asarray(reward)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise InvalidValueError(f"{owner} returned the reward {reward!r}: return one number.")
        reward = array.item()
    if not math.isfinite(reward):
        raise InvalidValueError(f"{owner} returned the reward {reward}: return a finite number.")
    return float(reward)
