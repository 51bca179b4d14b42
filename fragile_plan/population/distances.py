"""The ways of measuring how far each walker is from the crowd."""

from collections.abc import Callable

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels import distance

DistanceFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Comparing every pair of whole screens would cost more than emulating them.
_MAX_AXES = 1024
# The share of walkers that niching shields from cloning. Left to chance, a niche soon empties.
_CHAMPION_SHARE = 0.3
_NATIVE_TYPES = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


def as_rows(observs: np.ndarray) -> np.ndarray:
    """Return observations as (n, d), copying only types for which no kernel is compiled."""
    rows = observs if observs.ndim == 2 else observs.reshape(len(observs), -1)
    if rows.dtype in _NATIVE_TYPES:
        return rows
    if rows.dtype.kind not in "biuf":
        raise InvalidValueError(
            f"There is no distance between observations such as {observs[0]!r}. Return numeric "
            "observs, or pass distance_function."
        )
    return rows.view(np.uint8) if rows.dtype == bool else rows.astype(np.float64)


def as_points(observs: np.ndarray, spent: np.ndarray, group: int, scaled: bool) -> np.ndarray:
    """Return observations as finite, centred (n, d) float32, each axis ``scaled`` by its spread.

    Of a very long observation, an even sample of the axes that vary is kept.
    """
    rows = as_rows(observs)
    if rows.shape[1] > _MAX_AXES:
        varying = np.flatnonzero((rows != rows[0]).any(axis=0))
        rows = rows.take(varying[:: len(varying) // _MAX_AXES + 1], axis=1)
    points = np.zeros(rows.shape, np.float32)
    distance.standardise(rows, spent, group, scaled, np.empty((3, rows.shape[1])), points)
    return points


def niche_scores(
    points: np.ndarray, merits: np.ndarray, spent: np.ndarray, group: int, companions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return stand-ins, each (n,), for return and distance that keep the best of every region.

    A walker is redundant when a better one is near, so its distance is that to the nearest better
    walker, whose index goes into ``companions``. Returns count by rank, so that a few very bad
    walkers do not make all the good ones look alike. Where they are all equal, new ground is all
    that there is to win, and distances are weighted by the squared distance from the centre.
    """
    n, outwardness = len(merits), np.einsum("ij,ij->i", points, points)
    # From the outermost in, by one sort of integers that hold both the float and the index.
    order = np.arange(n) - outwardness.view(np.int32) * np.int64(2**32)
    order.reshape(-1, group).sort()
    order &= 2**32 - 1
    ranking = np.where(spent, np.nan, -merits)[order].reshape(-1, group).argsort(kind="stable")
    ranking = order[ranking if n == group else ranking + np.arange(0, n, group)[:, None]]
    ranks, distances = np.empty(n), np.empty(n)
    distance.nearest_better_distances(points, ranking, spent, companions, distances)
    distance.niche_terms(merits, outwardness, ranking, ranks, distances)
    return ranks, distances


def champions(distances: np.ndarray, group: int) -> np.ndarray:
    """Return the indices of the walkers that are furthest from any better one in their group."""
    by_group = np.fmax(distances.reshape(-1, group), 0.0)
    place = int((1 - _CHAMPION_SHARE) * (group - 1))
    ordered = by_group.copy()
    ordered.sort()
    return (by_group > ordered[:, place : place + 1]).ravel().nonzero()[0]


def custom_distances(
    function: DistanceFunction, observs: np.ndarray, companions: np.ndarray
) -> np.ndarray:
    """Return the user's distance, (n,), from each observation to its companion's."""
    rows = observs.reshape(len(observs), -1)
    distances = np.asarray(function(rows, rows[companions]), dtype=np.float64)
    if distances.size != len(rows):
        raise InvalidValueError(
            f"distance_function returned shape {distances.shape}: return one distance for each "
            f"pair of rows, shape ({len(rows)},)."
        )
    return distances.reshape(-1)
