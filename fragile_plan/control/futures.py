"""Playing plans in imagined futures, to find chance and to measure what a plan is worth."""

import time
from typing import NamedTuple

import numpy as np

from fragile_plan.control.budget import Budget
from fragile_plan.envs.base import Environment
from fragile_plan.states import StatesEnv, StatesModel

# Random moves that are tried twice when a simulator is first seen to draw random numbers, and at
# each later decision; and the futures in which the best plan is tried.
_FIRST_TRIALS, _LATER_TRIALS, _PLAN_FUTURES = 256, 8, 4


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
    rewards, samples = np.zeros((len(rows), length)), 0
    going = np.ones(len(rows), dtype=bool)
    for move in range(length):
        actions = plans.actions[rows, move]
        going &= ~(states.oobs | states.terminals)
        if "action_masks" in states:
            first = getattr(env.action_space, "start", 0)
            column = np.clip(
                actions.astype(np.int64) - first, 0, states["action_masks"].shape[1] - 1
            )
            going &= states["action_masks"][np.arange(len(rows)), column] != 0
        dts = plans.dts[rows, move] * going
        if not dts.any():
            break
        env.advance(StatesModel(len(rows), actions=actions, dt=np.maximum(dts, 1)), states, dts)
        rewards[:, move] = np.where(dts > 0, states.rewards, 0.0)
        samples += int(dts.sum())
    budget.charge(samples, started)
    return states, rewards.reshape(n_plans, n_futures, length)


def _futures_differ(ends: StatesEnv, rewards: np.ndarray) -> bool:
    shape = rewards.shape[:2]
    outcomes = [rewards] + [
        ends[name].reshape(*shape, -1) for name in ("observs", "oobs", "terminals")
    ]
    return any((outcome != outcome[:, :1]).any() for outcome in outcomes)


def chance_matters(
    env: Environment,
    root: StatesEnv,
    best_path: tuple[np.ndarray, np.ndarray],
    trials: tuple[StatesEnv, Plans],
    first_time: bool,
    rng: np.random.Generator,
    budget: Budget,
) -> bool:
    """Say whether the random numbers that ``env`` draws change anything that can be seen.

    The best path is played in several futures, in case it owes its place to luck. So are single
    moves, drawn from ``trials``, in case bad luck has hidden a good one.
    """
    actions, dts = best_path
    affordable = np.cumsum(dts) * _PLAN_FUTURES <= min(budget.left, budget.rate) / 2
    if affordable.any():
        plan = Plans(actions[affordable][None], dts[affordable][None])
        if _futures_differ(*play_out(env, root, plan, draw_seeds(rng, _PLAN_FUTURES), budget)):
            return True
    starts, moves = trials
    for _ in range((_FIRST_TRIALS if first_time else _LATER_TRIALS) // _LATER_TRIALS):
        rows = rng.integers(starts.n, size=_LATER_TRIALS)
        plans = Plans(moves.actions[rows], moves.dts[rows])
        if 2 * plans.dts.sum() > budget.left - budget.rate:
            break
        seeds = draw_seeds(rng, 2 * len(rows)).reshape(-1, 2)
        if _futures_differ(*play_out(env, starts.take(rows), plans, seeds, budget)):
            return True
    return False
