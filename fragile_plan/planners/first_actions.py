"""Giving each discrete first action walkers of its own, and under chance a mean return.

The means come from sequential halving (Karnin et al., 2013): each round tries the actions that are
left equally often, and keeps the better half. Below, A is the number of actions.
"""

import math

import numpy as np

from fragile_plan.core import Array
from fragile_plan.core.batches import gather
from fragile_plan.planners.lookahead import Lookahead

# A preference that no policy's logit outweighs.
_INSISTENT = 1e3
_MOST_ROUNDS = 3


def deal(lookahead: Lookahead, plans: Array, is_varied: Array) -> Array:
    """Return ``plans``, (..., n, T, A), with each legal action in turn first in the varied ones."""
    actions = _legal_in_turn(lookahead, lookahead.uniform((1, lookahead.n_axes)), plans.shape[-3])
    dealt = _beginning_with(lookahead, plans, actions)
    return lookahead.xp.where(is_varied[:, None, None], dealt, plans)


def with_each_action(lookahead: Lookahead, plan: Array) -> Array:
    """Return ``plan``, (..., T, A), as it is and then with each other legal action first."""
    xp = lookahead.xp
    actions = _legal_in_turn(lookahead, plan[..., :1, :], lookahead.n_axes)
    return _beginning_with(lookahead, xp.stack([plan] * lookahead.n_axes, axis=-3), actions)


def _legal_in_turn(lookahead: Lookahead, move: Array, count: int) -> Array:
    """Return (..., count) actions that go round the legal ones, in the order of ``move``."""
    xp = lookahead.xp
    preferences = lookahead.at_root(move)[..., 0, :]
    legal_first = xp.argsort(-preferences, axis=-1, stable=True)
    n_legal = xp.isfinite(preferences).sum(-1)[..., None]
    turns = lookahead.constant(np.arange, count) % xp.where(n_legal > 0, n_legal, 1)
    return gather(xp, legal_first, turns)


def _beginning_with(lookahead: Lookahead, plans: Array, actions: Array) -> Array:
    xp = lookahead.xp
    is_action = actions[..., None] == lookahead.constant(np.arange, lookahead.n_axes)
    first = xp.where(is_action, _INSISTENT, plans[..., 0, :])
    first = xp.where(~is_action & (first > 1), 1.0, first)
    return xp.concat([first[..., None, :], plans[..., 1:, :]], axis=-2)


def halve(lookahead: Lookahead, plans: Array, n_trials: int) -> tuple[Array, Array]:
    """Return ``plans``, or the first ``n_trials`` of them, and their means in fresh futures.

    Args:
        n_trials: The whole plans that may be played, at least two.
    """
    xp = lookahead.xp
    n_left = min(plans.shape[-3], n_trials)
    finalists = plans[..., :n_left, :, :]
    n_rounds = max(min(math.ceil(math.log2(n_left)), _MOST_ROUNDS, n_trials // n_left), 1)
    means = None
    n_played = 0
    for round_ in range(n_rounds):
        repeats = n_trials // (n_rounds - round_) // n_left
        n_trials -= repeats * n_left
        rollouts = lookahead.start(n_left, repeats)
        fresh = lookahead.finish(lookahead.play(rollouts, finalists[..., :n_left, :, :]))
        if means is None:
            means = fresh
        else:
            pooled = (n_played * means[..., :n_left] + repeats * fresh) / (n_played + repeats)
            # One that outlives the others now must win, whatever it did before.
            pooled = xp.where(xp.isfinite(means[..., :n_left]), pooled, fresh)
            means = xp.concat([pooled, means[..., n_left:]], axis=-1)
        n_played += repeats
        best_first = xp.argsort(-means, axis=-1, stable=True)
        means = gather(xp, means, best_first)
        finalists = gather(xp, finalists, best_first)
        n_left = max(math.ceil(n_left / 2), min(n_left, 2))
    return finalists, means
