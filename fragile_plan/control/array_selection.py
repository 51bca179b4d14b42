"""Who clones, on the array API: the mathematics of ``kernels.selection`` in fixed shapes.

Nothing here branches on a value or reads one, so it runs on any device without waiting for it.
On a small model each operation costs as much as one of the model's own, so they are few.
"""

from typing import Any

from fragile_plan.runs.settings import Settings


def virtual_rewards(
    xp: Any, rules: Settings, scores: Any, points: Any, partners: Any, living: Any
) -> Any:
    """Return relativize(scores) x relativize(distances), each to its power: (n,).

    Args:
        scores, points: (n,) and (n, d) observations, all finite.
        partners: (n,) the walker to whom each one's distance is measured.
        living: (n,) 1 or 0. The dead get 0, and count in no mean.
    """
    tiny = xp.full_like(living[:1], 1e-30)
    shares, gaps = living / (xp.sum(living) + tiny), points - points[partners]
    squares = gaps * gaps
    scales = xp.reciprocal(shares @ squares + tiny) if rules.scale_observs else squares[0] ** 0
    terms, shares = xp.stack([scores, xp.sqrt(squares @ scales)]), shares[:, None]
    gaps = (terms - terms @ shares) * living
    z = gaps / xp.sqrt((gaps * gaps) @ shares + tiny)
    above = xp.maximum(z, tiny)
    terms = xp.exp(z - above) + xp.log1p(above)
    if rules.reward_scale == rules.distance_scale == 1:
        return terms[0] * terms[1] * living
    return terms[0] ** rules.reward_scale * terms[1] ** rules.distance_scale * living


def choose_clones(xp: Any, virtual: Any, places: Any, coins: Any) -> tuple[Any, Any]:
    """Return each walker's companion, and whether it clones. All arrays are (n,).

    Walker i clones onto j if its coin, uniform from 0 to 1, is below (v_j - v_i) / v_i. ``places``
    count from the worst: the best of r random rivals is at n u^(1 / r), for a uniform u.
    """
    companions = xp.argsort(virtual)[places]
    return companions, coins * virtual < virtual[companions] - virtual
