"""Adapters that hold each walker's state as an object, and step the walkers one by one."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.envs.actions import batch_size_of
from fragile_plan.envs.adapters.adapter import Adapter
from fragile_plan.envs.base import exclusive
from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel, object_array
from fragile_plan.support import checks

IsDead = bool | Callable[[Any, float, dict[str, Any]], bool] | None

Arrival = tuple[Any, np.ndarray, float, bool, bool, bool, np.ndarray | None, int]
"""Where a move leads: (state, observation, reward, dead, ended, rolled over, mask, steps taken).

``ended`` includes lost games. It is a plain tuple, since a named one is slow to make.
"""
_ARRIVAL_LENGTH = 8


class Stepwise(Adapter):
    """A state is a pair, of which only the first half holds any randomness."""

    _is_dead: IsDead
    _has_masks = False
    # The last seed, with its walker: a reset can cost hundreds of steps.
    _start: tuple[int, StatesEnv] | None = None

    @abstractmethod
    def start_episode(self, seed: int) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Return the state, observation and mask at the start of an episode."""

    @abstractmethod
    def hold(self, state: Any, action: Any, dt: int, cautious: bool) -> Arrival:
        """Move one walker, until it ends or its action turns illegal.

        Looking ahead is ``cautious``, and the real episode is not.
        """

    @abstractmethod
    def reseeded(self, saved: Any, seed: int) -> Any:
        """Return the first half of a state with another random future."""

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Return what surrounds each batch of work on the simulator."""
        return contextlib.nullcontext()

    def play_moves(self, moves: StatesModel, walkers: StatesEnv) -> StatesEnv:
        return self.step(moves, walkers)  # It stops at a mask by itself.

    def is_death(self, by_default: bool, observation: Any, reward: float, info: Any) -> bool:
        """Judge an ending, as the user's ``is_dead`` does if there is one."""
        if self._is_dead is None:
            return by_default
        if callable(self._is_dead):
            return bool(self._is_dead(observation, reward, info))
        return self._is_dead

    def _walkers(self, arrivals: list[Arrival]) -> StatesEnv:
        n = len(arrivals)
        space: Any = self.observation_space
        columns: Any = zip(*arrivals, strict=True) if n else [()] * _ARRIVAL_LENGTH
        states, observations, rewards, dead, ended, rolled_over, masks, n_steps = columns
        dead = np.array(dead, bool)
        ended = np.array(ended, bool)
        fields = {
            "states": object_array(states),
            "observs": np.array(observations, space.dtype).reshape(n, *space.shape),
            "rewards": np.array(rewards, float),
            "oobs": dead,
            "terminals": ended & ~dead,
            "n_steps": np.array(n_steps, np.int64),
        }
        if self._has_masks:
            all_legal = np.ones(self.action_format.n_choices, bool)
            masks = [all_legal if mask is None else mask for mask in masks]
            fields["action_masks"] = np.array(masks, bool).reshape(n, len(all_legal))
        if self.method == "emulator":
            fields["rolled_over"] = np.array(rolled_over, bool)
            if self._is_dead is None:
                could_play_on = ~ended & ~fields["rolled_over"]
                fields["lost_life"] = dead & could_play_on
            else:  # The user's own verdict of death is final.
                fields["lost_life"] = np.zeros(n, bool)
        return StatesEnv.unchecked(n, fields)

    def walker_at(self, state: Any, observation: np.ndarray, mask: Any = None) -> StatesEnv:
        """Return one living walker that no move has paid."""
        arrival = state, observation, 0.0, False, False, False, mask, 0
        return self.checked(self._walkers([arrival]), 1)

    @exclusive
    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        batch_size = checks.check_int("batch_size", batch_size)
        seed = checks.check_seed(seed)
        if self._start is None or self._start[0] != seed:
            self._start = seed, self.walker_at(*self.start_episode(seed))
        _, walker = self._start
        return walker.take(np.zeros(batch_size, int))

    def _states_of(self, env_states: StatesEnv, n_walkers: int) -> list[Any]:
        states = env_states.states
        if states.dtype != object or states.ndim != 1:
            raise InvalidValueError(
                f"{self.name} got states of type {states.dtype} and shape {states.shape}: pass "
                "those that its reset or step returned."
            )
        return list(states) * n_walkers if len(states) == 1 else list(states)

    @exclusive
    def each_move(
        self, moves: StatesModel, walkers: StatesEnv, play: Callable[[Any, Any, int], Any]
    ) -> list[Any]:
        """Return ``play(state, action, dt)`` for each walker."""
        n = batch_size_of(moves, walkers.n)
        actions, dts = self.action_format.moves(moves, n)
        states = self._states_of(walkers, n)
        with self.in_use():
            return list(map(play, states, self.action_format.each(actions), dts.tolist()))

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        hold = functools.partial(self.hold, cautious=True)
        return self._walkers(self.each_move(model_states, env_states, hold))

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        move = StatesModel(1, actions=self.action_format.row(action)[None], dt=dt)
        hold = functools.partial(self.hold, cautious=False)
        outcome = self._walkers(self.each_move(move, env_states, hold))
        walker = self.checked(outcome, 1)
        return walker, int(outcome["n_steps"][0])

    @exclusive
    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        self.refuse_foresight()
        walkers = env_states.take(np.arange(env_states.n))
        states = self._states_of(walkers, walkers.n)
        seeds = np.broadcast_to(seeds, walkers.n)
        made = {}  # Walkers that were one state and seed stay one.
        with self.in_use():
            for row, state in enumerate(states):
                seed = int(seeds[row]) % 2**64
                if (id(state), seed) not in made:
                    saved, rest = state
                    made[id(state), seed] = self.reseeded(saved, seed), rest
                walkers.states[row] = made[id(state), seed]
        return walkers

    def close(self) -> None:
        for name in self.process_local:
            vars(self).pop(name, None)
