"""Who clones onto whom between two segments of a plan, in arrays of any library."""

from typing import TYPE_CHECKING

import numpy as np

from fragile_plan.core import Array, resample, weights
from fragile_plan.core.batches import gather
from fragile_plan.kernels.plan_selection import ranked_virtual_rewards
from fragile_plan.planners.futures import SEED_LIMIT
from fragile_plan.population.distances import custom_distances
from fragile_plan.population.user_selection import ask_for_ancestors

if TYPE_CHECKING:
    from fragile_plan.planners.lookahead import Lookahead

# A walker is compared with the best of this many. With few selections, each must be strong.
_RIVALS = 12
# The first walkers, in this share, clone only if they are out. They may pay now to gain later.
_SHIELDED_SHARE = 0.45


def choose_ancestors(lookahead: "Lookahead", returns: Array, observs: Array) -> Array:
    """Return each walker's ancestor, (n,). One whose return is -inf is out, and nobody's ancestor.

    Args:
        returns, observs: (n,) and (n, ...), so far.
    """
    xp = lookahead.xp
    settings = lookahead.settings
    n = returns.shape[-1]
    themselves = lookahead.constant(np.arange, n)
    living = xp.isfinite(returns)
    # Wherever a walker that is out is drawn, the best one stands in for it.
    stand_ins = xp.where(living, themselves, returns.argmax(-1)[..., None])
    if not settings.cloning:
        return stand_ins
    if settings.selection is not None:
        return stand_ins[_ask_user(lookahead, returns, observs)]
    for_partners, for_rivals, coins = lookahead.uniform((3, n))
    partners = stand_ins[..., resample.random_indices(xp, for_partners, n)]
    virtual = _virtual_rewards(lookahead, returns, gather(xp, observs, stand_ins), partners)
    companions = resample.tournament(xp, virtual, settings.n_rivals or _RIVALS, for_rivals)
    clones = resample.will_clone(xp, virtual, companions, coins)
    clones = (clones & lookahead.constant(_unshielded, n)) | ~living
    return xp.where(clones, gather(xp, stand_ins, companions), themselves)


def _unshielded(n_walkers: int) -> np.ndarray:
    return np.arange(n_walkers) >= _SHIELDED_SHARE * n_walkers


def _virtual_rewards(
    lookahead: "Lookahead", returns: Array, observs: Array, partners: Array
) -> Array:
    xp = lookahead.xp
    settings = lookahead.settings
    scales = settings.reward_scale, settings.distance_scale
    if settings.distance_function is not None:
        rows = lookahead.to_numpy(observs)
        measured = custom_distances(
            settings.distance_function, rows, np.arange(len(rows)), lookahead.to_numpy(partners)
        )
        distances = lookahead.from_numpy(measured)
    else:
        points = weights.readings(xp, observs.reshape(*partners.shape, -1))
        scaled = settings.scale_observs
        if xp is np:
            return virtual_rewards_in_numpy(returns, points, partners, scaled, *scales)
        distances = weights.distances_to(xp, points, partners, scaled)
    # By rank, so that a few very bad walkers do not make all the good ones look alike.
    scores = -xp.log1p(weights.ranks(xp, returns))
    return weights.virtual_rewards(xp, scores, distances, xp.isfinite(returns), *scales)


def virtual_rewards_in_numpy(
    returns: np.ndarray,
    points: np.ndarray,
    partners: np.ndarray,
    scaled: bool,
    reward_scale: float,
    distance_scale: float,
) -> np.ndarray:
    """Do as ``_virtual_rewards`` through a kernel, which is several times as quick.

    Args:
        returns, partners: (..., n).
        points: (..., n, axes) the observations, all finite.
    """
    n = returns.shape[-1]
    by_root = returns.reshape(-1, n).astype(np.float64)
    gaps = np.subtract(points, gather(np, points, partners), dtype=np.float64, order="C")
    squared_gaps = (gaps * gaps).reshape(*by_root.shape, -1)
    virtual = np.empty(by_root.shape)
    powers = float(reward_scale), float(distance_scale)
    scratch = np.empty((2, n))
    ranked_virtual_rewards(
        by_root, by_root.argsort(), squared_gaps, scaled, *powers, scratch, virtual
    )
    return virtual.reshape(returns.shape)


def _ask_user(lookahead: "Lookahead", returns: Array, observs: Array) -> Array:
    seed = int(lookahead.to_numpy(lookahead.uniform((1,)))[0] * SEED_LIMIT)
    merits = lookahead.to_numpy(returns).astype(np.float64)
    rng = np.random.default_rng(seed)
    rule = lookahead.settings.selection
    return lookahead.from_numpy(ask_for_ancestors(rule, merits, lookahead.to_numpy(observs), rng))
