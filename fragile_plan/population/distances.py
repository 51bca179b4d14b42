"""How far apart walkers are: from a companion, or from the nearest better walker."""

import functools
from collections.abc import Callable

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels import distance

DistanceFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
# The same, from the indices of two lists of walkers.
_Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Comparing every pair of whole screens would cost more than emulating them.
_MOST_AXES = 1024
# The types for which the kernels are compiled.
_NATIVE_TYPES = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))
# An index fits in the low half of an int64, below the bits of a float32.
_INDEX_RANGE = 2**32
# Each call of the user's distance pairs every walker with one other. Niching makes this many calls
# to find the nearest better walker, so its cost grows with the swarm and not with its square.
_COMPARISONS = 16
# It makes this many more to tell how far out each walker is, since the centre is no observation.
_LANDMARKS = 4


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
    if rows.shape[1] > _MOST_AXES:
        varying = np.flatnonzero((rows != rows[0]).any(axis=0))
        stride = len(varying) // _MOST_AXES + 1
        rows = rows.take(varying[::stride], axis=1)
    points = np.zeros(rows.shape, np.float32)
    scratch = np.empty((3, rows.shape[1]))
    distance.standardise(rows, spent, group, scaled, scratch, points)
    return points


def custom_distances(
    function: DistanceFunction, observs: np.ndarray, rows: np.ndarray, companions: np.ndarray
) -> np.ndarray:
    """Return the user's distances, (k,), from the walkers ``rows`` to their ``companions``."""
    flat = observs.reshape(len(observs), -1)
    distances = np.asarray(function(flat[rows], flat[companions]), dtype=np.float64)
    if distances.size != len(rows):
        raise InvalidValueError(
            f"distance_function returned shape {distances.shape}: return one distance for each "
            f"pair of rows, shape ({len(rows)},)."
        )
    return distances.reshape(-1)


def niche_scores(
    points: np.ndarray, merits: np.ndarray, spent: np.ndarray, group: int, companions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return stand-ins, each (n,), for return and distance that keep the best of every region.

    A walker is redundant when a better one is near, so its distance is that to the nearest better
    walker, whose index goes into ``companions``. Returns count by rank, so that a few very bad
    walkers do not make all the good ones look alike. Where they are all equal, new ground is all
    that there is to win, and distances are weighted by the squared distance from the centre.
    """
    outwardness = np.einsum("ij,ij->i", points, points)
    ranking = _best_first(merits, outwardness, spent, group)
    ranks = np.empty(len(merits))
    distances = np.empty(len(merits))
    distance.nearest_better_distances(points, ranking, spent, companions, distances)
    distance.niche_terms(merits, outwardness, ranking, ranks, distances)
    return ranks, distances


def custom_niche_scores(
    function: DistanceFunction,
    observs: np.ndarray,
    merits: np.ndarray,
    spent: np.ndarray,
    group: int,
    companions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Like ``niche_scores``, by the user's distance. ``companions`` holds random ones at first."""
    measure = functools.partial(custom_distances, function, observs)
    outwardness = _outwardness(measure, spent, group, companions)
    ranking = _best_first(merits, outwardness, spent, group)
    distances = _nearest_better(measure, ranking, spent, companions)
    ranks = np.empty(len(merits))
    distance.niche_terms(merits, outwardness, ranking, ranks, distances)
    return ranks, distances


def _outwardness(
    measure: _Measure, spent: np.ndarray, group: int, companions: np.ndarray
) -> np.ndarray:
    """Return (n,) float32, at most 1: the squared distances to a few of the same swarm, summed."""
    outwardness = np.zeros(len(spent))
    rows = np.flatnonzero(~spent)
    if len(rows):
        landmarks = companions.reshape(-1, group)[:, :_LANDMARKS]
        for of_each_swarm in landmarks.T:
            outwardness[rows] += measure(rows, of_each_swarm[rows // group]) ** 2
    outwardness[~np.isfinite(outwardness)] = 0.0
    return (outwardness / (outwardness.max() or 1.0)).astype(np.float32)


def _nearest_better(
    measure: _Measure, ranking: np.ndarray, spent: np.ndarray, companions: np.ndarray
) -> np.ndarray:
    """Return distances, (n,), and write ``companions``, as ``nearest_better_distances`` does."""
    nearest = np.full(len(spent), np.inf)
    for places, better_places in _comparisons(ranking.shape[1]):
        rows = ranking[:, places].ravel()
        # The spent rank last, so whoever is above a living walker lives too.
        is_living = ~spent[rows]
        rows = rows[is_living]
        if not len(rows):
            continue
        rivals = ranking[:, better_places].ravel()[is_living]
        found = measure(rows, rivals)
        is_nearer = found < nearest[rows]
        nearest[rows[is_nearer]] = found[is_nearer]
        companions[rows[is_nearer]] = rivals[is_nearer]
    nearest[spent | ~np.isfinite(nearest)] = np.nan
    # A score of likeness may be negative. Only the order of distances and their gaps count.
    nearest -= np.fmin.reduce(nearest, initial=0.0)
    best = ranking[:, 0]
    best = best[~spent[best]]
    nearest[best] = -1.0  # The kernels' mark for a walker that has no better one.
    companions[best] = best
    return nearest


@functools.lru_cache(maxsize=8)
def _comparisons(group: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each call of a distance, places in a ranking and the better ones that they meet.

    Near the top, a walker meets all who are better. Further down it meets those just above it,
    among whom are its clones and its neighbours, then ever fewer, and last of all the best.
    """
    calls = []
    for call in range(min(_COMPARISONS, group - 1)):
        places = np.arange(call + 1, group)
        spread = np.rint(places ** (call / (_COMPARISONS - 1))).astype(np.int64)
        calls.append((places, places - np.maximum(spread, call + 1)))
    return calls


def _best_first(
    merits: np.ndarray, outwardness: np.ndarray, spent: np.ndarray, group: int
) -> np.ndarray:
    """Return each swarm's indices, (swarms, group): by merit, then from the outermost in."""
    n_walkers = len(merits)
    # Floats of one sign sort as their bits do. With the index below those bits, a plain sort of
    # integers does the work of a stable argsort, in a fraction of its time.
    outermost = np.arange(n_walkers) - outwardness.view(np.int32) * np.int64(_INDEX_RANGE)
    outermost.reshape(-1, group).sort()
    outermost &= _INDEX_RANGE - 1
    losses = np.where(spent, np.nan, -merits)  # NaN sorts last.
    places = losses[outermost].reshape(-1, group).argsort(kind="stable")
    if n_walkers > group:
        places += np.arange(0, n_walkers, group)[:, None]
    return outermost[places]
