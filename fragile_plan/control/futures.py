"""Playing plans in imagined futures."""

import time
from typing import NamedTuple

import numpy as np

from fragile_plan.control.budget import Budget
from fragile_plan.envs.base import Environment
from fragile_plan.states import StatesEnv


class Plans(NamedTuple):
    """Sequences of moves: ``actions``, (plans, moves, ...), and ``dts``, 0 past a plan's end."""

    actions: np.ndarray
    dts: np.ndarray

    @classmethod
    def of(cls, paths: list[tuple[np.ndarray, np.ndarray]]) -> "Plans":
        """Pad paths to one length."""
        length = max(len(dts) for _, dts in paths)
        example = paths[0][0]
        actions = np.zeros((len(paths), length, *example.shape[1:]), dtype=example.dtype)
        padded_dts = np.zeros((len(paths), length), dtype=np.int64)
        for row, (moves, dts) in enumerate(paths):
            actions[row, : len(dts)], padded_dts[row, : len(dts)] = moves, dts
        return cls(actions, padded_dts)


def imagine(env: Environment, states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
    """Return a copy of ``states`` in which each walker's future is its seed's, not the real one."""
    return env.checked(env.reseed(states.copy(), seeds), states.n)


def same_but_for_chance(env: Environment, one: StatesEnv, other: StatesEnv) -> bool:
    """Say whether two single walkers are in one state, as far as can be told."""
    if not np.array_equal(one.observs, other.observs):
        return False
    # Opaque states cannot be compared, and plain ones only once their futures are the same.
    seed = np.ones(1, dtype=np.int64)
    return one.states.dtype.hasobject or np.array_equal(
        imagine(env, one, seed).states, imagine(env, other, seed).states
    )


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return seeds of futures, small enough for any simulator to take."""
    return rng.integers(1, 2**31, count)


def play_out(
    env: Environment, starts: StatesEnv, plans: Plans, seeds: np.ndarray, budget: Budget
) -> tuple[StatesEnv, np.ndarray]:
    """Play each plan from its start in each future. A move that is not legal there ends a plan.

    Args:
        starts: One state for each plan, or one for all.
        seeds: (futures,), the same for every plan, or (plans, futures).

    Returns:
        The last states, plan by plan and within that future by future, and the reward of each
        move, (plans, futures, moves).
    """
    started = time.perf_counter()
    (n_plans, length), n_futures = plans.dts.shape, seeds.shape[-1]
    rows = np.repeat(np.arange(n_plans), n_futures)
    states = imagine(env, starts.take(rows % starts.n), np.resize(seeds, len(rows)))
    dts = plans.dts[rows]
    rewards = env.advance_segment(states, plans.actions[rows], dts)
    budget.charge(int(dts.sum()), started)
    return states, rewards.reshape(n_plans, n_futures, length)
