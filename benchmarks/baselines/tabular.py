"""A toy-text task's own transition table, stepped in compiled code.

A hundred FrozenLake episodes take tens of millions of samples, which a tree search cannot draw
one at a time through the general adapter. The dynamics and the sample count are the same, and
the real episode is played on the stock environment.
"""

from typing import Any

import gymnasium
import numpy as np

from benchmarks.baselines.uct_tree import DEAD, FINISHED, GOING
from fragile_plan.envs.base import Environment
from fragile_plan.kernels.jit import kernel
from fragile_plan.kernels.random import subkey, uniform
from fragile_plan.states import StatesEnv, StatesModel

# `below` is the cumulative probability.
_TRANSITION = np.dtype([("below", "f8"), ("state", "i8"), ("reward", "f8"), ("ended", "i8")])


@kernel
def draw_transition(table: np.ndarray, state: int, action: int, key: int) -> Any:
    """Draw one record from ``table``, (n_states, n_actions, n_outcomes)."""
    drawn, outcome = uniform(key, 0), 0
    while table[state, action, outcome].below <= drawn:
        outcome += 1
    return table[state, action, outcome]


@kernel
def _advance(
    table: np.ndarray,
    actions: np.ndarray,
    dts: np.ndarray,
    states: np.ndarray,
    rewards: np.ndarray,
    oobs: np.ndarray,
    terminals: np.ndarray,
) -> None:
    for i in np.flatnonzero(dts):
        rewards[i], ended, taken = 0.0, GOING, 0
        while taken < dts[i] and ended == GOING:
            drawn = draw_transition(table, states[i, 0], actions[i], states[i, 1])
            states[i, 0], states[i, 1] = drawn.state, subkey(states[i, 1], 1)
            rewards[i] += drawn.reward
            ended, taken = drawn.ended, taken + 1
        dts[i], oobs[i], terminals[i] = taken, ended == DEAD, ended == FINISHED


class TableEnv(Environment):
    """A state is (cell, random key), with key 0 in the real episode.

    An ending with no positive reward is a death.
    """

    def __init__(self, env_id: str) -> None:
        self.stock = gymnasium.make(env_id)
        self.name, self.action_space = env_id, self.stock.action_space
        model = self.stock.unwrapped.P  # type: ignore[attr-defined]
        width = max(len(outcomes) for moves in model.values() for outcomes in moves.values())
        self.table = np.zeros((len(model), len(model[0]), width), _TRANSITION)
        for state, action in np.ndindex(self.table.shape[:2]):
            row, total = self.table[state, action], 0.0
            for index, (chance, after, reward, ends) in enumerate(model[state][action]):
                total += chance
                row[index] = total, after, reward, ends * (FINISHED if reward > 0 else DEAD)
            row[index]["below"] = 1.0  # Whatever the rounding.

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        return self._walkers(self.stock.reset(seed=seed)[0], batch_size)

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        walkers = env_states.copy()
        walkers.states[:, 1] = seeds
        return walkers

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        walkers, dts = env_states.copy(), model_states.per_walker("dt").astype(np.int64)
        self.advance(model_states, walkers, dts)
        walkers.update(n_steps=dts)
        return walkers

    def advance(self, model_states: StatesModel, env_states: StatesEnv, dts: np.ndarray) -> None:
        fields = (env_states[name] for name in ("states", "rewards", "oobs", "terminals"))
        _advance(self.table, model_states.per_walker("actions"), dts, *fields)
        env_states.observs[:] = env_states.states[:, :1]

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        if env_states.states[0, 1]:  # An imagined state must not move the real episode.
            return super().act(env_states, action, dt)
        total, taken, ended = 0.0, 0, False
        while taken < dt and not ended:
            cell, reward, terminated, truncated, _ = self.stock.step(int(action))
            total, taken, ended = total + float(reward), taken + 1, terminated or truncated
        walker = self._walkers(cell, 1)
        walker.update(rewards=total, terminals=ended)
        return walker, taken

    def close(self) -> None:
        self.stock.close()

    @staticmethod
    def _walkers(cell: int, n: int) -> StatesEnv:
        return StatesEnv(n, states=np.tile([cell, 0], (n, 1)), observs=np.full((n, 1), cell))
