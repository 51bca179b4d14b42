"""Distances between the walkers' observations."""

import numpy as np
from numba import prange, types
from numba.extending import overload

from fragile_plan.kernels.jit import BLOCK, ThreadedKernel, inner, kernel

# This many squared byte differences fit in 32 bits, of which a vector holds the most.
_BYTES_PER_SUM = 32768
# Finding the nearest better walker costs the square of this, so larger swarms are dealt into hands.
_HAND = 1024


def _squared_distance(rows: np.ndarray, i: np.uint64, j: np.uint64) -> float:
    raise NotImplementedError("Only compiled code calls this, through the overload below.")


@overload(_squared_distance, jit_options={"fastmath": {"reassoc", "contract"}})
def _squared_distance_for(rows, i, j):  # type: ignore[no-untyped-def]
    def of_bytes(rows, i, j):  # type: ignore[no-untyped-def]
        total = 0.0
        width = np.uint64(rows.shape[1])
        for start in range(0, rows.shape[1], _BYTES_PER_SUM):
            part = np.int32(0)
            for axis in range(np.uint64(start), min(np.uint64(start + _BYTES_PER_SUM), width)):
                gap = np.int32(np.int32(rows[i, axis]) - np.int32(rows[j, axis]))
                part = np.int32(part + np.int32(gap * gap))
            total += part
        return total

    def of_numbers(rows, i, j):  # type: ignore[no-untyped-def]
        total = 0.0
        for axis in range(rows.shape[1]):
            gap = np.float64(rows[i, axis]) - np.float64(rows[j, axis])
            total += gap * gap
        return total

    return of_bytes if rows.dtype == types.uint8 else of_numbers


@ThreadedKernel
def companion_distances(rows: np.ndarray, companions: np.ndarray, out: np.ndarray) -> None:
    """Write the L2 distance from each of ``rows``, (n, d), to its companion's row."""
    for block in prange((len(out) + BLOCK - 1) // BLOCK):
        mine = out[block * BLOCK : (block + 1) * BLOCK]
        for i in range(len(mine)):
            own = np.uint64(block * BLOCK + i)
            mine[i] = _squared_distance(rows, own, np.uint64(companions[own]))
        for i in range(len(mine)):
            mine[i] = np.sqrt(mine[i])


@kernel
def standardise(rows: np.ndarray, spent: np.ndarray, group: int, scaled: bool) -> np.ndarray:
    """Return ``rows``, (n, d), as float32, centred in each group and ``scaled`` by its spread.

    Walkers that are ``spent``, and values that are not finite, are put at the centre.
    """
    width = rows.shape[1]
    out = np.zeros(rows.shape, dtype=np.float32)
    for first in range(0, len(rows), group):
        counts, centre, factor = np.zeros(width), np.zeros(width), np.zeros(width)
        for i in range(first, first + group):
            for axis in range(0 if spent[i] else width):
                value = np.float64(rows[i, axis])
                counts[axis] += abs(value) < np.inf
                centre[axis] += value if abs(value) < np.inf else 0.0
        for axis in range(width):
            centre[axis] /= counts[axis]
        for i in range(first, first + group):
            for axis in range(0 if spent[i] else width):
                gap = np.float64(rows[i, axis]) - centre[axis]
                factor[axis] += gap * gap if abs(gap) < np.inf else 0.0
        for axis in range(width):
            spread = np.sqrt(factor[axis] / counts[axis])
            # Rounding in the mean must not pass for spread.
            varies = spread > 1e-12 * abs(centre[axis])
            factor[axis] = (1.0 / spread if scaled else 1.0) if varies else 0.0
        for i in range(first, first + group):
            for axis in range(0 if spent[i] else width):
                gap = np.float64(rows[i, axis]) - centre[axis]
                out[i, axis] = gap * factor[axis] if abs(gap) < np.inf else 0.0
    return out


@inner(fastmath=True)
def _nearest_in_hand(
    points: np.ndarray, hand: np.ndarray, companions: np.ndarray, out: np.ndarray
) -> None:
    size, width = len(hand), points.shape[1]
    by_axis = np.empty((width, size), dtype=np.float32)
    for rank in range(size):
        for axis in range(width):
            by_axis[axis, rank] = points[hand[rank], axis]
    squares = np.empty(size, dtype=np.float32)
    # Non-negative floats sort as their bits do. With the rank in the last ten bits, one integer
    # minimum finds both the distance and whose it is.
    bits = squares.view(np.int32)
    for rank in range(1, size):
        for better in range(rank):
            squares[better] = 0.0
        for axis in range(width):
            own = by_axis[axis, rank]
            for better in range(rank):
                gap = by_axis[axis, better] - own
                squares[better] += gap * gap
        least = np.int32(0x7FFFFFFF)
        for better in range(rank):
            least = min(least, np.int32((bits[better] & -_HAND) | better))
        nearest = least & (_HAND - 1)
        companions[hand[rank]] = hand[nearest]
        out[hand[rank]] = np.sqrt(squares[nearest])
    companions[hand[0]] = hand[0]
    out[hand[0]] = -1.0


@ThreadedKernel
def nearest_better_distances(
    points: np.ndarray,
    ranking: np.ndarray,
    spent: np.ndarray,
    companions: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each walker's distance to the nearest walker that ranks above it, and who that is.

    The best walker gets -1, and ``spent`` ones get NaN.

    Args:
        points: (n, d) float32, all finite.
        ranking: (groups, group), each group's indices from best to worst.
        spent, companions, out: (n,).
    """
    ranked = np.empty(ranking.shape[1], dtype=np.int64)
    for members in ranking:
        count = 0
        for member in members:
            out[member] = np.nan
            ranked[count] = member
            count += not spent[member]
        hands = (count + _HAND - 1) // _HAND
        for hand in prange(hands):
            _nearest_in_hand(points, ranked[hand:count:hands], companions, out)


@kernel
def log_ranks(merits: np.ndarray, ranking: np.ndarray, out: np.ndarray) -> None:
    """Write minus the logarithm of each walker's rank, from 1. Equals share their mean rank.

    A merit of -inf stays so. ``ranking`` is as for ``nearest_better_distances``.
    """
    for members in ranking:
        start = 0
        while start < len(members):
            merit, stop = merits[members[start]], start + 1
            while stop < len(members) and merits[members[stop]] == merit:
                stop += 1
            score = -np.log((start + stop + 1) / 2) if merit > -np.inf else merit
            for place in range(start, stop):
                out[members[place]] = score
            start = stop
