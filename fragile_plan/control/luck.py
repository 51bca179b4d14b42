"""Finding out whether chance matters, and whether it decides rewards or only jostles states."""

from typing import Any

import numpy as np

from fragile_plan.control.budget import Budget
from fragile_plan.control.futures import Plans, draw_seeds, play_out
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


class Luck:
    """Plays the same moves in several futures, and keeps count of how the outcomes differ.

    Attributes:
        matters: Some outcome has differed.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.matters, self._n_trials = False, 0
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

    def try_plan(
        self, root: StatesEnv, plan: Plans, rng: np.random.Generator, budget: Budget
    ) -> None:
        """See whether the best plan, as much of it as is affordable, owes its place to luck."""
        length = int(
            (np.cumsum(plan.dts) * _PLAN_FUTURES <= min(budget.left, budget.rate) / 2).sum()
        )
        if length and not self.matters:
            start = Plans(plan.actions[:, :length], plan.dts[:, :length])
            self._play(root, start, draw_seeds(rng, _PLAN_FUTURES), budget)

    def try_moves(
        self, starts: StatesEnv, moves: Plans, rng: np.random.Generator, budget: Budget
    ) -> None:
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
        """Return a copy of the counts."""
        return {"n_trials": self._n_trials, "sums": self._sums.copy()}

    def load_state_dict(self, state: dict[str, Any], matters: bool) -> None:
        """Undo ``state_dict``."""
        self.matters, self._n_trials = matters, state["n_trials"]
        self._sums = np.array(state["sums"], dtype=np.float64)
