"""Sending clones to the best walkers, while the best earns as much as a move can.

Selection by distance leaves the best walker a handful of copies. That suits a search for more
reward, but not holding a place, such as a pole's balance: sooner or later every copy slips.
"""

import numpy as np

from fragile_plan.models.base import Model
from fragile_plan.models.continuous import CorrelatedContinuous
from fragile_plan.population.selection import Contest, Selection
from fragile_plan.population.walkers import Walkers
from fragile_plan.search.learnt_value import LearntValue

# The part of the range of rewards that counts as its top.
_TOP = 0.05


class FollowLeaders(Selection):
    """Selects as ``walkers`` do, but lets the clones copy their leaders, if there are any."""

    def __init__(self, walkers: Walkers, model: Model, value: LearntValue) -> None:
        self._walkers, self._value = walkers, value
        self._model = model if isinstance(model, CorrelatedContinuous) else None
        self.compares_lengths = walkers.selection.compares_lengths

    def select(self, contest: Contest) -> np.ndarray:
        ancestors = self._walkers.selection.select(contest)
        if contest.valued:
            rewards = self._value.reward_range
            leaders = draw_leaders(self._walkers, contest.merits, rewards, contest.key)
            self._led = led = contest.record.will_clone & (leaders >= 0)
            ancestors[led] = contest.record.compas_clone[led] = leaders[led]
        else:
            self._led = np.zeros(len(ancestors), dtype=bool)
        return ancestors

    def after_cloning(self) -> None:
        # Many copies of one walker are no use if they all push the same way.
        if self._model is not None:
            walkers = self._walkers
            self._model.restyle(walkers.model_states, self._led & walkers.states.will_clone)


def is_top(rewards: np.ndarray, reward_range: tuple[float, float], sign: float) -> np.ndarray:
    worst, best = sorted(sign * reward for reward in reward_range)
    return sign * rewards >= best - _TOP * (best - worst)


def draw_leaders(
    walkers: Walkers, merits: np.ndarray, reward_range: tuple[float, float], key: int
) -> np.ndarray:
    """Return whom each walker copies if it clones, (n,), or -1 where its group still searches.

    Of k running walkers, the r-th best is drawn with chance ln(1 + 1 / r) / ln(k + 1).

    Args:
        merits: (n,) by which they rank. Higher is better.
        reward_range: The least and the greatest reward that a move has earned.
    """
    running = walkers.running().reshape(-1, walkers.group)
    merits, firsts = merits.reshape(running.shape), np.arange(0, running.size, walkers.group)
    losses, counts = np.where(running, -merits, np.inf), running.sum(axis=1, keepdims=True)
    earned = walkers.env_states.rewards[firsts + losses.argmin(axis=1), None]
    holding = (counts > 0) & is_top(earned, reward_range, walkers.sign)
    if not np.count_nonzero(holding):
        return np.full(running.size, -1)
    ranking, firsts = losses.argsort(kind="stable"), firsts[:, None]
    shares = np.random.default_rng([key, 2]).random(running.shape)
    ranks = np.minimum((counts + 1) ** shares, counts).astype(np.int64) - 1
    return np.where(holding, ranking.take(firsts + ranks) + firsts, -1).reshape(-1)
