"""Distances between the walkers' observations."""

import numpy as np
from numba import prange, types
from numba.extending import overload

from fragile_plan.kernels.jit import BLOCK, Flags, Floats, Ints, ThreadedKernel, in_place, inner

# This many squared byte differences fit in 32 bits, of which a vector holds the most.
_BYTES_PER_SUM = 32768
# Finding the nearest better walker costs the square of this, so larger swarms are dealt into hands.
_HAND = 1024


def _squared_distance(rows: np.ndarray, i: np.uint64, j: np.uint64) -> float:
    """Compiled code calls the overload below in its place."""
    return np.square(rows[i].astype(np.float64) - rows[j]).sum()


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
def companion_distances(rows: np.ndarray, companions: Ints, out: Floats) -> None:
    """Write the L2 distance from each of ``rows``, (n, d), to its companion's row."""
    for block in prange((len(out) + BLOCK - 1) // BLOCK):
        mine = out[block * BLOCK : (block + 1) * BLOCK]
        for i in range(len(mine)):
            own = np.uint64(block * BLOCK + i)
            mine[i] = _squared_distance(rows, own, np.uint64(companions[own]))
        for i in range(len(mine)):
            mine[i] = np.sqrt(mine[i])


@in_place
def standardise(
    rows: np.ndarray, spent: Flags, group: int, scaled: bool, sums: Floats, out: Floats
) -> None:
    """Write ``rows``, (n, d), centred in each group and ``scaled`` by its spread, over zeros.

    Walkers that are ``spent``, and values that are not finite, are left at the centre. ``sums``,
    (3, d), is scratch space.
    """
    width, counts, centre, factor = rows.shape[1], sums[0], sums[1], sums[2]
    for first in range(0, len(rows), group):
        for axis in range(width):
            counts[axis] = centre[axis] = factor[axis] = 0.0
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


@inner(fastmath=True)
def _nearest_in_hand(
    points: Floats, hand: Ints, table: Floats, companions: Ints, out: Floats
) -> None:
    """``table`` gets a column for each point, over a row of squares. ``hand`` is overwritten."""
    width, squares, count = points.shape[1], table[-1], 0
    for place in range(len(hand)):
        walker, is_new = hand[place], count == 0
        for axis in range(width):
            table[axis, count] = points[walker, axis]
            is_new |= table[axis, count] != table[axis, count - 1]
        if not is_new:  # Clones stand on one point and rank together, and need one column.
            first = hand[count - 1]
            out[walker], companions[walker] = 0.0, first if out[first] else companions[first]
            continue
        for better in range(count):
            squares[better] = 0.0
        for axis in range(width):
            own = table[axis, count]
            for better in range(count):
                gap = table[axis, better] - own
                squares[better] += gap * gap
        # Non-negative floats sort as their bits do. With the column in the last ten bits, one
        # integer minimum finds both the distance and whose it is.
        least = np.int32(0x7FFFFC00)
        for better in range(count):
            bits = np.float32(squares[better]).view(np.int32)
            least = min(least, np.int32((bits & -_HAND) | better))
        hand[count], nearest = walker, least & (_HAND - 1)
        companions[walker], out[walker] = hand[nearest], np.sqrt(squares[nearest]) if count else -1
        count += 1


@ThreadedKernel
def _nearest_better(
    points: Floats,
    ranking: Ints,
    spent: Flags,
    ranked: Ints,
    tables: Floats,
    companions: Ints,
    out: Floats,
) -> None:
    for group in range(len(ranking)):
        count = 0
        for place in range(ranking.shape[1]):
            ranked[count] = member = ranking[group, place]
            out[member] = np.nan
            count += not spent[member]
        hands = (count + _HAND - 1) // _HAND
        for hand in prange(hands):
            _nearest_in_hand(points, ranked[hand:count:hands], tables[hand], companions, out)


def nearest_better_distances(
    points: Floats, ranking: Ints, spent: Flags, companions: Ints, out: Floats
) -> None:
    """Write each walker's distance to the nearest walker that ranks above it, and who that is.

    The best walker gets -1, and ``spent`` ones get NaN.

    Args:
        points: (n, d) float32, all finite.
        ranking: (groups, group), each group's indices from best to worst.
        spent, companions, out: (n,).
    """
    size, width = ranking.shape[1], points.shape[1]
    # Rows exactly 4 kB apart would clash in the cache.
    tables = np.zeros((-(-size // _HAND), width + 1, min(size, _HAND) + 16), np.float32)
    ranked = np.empty(size, np.int64)
    _nearest_better.for_size(size)(points, ranking, spent, ranked, tables, companions, out)


@in_place
def niche_terms(
    merits: Floats, outwardness: Floats, ranking: Ints, ranks: Floats, distances: Floats
) -> None:
    """Write minus the logarithm of each rank, and finish the ``nearest_better_distances``.

    Ranks count from 1, equals share their mean rank, and a merit of -inf stays so. Where merits
    are all equal, distances are weighted by ``outwardness``.
    """
    for group in range(len(ranking)):
        members, start, flat, widest = ranking[group], 0, True, 0.0
        while start < len(members):
            merit, stop = merits[members[start]], start + 1
            while stop < len(members) and merits[members[stop]] == merit:
                stop += 1
            flat &= start == 0 or merit == -np.inf
            score = -np.log((start + stop + 1) / 2) if merit > -np.inf else merit
            for place in range(start, stop):
                ranks[members[place]] = score
            start = stop
        rows = range(group * len(members), (group + 1) * len(members))
        for i in rows:
            if distances[i] >= 0:
                distances[i] *= outwardness[i] if flat else 1.0
                widest = distances[i] if distances[i] > widest else widest
        for i in rows:  # Those with nobody above them are as far out as anyone.
            distances[i] = widest if distances[i] < 0 else distances[i]
