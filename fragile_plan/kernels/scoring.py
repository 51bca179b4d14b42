"""The mathematics of a walker's score: relativize, and the virtual reward built on it.

The C library's ``exp`` and ``log`` stop a loop from vectorising, so both are short polynomials
here. Their relative error is below 1e-10, which the tests check.
"""

import math

import numpy as np

from fragile_plan.kernels.jit import Floats, inner, kernel

_LN2 = math.log(2.0)
_EXP_TERMS = tuple(1.0 / math.factorial(power) for power in range(9, -1, -1))
_ATANH_TERMS = tuple(2.0 / power for power in range(13, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# These flags let sums vectorise and fuse. They leave NaN and infinities their meaning.
_REORDER = {"reassoc", "contract"}


@kernel(fastmath={"contract"})
def exp_of_negative(x: float) -> float:
    """Return e^x for x <= 0, and e^-700 for anything smaller."""
    x = max(x, -700.0)
    twos = np.floor(x * (1.0 / _LN2) + 0.5)
    rest = x - twos * _LN2
    series = 0.0
    for term in _EXP_TERMS:
        series = series * rest + term
    return series * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)


@kernel(fastmath={"contract"})
def log_from_one(x: float) -> float:
    """Return ln x for finite x >= 1."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (twos << 52)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for term in _ATANH_TERMS:
        series = series * (ratio * ratio) + term
    return np.int32(twos) * _LN2 + ratio * series


@inner()
def _scaled_offset(value: float, origin: float, unit: float) -> float:
    # A function of its own, so that the caller's freedom to reorder does not reach this difference.
    return (value * 0.5 - origin * 0.5) * unit


@inner(fastmath=_REORDER)
def _moments(values: Floats, origin: float, unit: float) -> tuple[float, float]:
    count = total = squares = 0.0
    for i in range(len(values)):
        finite = abs(values[i]) < np.inf
        offset = _scaled_offset(values[i], origin, unit) if finite else 0.0
        count += 1.0 if finite else 0.0
        total += offset
        squares += offset * offset
    mean = total / max(count, 1.0)
    return mean, squares / max(count, 1.0) - mean * mean


@inner()
def standard_scale(values: Floats) -> tuple[float, float, float, float]:
    """Return (origin, unit, mean, 1 / deviation) of the finite ``values``, for ``squash``.

    Measuring from one of the values keeps differences that a large common part would round away.
    """
    origin = 0.0
    for value in values:
        if abs(value) < np.inf:
            origin = value
            break
    # The other units are for squares that overflow or vanish.
    for unit in (1.0, 2.0**-600, 2.0**600):
        mean, variance = _moments(values, origin, unit)
        if 1e-290 < variance < np.inf:
            return origin, unit, mean, 1.0 / np.sqrt(variance)
    return origin, 1.0, 0.0, 0.0


@inner()
def squash(values: Floats, scale: tuple[float, float, float, float], out: Floats) -> None:
    """Write relativize(``values``) to ``out``, given the ``standard_scale``.

    With z the standard score, that is 1 + ln(1 + z) above the mean and e^z below it, so it ignores
    shift and scale. Equal values all give 1. Those that are not finite give 0.
    """
    origin, unit, mean, inverse_deviation = scale
    for i in range(len(values)):
        z = (_scaled_offset(values[i], origin, unit) - mean) * inverse_deviation
        high = 1.0 + log_from_one(1.0 + abs(z))
        low = exp_of_negative(-abs(z))
        squashed = high if z > 0.0 else low
        out[i] = squashed if abs(values[i]) < np.inf else 0.0


@inner()
def raise_to(values: Floats, power: float) -> None:
    """Raise ``values`` to ``power`` in place."""
    if power != 1.0:
        for i in range(len(values)):
            values[i] = values[i] ** power
