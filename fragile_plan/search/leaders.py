"""Sending clones to the best walkers, while the best earns as much as a move can.

Selection by distance leaves the best walker a handful of copies. That suits a search for more
reward, but not holding a place, such as a pole's balance: sooner or later every copy slips.
"""

import numpy as np

from fragile_plan.models.base import Model
from fragile_plan.models.continuous import CorrelatedContinuous
from fragile_plan.population.walkers import Walkers

# The part of the range of rewards that counts as its top.
_TOP = 0.05


def follow_leaders(
    walkers: Walkers, model: Model, outlook: np.ndarray, reward_range: tuple[float, float], key: int
) -> None:
    """Select as ``Walkers.balance`` does, but let the clones copy their leaders, if any."""
    leaders = draw_leaders(walkers, outlook, reward_range, key)
    ancestors = walkers._select(key, outlook)
    led = walkers.states.will_clone & (leaders >= 0)
    ancestors[led] = walkers.states.compas_clone[led] = leaders[led]
    walkers._cloner.apply(ancestors)
    if isinstance(model, CorrelatedContinuous):
        # Many copies of one walker are no use if they all push the same way.
        model.restyle(walkers.model_states, led)


def draw_leaders(
    walkers: Walkers, outlook: np.ndarray, reward_range: tuple[float, float], key: int
) -> np.ndarray:
    """Return whom each walker copies if it clones, (n,), or -1 where its group still searches.

    Of k running walkers, the r-th best is drawn with chance ln(1 + 1 / r) / ln(k + 1).

    Args:
        outlook: (n,) reward expected from here on, which counts in the ranking.
        reward_range: The least and the greatest reward that a move has earned.
    """
    running = walkers.running().reshape(-1, walkers.group)
    merits = (walkers.merits() + walkers.sign * outlook).reshape(running.shape)
    ranking = np.lexsort((-merits, ~running))
    ranking += np.arange(0, walkers.n_walkers, walkers.group)[:, None]
    counts = running.sum(axis=1, keepdims=True)
    worst, best = sorted(walkers.sign * reward for reward in reward_range)
    earned = walkers.sign * walkers.env_states.rewards[ranking[:, :1]]
    holding = (counts > 0) & (earned >= best - _TOP * (best - worst))
    shares = np.random.default_rng([key, 2]).random(running.shape)
    ranks = np.minimum((counts + 1) ** shares, counts).astype(np.int64) - 1
    return np.where(holding, np.take_along_axis(ranking, ranks, axis=1), -1).reshape(-1)
