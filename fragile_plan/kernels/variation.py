"""Random changes to plans. A plan is (moves, axes) actions, which are floats even if discrete."""

import numpy as np

from fragile_plan.kernels.jit import Floats, Ints, in_place, inner
from fragile_plan.kernels.random import below, normal, subkey, uniform

# The range of the noise, in half-widths of the box: from polishing to saturating.
_SMALLEST, _LARGEST = 0.01, 3.0
# The chance of each kind of change, and of one more change after it.
_RETIME, _REDRAW, _SMOOTH, _AGAIN = 0.2, 0.15, 0.1, 0.4


@inner()
def _log_uniform(share: float, low: float, high: float) -> float:
    return low * (high / low) ** share


@inner()
def _add_noise(key: int, window: Floats, size: float, span: int, radius: Floats) -> None:
    """Add noise that is linear between knots ``span`` moves apart."""
    n_axes = window.shape[1]
    offset = below(subkey(key, -1), 0, span)
    for axis in range(n_axes):
        before, after = normal(key, axis), normal(key, n_axes + axis)
        for move in range(len(window)):
            knot, phase = divmod(move + offset, span)
            if phase == 0 and knot > 0:
                before, after = after, normal(key, (knot + 1) * n_axes + axis)
            window[move, axis] += size * radius[axis] * (before + (after - before) * phase / span)


@inner()
def _hold_choices(key: int, window: Floats, span: int, low: Floats, high: Floats) -> None:
    """Overwrite with random actions, each held for ``span`` moves on average."""
    n_axes = window.shape[1]
    for move in range(len(window)):
        fresh = move == 0 or below(key, 2 * move * n_axes, span) == 0
        for axis in range(n_axes):
            count = int(high[axis] - low[axis]) + 1
            drawn = low[axis] + below(key, 2 * (move * n_axes + axis) + 1, count)
            window[move, axis] = drawn if fresh else window[move - 1, axis]


@inner()
def _retime(tail: Floats, shift: int) -> None:
    """Make all of ``tail`` happen ``shift`` moves later, or sooner if that is negative."""
    last = len(tail) - 1
    for step in range(len(tail)):
        move = last - step if shift > 0 else step
        for axis in range(tail.shape[1]):
            tail[move, axis] = tail[min(max(move - shift, 0), last), axis]


@inner()
def _smooth(window: Floats, weight: float) -> None:
    """Low-pass filter forwards and then backwards, so that nothing is delayed."""
    for axis in range(window.shape[1]):
        for move in range(1, len(window)):
            window[move, axis] += weight * (window[move - 1, axis] - window[move, axis])
        for move in range(len(window) - 2, -1, -1):
            window[move, axis] += weight * (window[move + 1, axis] - window[move, axis])


@in_place
def vary(
    key: int, plans: Floats, rows: Ints, start: int, soon: int, discrete: bool, box: Floats
) -> None:
    """Change the plans at ``rows`` of (n, moves, axes), from move ``start`` on.

    Args:
        soon: Each plan's first change begins within so many moves.
        box: (4, axes) the least and greatest action, and the centre and half-width of the noise.
    """
    low, high, centre, radius = box[0], box[1], box[2], box[3]
    for row in rows:
        plan, change = plans[row, start:], 0
        length = len(plan)
        while change == 0 or uniform(subkey(key, row), change) < _AGAIN:
            dice, noise = (
                subkey(subkey(key, row), -1 - 2 * change),
                subkey(subkey(key, row), -2 - 2 * change),
            )
            first = below(dice, 0, min(soon, length) if change == 0 else length)
            first = 0 if change == 0 and uniform(dice, 5) < 0.5 else first
            tail = plan[first:]
            window = tail[: int(_log_uniform(uniform(dice, 1), 1.0, 2.0 * len(tail) + 1))]
            kind, span = uniform(dice, 2), int(_log_uniform(uniform(dice, 3), 1.0, 32.0))
            size = _log_uniform(uniform(dice, 4), _SMALLEST, _LARGEST)
            if kind < _RETIME:
                shift = int(_log_uniform(uniform(dice, 3), 1.0, 2.0 + len(tail) / 8))
                _retime(tail, shift if uniform(dice, 4) < 0.4 else -shift)
            elif discrete:
                redraws = kind < _RETIME + _REDRAW
                _hold_choices(
                    noise, tail if redraws else window, span if redraws else 4 * span, low, high
                )
            elif kind < _RETIME + _REDRAW:
                for move in range(len(tail)):
                    for axis in range(len(low)):
                        tail[move, axis] = centre[axis]
                _add_noise(noise, tail, np.sqrt(size * _LARGEST), span, radius)
            elif kind < _RETIME + _REDRAW + _SMOOTH:
                _smooth(tail, 0.7 * uniform(dice, 4))
            else:
                _add_noise(noise, window, size, span, radius)
            change += 1
        for move in range(length):
            for axis in range(len(low)):
                plan[move, axis] = min(max(plan[move, axis], low[axis]), high[axis])
