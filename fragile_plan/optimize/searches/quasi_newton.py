"""Projected L-BFGS for many descents at once, each taking one evaluation a call.

The direction is the two-loop recursion of Nocedal and Wright (Numerical Optimization, 2006).
"""

import math

import numpy as np

from fragile_plan.kernels.jit import kernel

# Rows of a descent's vectors.
POINT, GRADIENT, TRIAL = range(3)
# Columns of its numbers. GAIN is a running mean of what a step gains, and REACH limits the step.
VALUE, GAIN, REACH, SCALING, PAIRS, FAILURES, STEPS = range(7)
N_NUMBERS = 7


@kernel(fastmath={"reassoc"})
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _aim(
    vectors: np.ndarray, numbers: np.ndarray, pairs: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """Write the next trial point: a quasi-Newton step along the axes that no bound holds."""
    point, gradient, step = vectors[POINT], vectors[GRADIENT], vectors[TRIAL]
    d, memory, count = len(point), len(pairs), int(numbers[PAIRS])
    free, alphas = np.empty(d), np.empty(memory)
    for i in range(d):
        held = point[i] <= low[i] if gradient[i] > 0 else point[i] >= high[i]
        free[i] = 0.0 if held else 1.0
        step[i] = -gradient[i] * free[i]
    oldest = max(0, count - memory)
    for age in range(count - 1, oldest - 1, -1):
        slot = age % memory
        alphas[slot] = _dot(pairs[slot, 0], step)
        for i in range(d):
            step[i] -= alphas[slot] * pairs[slot, 1, i] * free[i]
    for i in range(d):
        step[i] *= numbers[SCALING]
    for age in range(oldest, count):
        slot = age % memory
        change = alphas[slot] - _dot(pairs[slot, 1], step)
        for i in range(d):
            step[i] += change * pairs[slot, 0, i] * free[i]
    length = math.sqrt(_dot(step, step))
    shrink = numbers[REACH] / length if length > numbers[REACH] else 1.0
    for i in range(d):
        moved = point[i] + shrink * step[i]
        step[i] = min(max(moved, low[i]), high[i]) if math.isfinite(moved) else point[i]


@kernel
def descend(
    values: np.ndarray,
    gradients: np.ndarray,
    all_vectors: np.ndarray,
    all_numbers: np.ndarray,
    all_pairs: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    patience: float,
) -> None:
    """Take each descent's value, (k,), and gradient, (k, d), at its trial, and write the next.

    ``all_vectors`` is (k, 3, d), ``all_numbers`` (k, N_NUMBERS) and ``all_pairs`` (k, memory, 2,
    d): steps and changes of gradient, scaled so that their product is 1. A descent that can go
    no further has infinite FAILURES. The scaling of unexplored directions falls in one step to
    no less than ``patience`` times what it was, which speeds up narrow valleys.
    """
    d = len(low)
    step, change = np.empty(d), np.empty(d)
    for k in range(len(values)):
        vectors, numbers, pairs = all_vectors[k], all_numbers[k], all_pairs[k]
        value, gradient = values[k], gradients[k]
        for i in range(d):
            step[i] = vectors[TRIAL, i] - vectors[POINT, i]
            change[i] = gradient[i] - vectors[GRADIENT, i]
        slope, length = _dot(vectors[GRADIENT], step), math.sqrt(_dot(step, step))
        gain, first = numbers[VALUE] - value, numbers[STEPS] == 0
        steepness = math.sqrt(_dot(gradient, gradient))
        if not (math.isfinite(value + steepness) and (first or gain > max(0.0, -1e-4 * slope))):
            # Back off to the minimum of the parabola through what is known.
            back = slope / (2 * (gain + slope))
            back = min(max(back, 0.1), 0.5) if math.isfinite(back) else 0.25
            numbers[FAILURES] += math.inf if first else 1
            numbers[REACH] = back * length
            for i in range(d):
                vectors[TRIAL, i] = vectors[POINT, i] + back * step[i]
            continue
        curvature = _dot(step, change)
        if first:
            if numbers[PAIRS] == 0:
                numbers[SCALING] = numbers[REACH] / steepness
        else:
            numbers[GAIN] = gain if numbers[STEPS] == 1 else 0.7 * numbers[GAIN] + 0.3 * gain
            numbers[REACH] = max(numbers[REACH], 4 * length)
            if curvature > -1e-8 * slope and curvature > 0:
                slot, norm = int(numbers[PAIRS]) % len(pairs), 1 / math.sqrt(curvature)
                for i in range(d):
                    pairs[slot, 0, i], pairs[slot, 1, i] = norm * step[i], norm * change[i]
                numbers[PAIRS] += 1
                lasting = patience * numbers[SCALING] if numbers[PAIRS] > 1 else 0.0
                numbers[SCALING] = max(curvature / _dot(change, change), lasting)
            else:
                numbers[SCALING] *= 4
        numbers[VALUE], numbers[FAILURES] = value, 0
        numbers[STEPS] += 1
        for i in range(d):
            vectors[POINT, i], vectors[GRADIENT, i] = vectors[TRIAL, i], gradient[i]
        for _ in range(2):
            _aim(vectors, numbers, pairs, low, high)
            for i in range(d):
                step[i] = vectors[TRIAL, i] - vectors[POINT, i]
            if _dot(gradient, step) < 0:
                break
            # A bound has turned the step uphill, so forget the curvature.
            numbers[PAIRS] = 0
        else:
            numbers[FAILURES] = math.inf
