"""Playing plans in imagined futures, to find out whether chance matters, and how much."""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fragile_plan.control.budget import Budget
from fragile_plan.envs.base import Environment
from fragile_plan.states import StatesEnv

# Random moves that are tried in two futures when a simulator is first seen to draw random
# numbers, and at each later decision; and the futures in which the best plan is tried.
_FIRST_TRIALS, _LATER_TRIALS, _PLAN_FUTURES = 256, 8, 4
# Once chance is known, the trials take at most one part in so many of the samples.
_UPKEEP = 16
# A trial makes its move twice, so that a bet which is settled a move later shows.
_TRIAL_MOVES = 2
# Luck decides if it explains this share of the variance of rewards or of deaths, and shows in
# this share of the trials. With fewer trials than the last number, it is taken to.
_DECISIVE, _OFTEN, _FEWEST_TRIALS = 1 / 3, 1 / 32, 16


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
    reseeded = (imagine(env, walker, seed).states for walker in (one, other))
    return one.states.dtype.hasobject or np.array_equal(next(reseeded), next(reseeded))


def draw_seeds(rng: Generator, count: int) -> np.ndarray:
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


class Luck:
    """Plays the same moves in several futures, and keeps count of how the outcomes differ."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.matters, self._n_trials = False, 0  # Luck matters once some outcome has differed.
        # For rewards and for deaths: the sums of the outcomes, of their squares, of the variance
        # between a trial's futures, and the trials that had any.
        self._sums = np.zeros((4, 2))

    @property
    def decides(self) -> bool:
        """Whether a plan made in one future could owe its worth to that future."""
        if self._n_trials < _FEWEST_TRIALS:
            return True
        mean, square, by_luck, often = self._sums / self._n_trials
        return bool(((by_luck > _DECISIVE * (square - mean**2)) & (often >= _OFTEN)).any())

    def try_plan(self, root: StatesEnv, plan: Plans, rng: Generator, budget: Budget) -> None:
        """See whether the best plan, as much of it as is affordable, owes its place to luck."""
        allowed = min(budget.left, budget.rate) / 2
        length = int((np.cumsum(plan.dts) * _PLAN_FUTURES <= allowed).sum())
        if length and not self.matters:
            start = Plans(plan.actions[:, :length], plan.dts[:, :length])
            self._play(root, start, draw_seeds(rng, _PLAN_FUTURES), budget)

    def try_moves(self, starts: StatesEnv, moves: Plans, rng: Generator, budget: Budget) -> None:
        """Try some of ``moves``, one for each of ``starts``, in case bad luck has hidden one."""
        cost = 2 * _TRIAL_MOVES * moves.dts.max()
        spare = budget.left - min(budget.rate, budget.left / 2)
        count = _LATER_TRIALS if self._n_trials else _FIRST_TRIALS
        if self.matters and self._n_trials >= _FEWEST_TRIALS:
            count = int(np.clip(budget.rate / _UPKEEP / cost, 1, count))
        if count := int(min(count, spare / cost)):
            rows = rng.integers(starts.n, size=count)
            plans = Plans(*(part[rows].repeat(_TRIAL_MOVES, axis=1) for part in moves))
            seeds = draw_seeds(rng, 2 * count).reshape(-1, 2)
            outcomes = self._play(starts.take(rows), plans, seeds, budget)
            by_luck = outcomes.var(axis=1, ddof=1)
            tallies = outcomes.mean(axis=1), (outcomes**2).mean(axis=1), by_luck, by_luck > 0
            self._sums += np.sum(tallies, axis=1)
            self._n_trials += count

    def _play(
        self, starts: StatesEnv, plans: Plans, seeds: np.ndarray, budget: Budget
    ) -> np.ndarray:
        """Return (plans, futures, 2): each return, and whether it ended in death."""
        ends, rewards = play_out(self._env, starts, plans, seeds, budget)
        shape = rewards.shape[:2]
        seen = [ends[name].reshape(*shape, -1) for name in ("observs", "oobs", "terminals")]
        self.matters |= any(bool((each != each[:, :1]).any()) for each in (rewards, *seen))
        return np.stack([rewards.sum(axis=2), ends.oobs.reshape(shape)], axis=2)

    def state_dict(self) -> dict[str, Any]:
        return {"n_trials": self._n_trials, "sums": self._sums.copy()}

    def load_state_dict(self, state: dict[str, Any], matters: bool) -> None:
        self.matters, self._n_trials = matters, state["n_trials"]
        self._sums = np.array(state["sums"], dtype=np.float64)
