"""Imagined futures: the same states with other random numbers, and playing plans in them."""

import time
from typing import NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.kernels.random import make_key
from fragile_plan.planners.budget import Budget
from fragile_plan.states import StatesEnv

# Seeds of futures stay below this, so that any simulator can take them.
SEED_LIMIT = 2**31


class Plans(NamedTuple):
    """Sequences of moves: ``actions``, (plans, moves, ...), and ``dts``, 0 past a plan's end."""

    actions: np.ndarray
    dts: np.ndarray

    @classmethod
    def of(cls, paths: list[tuple[np.ndarray, np.ndarray]]) -> "Plans":
        """Pad paths, each its actions and ``dts``, to one length."""
        length = max(len(dts) for _, dts in paths)
        example = paths[0][0]
        padded = cls(
            np.zeros((len(paths), length, *example.shape[1:]), dtype=example.dtype),
            np.zeros((len(paths), length), dtype=np.int64),
        )
        for row, (actions, dts) in enumerate(paths):
            padded.actions[row, : len(dts)] = actions
            padded.dts[row, : len(dts)] = dts
        return padded


def imagine(env: Environment, states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
    """Return a copy of ``states`` in which each walker's future is its seed's, not the real one."""
    return env.checked(env.reseed(states.copy(), seeds), states.n)


def differ(one: np.ndarray, other: np.ndarray) -> bool:
    """Say whether arrays that broadcast together differ anywhere. NaN is the same as NaN."""
    both_nan = (one != one) & (other != other)
    return bool(((one != other) & ~both_nan).any())


def same_but_for_chance(env: Environment, one: StatesEnv, other: StatesEnv) -> bool:
    """Say whether two single walkers are in one state, as far as can be told."""
    if one.observs.shape != other.observs.shape or differ(one.observs, other.observs):
        return False
    if one.states.dtype.hasobject:  # Opaque states cannot be compared.
        return True
    seed = np.ones(1, dtype=np.int64)
    return np.array_equal(imagine(env, one, seed).states, imagine(env, other, seed).states)


def make_seed(*parts: int | str) -> int:
    """Return the seed of the future that ``parts`` name, such as a run's seed and a purpose."""
    return make_key(*parts) % SEED_LIMIT


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(1, SEED_LIMIT, count)


def draw_stream(rng: np.random.Generator) -> int:
    """Return a number that gives a swarm's search random draws of its own."""
    return int(rng.integers(2**62))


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
    n_plans, length = plans.dts.shape
    n_futures = seeds.shape[-1]
    rows = np.repeat(np.arange(n_plans), n_futures)
    states = imagine(env, starts.take(rows % starts.n), np.resize(seeds, len(rows)))
    dts = plans.dts[rows]
    rewards = env.advance_segment(states, plans.actions[rows], dts)
    budget.charge(int(dts.sum()), started)
    return states, rewards.reshape(n_plans, n_futures, length)
