"""Environments compiled from a function that steps one walker."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs import compiled_loop as loop
from fragile_plan.envs.actions import ActionFormat, batch_size_of
from fragile_plan.envs.base import Environment
from fragile_plan.envs.costs import takes
from fragile_plan.envs.specialise import inlined, specialise
from fragile_plan.envs.state_rows import KEY_LIMIT
from fragile_plan.errors import InvalidValueError
from fragile_plan.files.moved import with_present_names
from fragile_plan.kernels.jit import Floats, Ints
from fragile_plan.kernels.random import make_key
from fragile_plan.states import StatesEnv, StatesModel
from fragile_plan.support.checks import check_callable, check_int, check_seed

# More steps than any episode plays.
_NO_STEP_LIMIT = 2**62


def _whole_state(state: np.ndarray) -> np.ndarray:
    return state


class CompiledEnvironment(Environment):
    """An environment that Numba compiles from a function that steps one walker.

    Args:
        step: ``step(state, action) -> (reward, dead, done)``. It changes ``state``, (size,)
            float64, in place. A discrete action is an integer, any other an array. Under
            chance it takes a third argument: this step's random numbers, uniforms first.
        start: The first state, or a plain function from a NumPy generator to one.
        action_space: The Gymnasium space of one action.
        observe: ``observe(state)`` returns a tuple of floats. By default, the whole state.
        max_episode_steps: The time limit, if any.
        n_uniform: How many uniform numbers in [0, 1) a step needs.
        n_normal: How many standard normal numbers it needs.
        name: What messages call it. By default, the name of ``step``.
    """

    default_samples_per_step = 1280
    method = "compiled"
    observation_space: Any
    observation_dtype: type = np.float64

    def __init__(
        self,
        step: Callable[..., tuple[float, bool, bool]],
        start: Any,
        action_space: gymnasium.Space[Any],
        *,
        observe: Callable[[np.ndarray], Any] | None = None,
        max_episode_steps: int | None = None,
        n_uniform: int = 0,
        n_normal: int = 0,
        name: str | None = None,
    ) -> None:
        self._step = check_callable("step", step)
        self._observe = _whole_state if observe is None else check_callable("observe", observe)
        self._start = start
        self.name = name or getattr(step, "__name__", type(self).__name__)
        self.action_space = action_space
        self.action_format = ActionFormat(action_space, self.name)
        if max_episode_steps is not None:
            max_episode_steps = check_int("max_episode_steps", max_episode_steps)
        self.max_episode_steps = max_episode_steps
        self._step_limit = min(max_episode_steps or _NO_STEP_LIMIT, _NO_STEP_LIMIT)
        self._n_uniform = check_int("n_uniform", n_uniform, minimum=0)
        self._n_normal = check_int("n_normal", n_normal, minimum=0)
        self._check_arguments_of_step()

        first = self.first_state(0)
        self._size = len(first)
        if self.uses_chance:
            self._width = self._size + loop.NOISE + self._n_uniform + self._n_normal
        else:
            self._width = self._size + loop.STEPS + 1
        shape = self._observed(first).shape
        self.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, shape, self.observation_dtype
        )
        self._link()

    def _check_arguments_of_step(self) -> None:
        arguments = ["state", "action", "noise"] if self.uses_chance else ["state", "action"]
        if takes(_plain(self._step), len(arguments)) is False:
            raise InvalidValueError(
                f"{self.name}: step must take ({', '.join(arguments)}). It takes noise exactly "
                "when n_uniform or n_normal is given."
            )

    def _link(self) -> None:
        self._kernel = specialise(
            loop.play_moves,
            STEP=inlined(self._step),
            OBSERVE=inlined(self._observe),
            SIZE=self._size,
            WIDTH=self._width,
            N_OBSERVED=self.observation_space.shape[0],
            HAS_CHANCE=self.uses_chance,
            N_UNIFORM=self._n_uniform,
            LOW=self.action_format.low.flatten(),
            HIGH=self.action_format.high.flatten(),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_present_names(state))
        self._link()

    @property
    def uses_chance(self) -> bool:
        return self._n_uniform + self._n_normal > 0

    @property
    def state_size(self) -> int:
        """The length of the state that ``step`` gets, with which a row of ``states`` begins."""
        return self._size

    def first_state(self, seed: int) -> np.ndarray:
        """Return the state, (size,), in which the episode that ``seed`` fixes starts."""
        start = self._start(np.random.default_rng(seed)) if callable(self._start) else self._start
        state = np.atleast_1d(start)
        if state.ndim != 1 or state.dtype.kind not in "biuf" or not len(state):
            raise InvalidValueError(
                f"{self.name} starts at {start!r}, of shape {state.shape} and type {state.dtype}: "
                "use a vector of numbers, of shape (size,)."
            )
        return state.astype(np.float64)

    def _observed(self, state: np.ndarray) -> np.ndarray:
        seen = _plain(self._observe)(state.copy())
        if np.ndim(seen) != 1:
            raise InvalidValueError(f"{self.name} observes {seen!r}: return a tuple of floats.")
        return np.array(seen, self.observation_dtype)

    def walkers_at(self, state: np.ndarray, steps: int, batch_size: int) -> StatesEnv:
        """Return ``batch_size`` walkers at ``state``, (size,), that have played ``steps``."""
        if state.size != self._size:
            raise InvalidValueError(
                f"{self.name} was given a state of shape {state.shape}: use ({self._size},)."
            )
        states = np.zeros((check_int("batch_size", batch_size), self._width))
        states[:, : self._size] = state
        states[:, self._size + loop.STEPS] = steps
        observs = np.tile(self._observed(state), (batch_size, 1))
        return StatesEnv(batch_size, states=states, observs=observs)

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        seed = check_seed(seed)
        walkers = self.walkers_at(self.first_state(seed), 0, batch_size)
        if self.uses_chance:
            walkers.states[:, self._size + loop.KEY] = make_key(seed, "episode") % KEY_LIMIT
        return walkers

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        if not self.uses_chance:
            return env_states
        walkers = env_states.take(np.arange(env_states.n))
        keys = np.asarray(seeds).astype(np.uint64) % np.uint64(KEY_LIMIT)
        walkers.states[:, self._size + loop.KEY] = keys
        return walkers

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        n = batch_size_of(model_states, env_states.n)
        actions, dts = self.action_format.moves(model_states, n)
        if env_states.states.shape[1:] != (self._width,):
            raise InvalidValueError(
                f"{self.name} got states of shape {env_states.states.shape}: pass those that its "
                f"reset or step returned, shape ({n}, {self._width})."
            )
        states = np.empty((n, self._width))
        states[:] = env_states.states
        fields = {
            "states": states,
            "observs": np.empty((n, *self.observation_space.shape), self.observation_dtype),
            "rewards": np.empty(n),
            "oobs": np.empty(n, bool),
            "terminals": np.empty(n, bool),
            "n_steps": dts,
        }
        walkers = StatesEnv.unchecked(n, fields)
        actions = np.ascontiguousarray(actions)
        if not self._run_kernel(walkers, actions, dts, walkers.rewards, stops_ended=False):
            raise InvalidValueError(f"{self.name} cannot step {env_states!r} by {model_states!r}.")
        return walkers

    def advance(self, model_states: StatesModel, env_states: StatesEnv, dts: np.ndarray) -> None:
        if type(self).step is CompiledEnvironment.step:
            actions = self._for_kernel(model_states.actions)
            if actions is not None and self._run_kernel(
                env_states, actions, dts, env_states.rewards, stops_ended=False
            ):
                return
        super().advance(model_states, env_states, dts)  # It goes by ``step``, which names a fault.

    def advance_segment(self, env_states: StatesEnv, actions: np.ndarray, dts: Ints) -> Floats:
        self.check_segment(env_states, actions, dts)
        if self._steps_as_compiled() and "action_masks" not in env_states:
            moves = self._for_kernel(actions.reshape(dts.size, *actions.shape[2:]))
            taken = dts.flatten()
            rewards = np.zeros(dts.size)
            if moves is not None and self._run_kernel(
                env_states, moves, taken, rewards, stops_ended=True
            ):
                dts[...] = taken.reshape(dts.shape)
                return rewards.reshape(dts.shape)
        return super().advance_segment(env_states, actions, dts)

    def _steps_as_compiled(self) -> bool:
        """Whether no subclass has put Python of its own around a move."""
        kind = type(self)
        return kind.step is CompiledEnvironment.step and kind.advance is CompiledEnvironment.advance

    def _for_kernel(self, actions: np.ndarray) -> np.ndarray | None:
        """Return ``actions``, (m, ...), as the kernel takes them, or None if they may be unfit."""
        wanted = self.action_format
        if actions.shape[1:] != wanted.shape:
            if actions.size != len(actions) or wanted.low.size != 1:
                return None
            actions = actions.reshape(len(actions), *wanted.shape)
        if actions.dtype == wanted.dtype:
            return np.ascontiguousarray(actions)
        if actions.dtype.kind not in "biuf":
            return None
        if wanted.dtype.kind == "f":
            return np.ascontiguousarray(actions, wanted.dtype)
        with np.errstate(invalid="ignore"):
            whole = np.ascontiguousarray(actions, wanted.dtype)
        return whole if (whole == actions).all() else None

    def _run_kernel(
        self,
        walkers: StatesEnv,
        actions: np.ndarray,
        dts: Ints,
        move_rewards: Floats,
        stops_ended: bool,
    ) -> bool:
        """Call ``play_moves``. Return False, with nothing changed, if the input does not fit."""
        status = self._kernel.for_size(walkers.n)(
            walkers.states,
            walkers.observs,
            walkers.rewards,
            walkers.oobs,
            walkers.terminals,
            actions,
            dts,
            move_rewards,
            stops_ended,
            self._step_limit,
        )
        if status == loop.BAD_REWARD:
            bad_reward = move_rewards[~np.isfinite(move_rewards)][0]
            raise InvalidValueError(
                f"{self.name} returned the reward {bad_reward}: return a finite number."
            )
        return status == loop.DONE

    def plain_states(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : self._size]

    def state_parts(self, state: Any) -> dict[str, Any]:
        return super().state_parts(state if self.uses_chance else state[: self._size])

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        # Other threads may be stepping this one. ``copy.copy`` would link the kernel again.
        unlimited = object.__new__(type(self))
        vars(unlimited).update(vars(self), _step_limit=_NO_STEP_LIMIT)
        return ~unlimited.step(model_states, env_states).terminals


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return getattr(function, "py_func", function)
