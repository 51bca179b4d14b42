"""A tree of sums, minima and maxima, in which a change or a draw costs O(log n).

Each node has eight children, which share one cache line. At a million leaves a path is 7 lines
long where a binary tree's is 20, and the time goes to fetching lines, not to adding.
"""

import numpy as np

from fragile_plan.kernels.jit import kernel

_WIDTH = 8


class PriorityTree:
    """Positive masses at ``n_leaves`` places. A mass of 0 marks an empty place."""

    def __init__(self, n_leaves: int) -> None:
        sizes = [_WIDTH * -(-n_leaves // _WIDTH)]
        while sizes[-1] > _WIDTH:
            sizes.append(_WIDTH * -(-sizes[-1] // _WIDTH**2))
        # Where each level starts, from the leaves to the root.
        self._starts = np.cumsum([0, *sizes])
        self._sums = _aligned_zeros(self._starts[-1] + 1)
        # A leaf is its own minimum and maximum, so these two begin at the level above.
        n_inner = len(self._sums) - sizes[0]
        self._minima, self._maxima = _aligned_zeros(n_inner), _aligned_zeros(n_inner)
        self._minima[:] = np.inf
        self.masses = self._sums[:n_leaves]

    @property
    def smallest(self) -> float:
        """The least mass that is not 0."""
        return self._minima[-1]

    @property
    def largest(self) -> float:
        """The greatest mass; 0 if there is none."""
        return self._maxima[-1]

    def set(self, leaves: np.ndarray, masses: np.ndarray) -> None:
        """Change the masses at ``leaves``. Among duplicates, the last wins."""
        _set(self._starts, self._sums, self._minima, self._maxima, leaves, masses)

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the leaf at each share, in [0, 1), of the total mass."""
        return _find(self._starts, self._sums, quantiles)


def _aligned_zeros(size: int) -> np.ndarray:
    padded = np.zeros(size + _WIDTH)
    skip = -(padded.ctypes.data // padded.itemsize) % _WIDTH
    return padded[skip : skip + size]


@kernel
def _set(
    starts: np.ndarray,
    sums: np.ndarray,
    minima: np.ndarray,
    maxima: np.ndarray,
    leaves: np.ndarray,
    masses: np.ndarray,
) -> None:
    for i in range(len(leaves)):
        sums[leaves[i]] = masses[i]
    # Level by level, so that the processor fetches many paths at once. A node is summed afresh
    # from its children, so rounding errors never pile up.
    nodes = leaves.copy()
    for level in range(len(starts) - 1):
        for i in range(len(nodes)):
            nodes[i] //= _WIDTH
            first = starts[level] + nodes[i] * _WIDTH
            total, least, most = 0.0, np.inf, 0.0
            for child in range(first, first + _WIDTH):
                total += sums[child]
                if level:
                    least = min(least, minima[child - starts[1]])
                    most = max(most, maxima[child - starts[1]])
                elif sums[child] > 0:
                    least, most = min(least, sums[child]), max(most, sums[child])
            parent = starts[level + 1] + nodes[i]
            sums[parent], minima[parent - starts[1]], maxima[parent - starts[1]] = (
                total,
                least,
                most,
            )


@kernel
def _find(starts: np.ndarray, sums: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    nodes = np.zeros(len(quantiles), np.int64)
    remaining = quantiles * sums[-1]
    for level in range(len(starts) - 2, -1, -1):
        for i in range(len(nodes)):
            first = starts[level] + nodes[i] * _WIDTH
            # The last child with mass that begins at or before the point, so that rounding can
            # never lead to an empty leaf.
            chosen, chosen_start, start = 0, 0.0, 0.0
            for child in range(_WIDTH):
                mass = sums[first + child]
                reached = (mass > 0) & (start <= remaining[i])
                chosen = child if reached else chosen
                chosen_start = start if reached else chosen_start
                start += mass
            remaining[i] -= chosen_start
            nodes[i] = nodes[i] * _WIDTH + chosen
    return nodes
