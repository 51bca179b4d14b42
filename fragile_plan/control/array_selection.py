"""Who clones, on the array API: the mathematics of ``kernels.selection`` in fixed shapes.

Nothing here branches on a value or reads one, so it runs on any device without waiting for it.
"""

from typing import Any

from fragile_plan.runs.settings import Settings


def relativize(xp: Any, values: Any) -> Any:
    """Map each row of ``values`` as ``kernels.scoring.relativize`` does."""
    finite = xp.isfinite(values)
    weights = xp.astype(finite, values.dtype)
    count = xp.sum(weights, axis=-1, keepdims=True) + 1e-30
    values = xp.where(finite, values, 0.0)
    # Measured from the greatest, equal values are exactly 0, whatever a mean would round to.
    values = (values - xp.max(values, axis=-1, keepdims=True)) * weights
    gaps = (values - xp.sum(values, axis=-1, keepdims=True) / count) * weights
    z = gaps / xp.sqrt(xp.sum(gaps * gaps, axis=-1, keepdims=True) / count + 1e-30)
    size = xp.abs(z)
    return xp.where(z > 0, 1 + xp.log1p(size), xp.exp(-size)) * weights


def log_ranks(xp: Any, merits: Any, order: Any) -> Any:
    """Return minus the logarithm of each rank, from 1, where equals share their mean rank.

    ``order`` sorts ``merits``, (n,), from the best. A merit of -inf stays so.
    """
    losses = -merits
    ascending = losses[order]
    twice = xp.searchsorted(ascending, losses) + xp.searchsorted(ascending, losses, side="right")
    return xp.where(merits > -xp.inf, -xp.log(xp.astype(twice + 1, merits.dtype) / 2), merits)


def select(xp: Any, rules: Settings, merits: Any, points: Any, draws: Any) -> tuple[Any, Any]:
    """Score the walkers by rank and distance. Return their companions, and whether they clone.

    Walker i clones onto j, the best of its rivals, with chance (v_j - v_i) / v_i.

    Args:
        merits: (n,), with -inf for those who must be replaced. At least one is finite.
        points: (n, d) observations.
        draws: (2 + n_rivals, n) uniform numbers.
    """
    spent, order = merits == -xp.inf, xp.argsort(-merits)
    # The living come first in the order, so a draw below their number is one of them.
    living = xp.sum(~spent)
    drawn = order[xp.astype(draws[1:] * living, order.dtype)]
    points = xp.where(spent[:, None], points[order[:1]], points)
    gaps = points - points[drawn[0]]
    squares = gaps * gaps
    if rules.scale_observs:
        squares = squares / (xp.mean(squares, axis=0) + 1e-30)
    distances = xp.where(spent, merits, xp.sqrt(xp.sum(squares, axis=1)))
    terms = relativize(xp, xp.stack([log_ranks(xp, merits, order), distances]))
    virtual = terms[0] ** rules.reward_scale * terms[1] ** rules.distance_scale
    best = xp.argmax(virtual[drawn[1:]], axis=0, keepdims=True)
    companions = xp.take_along_axis(drawn[1:], best, axis=0)[0]
    return companions, spent | (draws[0] * virtual < virtual[companions] - virtual)
