"""Keeping, and reading off, the separate good places that a swarm holds."""

import math

import numpy as np

from fragile_plan.optimize.searches.base import Scene
from fragile_plan.population.walkers import Walkers


def clone_but_spare_leaders(walkers: Walkers, values: np.ndarray, key: int) -> np.ndarray:
    """Balance ``walkers``, and return the indices of those that lead a niche.

    Chance alone would soon empty every niche but one. A leader is over twice as far from any
    better walker as is usual (Preuss, 2010); at most a quarter of the swarm leads, lowest
    ``values``, (n,), first. With the distance term off, nobody does.
    """
    walkers.balance(key)
    if not (walkers.niching and walkers.distance_scale):
        return np.empty(0, dtype=np.intp)
    placed = np.flatnonzero(values < math.inf)
    distances = walkers.states.distances[placed]
    rows = placed[distances * len(placed) > 2 * distances.sum()]
    leaders = rows[values[rows].argsort(kind="stable")[: max(1, len(values) // 4)]]
    return leaders[~walkers.states.will_clone[leaders]]


def distinct(
    scene: Scene, points: np.ndarray, values: np.ndarray, count: int, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return, of the best point and ``points``, (n, d), those with no better one within ``radius``.

    At most ``count`` are returned with their values, best first and as the user knows them.
    """
    kept: list[int] = []
    points, values = np.vstack([scene.best, points]), np.append(scene.best_value, values)
    order = values.argsort(kind="stable")[: np.count_nonzero(values < scene.ceiling)]
    for rank, row in enumerate(order):
        if len(kept) == count:
            break
        gaps = np.abs(points[order[:rank]] - points[row]) / scene.width
        if not (gaps.max(axis=1) < radius).any():
            kept.append(row)
    return scene.outward(points[kept]), scene.sign * values[kept]
