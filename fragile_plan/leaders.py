"""Sending clones to the best walkers, while the best earns as much as a move can.

Selection by distance leaves the best walker a handful of copies. That suits a search for more
reward, but not holding a place, such as a pole's balance: sooner or later every copy slips.
"""

import numpy as np

from fragile_plan.walkers import Walkers

# The part of the range of rewards that counts as its top.
_TOP = 0.05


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
