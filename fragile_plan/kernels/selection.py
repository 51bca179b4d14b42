"""Walkers' scores, who is compared with whom, and who clones.

A batch is one or more independent swarms of ``group`` consecutive walkers each. Work is cut into
blocks of a fixed size, so results do not depend on the number of threads.

The C library's ``exp`` and ``log`` stop a loop from vectorising, so both are short polynomials
here. Their relative error is below 1e-10, which the tests check.
"""

import math

import numpy as np
from numba import prange

from fragile_plan.kernels.jit import BLOCK, Flags, Floats, Ints, ThreadedKernel, inner, kernel
from fragile_plan.kernels.random import below, random_bits, subkey, uniform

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
    if power != 1.0:
        for i in range(len(values)):
            values[i] = values[i] ** power


@inner()
def _list_sources(spent: Flags, sources: Ints) -> int:
    count = 0
    for i in range(len(spent)):
        sources[count] = i
        count += not spent[i]
    return count


@inner()
def _draw_block(
    key: int, first: int, start: int, spent: Flags, sources: Ints, partners: Ints, rivals: Ints
) -> None:
    """Draw for the walkers from ``start`` of the group that begins at ``first``."""
    last = np.uint64(len(sources) - 1)
    for i in range(len(spent)):
        own = start + i
        # A walker that is itself a source draws among one fewer, and the last takes its place.
        choices = last + np.uint64(spent[i])
        bits = random_bits(key, first + own)
        one = sources[((bits >> np.uint64(32)) * choices) >> np.uint64(32)]
        other = sources[((bits & np.uint64(0xFFFFFFFF)) * choices) >> np.uint64(32)]
        partners[i] = first + (sources[last] if one == own else one)
        rivals[i] = first + (sources[last] if other == own else other)


@ThreadedKernel
def draw_companions(
    key: int, group: int, spent: Flags, partners: Ints, rivals: Ints, sources: Ints
) -> None:
    """Draw each walker's partner for distance, and its rival, from its group's unspent others.

    A walker with nobody to draw gets itself. All arrays are (n,) and ``sources`` is scratch space.
    """
    for first in range(0, len(spent), group):
        count = _list_sources(spent[first : first + group], sources)
        if count == 0:
            for i in range(first, first + group):
                partners[i] = rivals[i] = i
            continue
        for block in prange((group + BLOCK - 1) // BLOCK):
            start = block * BLOCK
            low, high = first + start, first + min(start + BLOCK, group)
            drawn = partners[low:high], rivals[low:high]
            _draw_block(key, first, start, spent[low:high], sources[:count], drawn[0], drawn[1])


@inner()
def _hold_tournaments(
    key: int, low: int, first: int, size: int, count: int, virtual: Floats, spent: Flags, best: Ints
) -> None:
    """Replace each companion by the ``best`` of ``count``: it, and further draws from the group."""
    for i in range(len(best)):
        for draw in range(1, count):
            rival = first + below(key, (low + i) * count + draw, size)
            if virtual[rival] > virtual[best[i]] and not spent[rival] and rival != low + i:
                best[i] = rival


@inner()
def _decide_block(
    key: int,
    low: int,
    virtual: Floats,
    spent: Flags,
    companions: Ints,
    chances: Floats,
    will_clone: Flags,
    ancestors: Ints,
) -> None:
    own = virtual[low : low + len(spent)]
    for i in range(len(spent)):
        chances[i] = virtual[np.uint64(companions[i])]
    for i in range(len(spent)):
        gain = (chances[i] - own[i]) / own[i]
        chance = min(gain, 1.0) if gain > 0.0 else 0.0
        chances[i] = 1.0 if spent[i] & (companions[i] != low + i) else chance
    for i in range(len(spent)):
        clones = uniform(key, low + i) < chances[i]
        will_clone[i] = clones
        ancestors[i] = companions[i] if clones else low + i


@ThreadedKernel
def choose_clones(
    key: int,
    group: int,
    returns: Floats,
    reward_scale: float,
    distances: Floats,
    distance_scale: float,
    n_rivals: int,
    spent: Flags,
    companions: Ints,
    virtual: Floats,
    chances: Floats,
    will_clone: Flags,
    ancestors: Ints,
) -> None:
    """Score the walkers and decide which clone. All arrays are (n,); the last four are written.

    v = relativize(returns)^reward_scale x relativize(distances)^distance_scale. Walker
    i takes its companion j as ancestor with chance clip((v_j - v_i) / v_i, 0, 1), or surely if it
    is ``spent``. The companion is first swapped for the best of ``n_rivals`` draws, itself one.
    """
    coin_key, rival_key = subkey(key, -1), subkey(key, -2)
    blocks = (group + BLOCK - 1) // BLOCK
    for first in range(0, len(spent), group):
        of_returns = standard_scale(returns[first : first + group])
        of_distances = standard_scale(distances[first : first + group])
        for block in prange(blocks):
            low, high = first + block * BLOCK, first + min((block + 1) * BLOCK, group)
            by_return, by_distance = virtual[low:high], chances[low:high]
            squash(returns[low:high], of_returns, by_return)
            raise_to(by_return, reward_scale)
            squash(distances[low:high], of_distances, by_distance)
            raise_to(by_distance, distance_scale)
            for i in range(len(by_return)):
                by_return[i] *= by_distance[i]
        for block in prange(blocks):
            low, high = first + block * BLOCK, first + min((block + 1) * BLOCK, group)
            if n_rivals > 1:
                _hold_tournaments(
                    rival_key, low, first, group, n_rivals, virtual, spent, companions[low:high]
                )
            _decide_block(
                coin_key,
                low,
                virtual,
                spent[low:high],
                companions[low:high],
                chances[low:high],
                will_clone[low:high],
                ancestors[low:high],
            )
