"""Random actions for the built-in models. Each kernel overwrites the walkers' last actions."""

import numpy as np

from fragile_plan.kernels.jit import Flags, Floats, Ints, in_place
from fragile_plan.kernels.random import below, normal, random_bits, subkey, uniform

# The longest mean time, in simulator steps, for which an action stays correlated.
_LONGEST_HOLD = 32.0
# The range of the noise in half-widths of the box, and a walker's chance of a new style each move.
_SMALLEST, _LARGEST, _RESTYLE = 0.03, 8.0, 0.1


@in_place
def draw_discrete(key: int, start: int, count: int, actions: Ints) -> None:
    """Draw each of ``actions``, (n,), uniformly from ``count`` values that begin at ``start``."""
    for i in range(len(actions)):
        high_bits = random_bits(key, i) >> np.uint64(32)
        actions[i] = start + np.int64((high_bits * np.uint64(count)) >> np.uint64(32))


@in_place
def draw_legal(key: int, start: int, masks: Flags, actions: Ints) -> None:
    """Redraw each action that its mask, (n, n_actions), forbids, uniformly from those allowed."""
    key = subkey(key, -1)
    for i in range(len(actions)):
        if masks[i, actions[i] - start]:
            continue
        allowed = 0
        for action in range(masks.shape[1]):
            allowed += masks[i, action] != 0
        skip = below(key, i, allowed)
        for action in range(masks.shape[1]):
            if masks[i, action]:
                if skip == 0:
                    actions[i] = start + action
                skip -= 1


@in_place
def hold_or_draw(
    key: int, starts: Ints, counts: Ints, dts: Ints, hold_chances: Floats, actions: Ints
) -> None:
    """Keep each walker's action, (n, k), with its own chance per step, or draw both anew.

    The mean length of a hold is log-uniform, so cloning can favour whichever length suits.
    """
    coin_key, length_key = subkey(key, -2), subkey(key, -3)
    width = actions.shape[1]
    for i in range(len(actions)):
        chance = hold_chances[i] if dts[i] == 1 else hold_chances[i] ** dts[i]
        if uniform(coin_key, i) >= chance:
            hold_chances[i] = 1.0 - _LONGEST_HOLD ** -uniform(length_key, i)
            for axis in range(width):
                actions[i, axis] = starts[axis] + below(key, i * width + axis, counts[axis])


@in_place
def drift(key: int, box: tuple, dts: Ints, styles: Floats, noise: Floats, actions: Floats) -> None:
    """Move ``noise``, (n, k), one step of an autoregressive process, and make actions of it.

    Only the actions are clipped, so that large noise holds them at a bound for many steps.
    A walker's style, (n, 2), is the size of its noise and how long that stays correlated. Styles
    are cloned, and now and then drawn anew, so that the swarm finds those that suit.
    """
    style_key, (low, high, centre, radius), width = subkey(key, -2), box, actions.shape[1]
    for i in range(len(actions)):
        fresh = styles[i, 0] == 0.0
        if fresh or uniform(style_key, 3 * i) < _RESTYLE:
            gentleness = uniform(style_key, 3 * i + 1) ** 2
            styles[i, 0] = _LARGEST * (_SMALLEST / _LARGEST) ** gentleness
            styles[i, 1] = 1.0 - _LONGEST_HOLD ** -uniform(style_key, 3 * i + 2)
        memory = 0.0 if fresh else styles[i, 1] ** dts[i]
        size = np.sqrt(1.0 - memory * memory)
        for axis in range(width):
            noise[i, axis] = memory * noise[i, axis] + size * normal(key, i * width + axis)
            action = centre[axis] + radius[axis] * styles[i, 0] * noise[i, axis]
            actions[i, axis] = min(max(action, low[axis]), high[axis])
