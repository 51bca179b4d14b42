"""Least-squares temporal differences (Bradtke and Barto, 1996) on quadratic features.

These are plain loops rather than BLAS, whose rounding depends on its number of threads.
"""

import numpy as np

from fragile_plan.kernels.jit import Floats, in_place, inner, kernel

_REORDER = {"reassoc", "contract"}


@inner(fastmath=_REORDER)
def _dot(one: Floats, other: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += one[i] * other[i]
    return total


@in_place
def quadratic_features(rows: Floats, origin: Floats, crossed: int, out: Floats) -> None:
    """Write (features, n): 1, each axis less its ``origin``, and products of the first few."""
    feature = 1 + len(origin)
    for i in range(len(rows)):
        out[0, i] = 1.0
        for axis in range(len(origin)):
            out[1 + axis, i] = rows[i, axis] - origin[axis]
    for one in range(1, 1 + crossed):
        for other in range(one, 1 + crossed):
            for i in range(len(rows)):
                out[feature, i] = out[one, i] * out[other, i]
            feature += 1


@in_place
def add_products(left: Floats, right: Floats, keep: float, sums: Floats) -> None:
    """Set ``sums`` to ``keep * sums + left @ right.T``, for shapes (a, b), (a, n) and (b, n)."""
    for i in range(len(left)):
        for j in range(len(right)):
            sums[i, j] = keep * sums[i, j] + _dot(left[i], right[j], left.shape[1])


@kernel
def fit_value(sums: Floats, ridge: float, discount: float, sweeps: int, penalty: float) -> Floats:
    """Return weights, (2, f), for the next reward and for that of ``sweeps`` moves, discounted.

    A fixed number of sweeps stays bounded where the fixed point itself can be wild.

    Args:
        sums: (f, 2 f + 2), the features before a move times themselves, times the features after
            it, times its reward, and times whether it killed.
        penalty: What each death takes from the second value.
    """
    size = len(sums)
    # The Cholesky factor, and the same turned, so that both substitutions read along rows.
    lower, upper = np.zeros((size, size)), np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            rest = sums[i, j] - _dot(lower[i], lower[j], j)
            if i == j:
                lower[i, i] = np.sqrt(max(rest, 0.0) + ridge * sums[i, i] + 1e-12)
            else:
                lower[i, j] = rest / lower[j, j]
            upper[size - 1 - j, size - 1 - i] = lower[i, j]
    both, half, turned = np.zeros((2, size)), np.zeros(size), np.zeros(size)
    weights = both[1]
    for sweep in range(sweeps):
        for i in range(size):
            target = sums[i, 2 * size] + discount * _dot(sums[i, size:], weights, size)
            target -= penalty * sums[i, -1] if sweep else 0.0
            half[i] = (target - _dot(lower[i], half, i)) / lower[i, i]
        for i in range(size):
            turned[i] = (half[size - 1 - i] - _dot(upper[i], turned, i)) / upper[i, i]
            weights[size - 1 - i] = turned[i]
            if sweep == 0:
                both[0, size - 1 - i] = turned[i]
    return both
