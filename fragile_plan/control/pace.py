"""Choosing ``dt`` for continuous control, from how fast the observations change.

A simulator's step is set by its integrator, not by how often a decision is needed. Holding each
action over a slow system's many small steps lets the same budget look that much further ahead.
"""

import math
import time

import numpy as np

from fragile_plan.control.budget import Budget, shape_for
from fragile_plan.control.kept_swarm import BORROWED
from fragile_plan.envs.base import Environment
from fragile_plan.envs.check import ignores_dt
from fragile_plan.kernels.random import make_key
from fragile_plan.models.base import Model
from fragile_plan.states import StatesEnv, StatesModel, StatesWalkers

_WALKERS, _STEPS = 8, 48
# A move lasts as long as a typical axis takes to cross its own spread. Above this many samples a
# step, the budget also pays for finer moves.
_AMPLE_BUDGET = 320
_LONGEST = 8
# The share of the budget that the trial may take, and the share of the time that it must leave.
_TRIAL_SHARE, _RESERVE = 0.25, 0.7
# A system has no inertia if the action alone explains this share of how each axis changes.
_DIRECT = 0.8


def choose_dt(
    env: Environment, model: Model, root: StatesEnv, seed: int, budget: Budget, length: float
) -> int:
    """Watch a few walkers make the model's moves from ``root``, and return a ``dt`` that suits.

    ``length`` is the most steps that the episode can have.
    """
    reserve = _RESERVE * budget.left
    n_walkers = int(min(_TRIAL_SHARE * budget.left / _STEPS, _WALKERS))
    if n_walkers < 1 or root.observs.dtype.kind != "f":
        return 1
    states = root.take(np.zeros(n_walkers))
    moves, walkers = StatesModel(n_walkers, model.get_params_dict()), StatesWalkers(n_walkers)
    seen, changes, actions, rewards, samples = [], [], [], [], 0
    for step in range(_STEPS):
        dts = (~(states.oobs | states.terminals)).astype(np.int64)
        if not dts.any() or (step and budget.left < reserve):
            break
        started, before = time.perf_counter(), states.observs.copy()
        model.propose(make_key(seed, "pace", step), states, moves, walkers)
        env.advance(moves, states, dts)
        seen.append(states.observs[dts > 0])
        changes.append((states.observs - before)[dts > 0])
        actions.append(moves.actions[dts > 0])
        rewards.append(states.rewards[dts > 0])
        samples += int(dts.sum())
        budget.charge(int(dts.sum()), started)
    spread = np.concatenate(seen).reshape(samples, -1).std(axis=0)
    change = np.concatenate(changes).reshape(samples, -1)
    speed = np.sqrt((change**2).mean(axis=0))
    moving = np.isfinite(spread) & (spread > 0) & (speed > 0)
    if not moving.any():
        return 1
    # Where rewards lead the way and nothing has inertia, holding an action can only overshoot.
    pushes = np.concatenate(actions).reshape(samples, -1)
    if np.ptp(np.concatenate(rewards)) > 0 and _follows_directly(change[:, moving], pushes):
        return 1
    # A user's own step may have been written for single steps, and then its rewards would be false.
    if type(env.unwrapped).step.__module__.partition(".")[0] != "fragile_plan" and budget.left >= 4:
        started, ignored = time.perf_counter(), ignores_dt(env, root, actions[0][0])
        budget.charge(3 + ignored, started)
        if ignored:
            return 1
    crossing = np.exp(np.log(spread[moving] / speed[moving]).mean())
    share = min((_AMPLE_BUDGET / budget.rate) ** 0.5, 1.0)
    # A walker must get several moves before it dies, and need not see past the episode's end.
    lifetime = samples / n_walkers
    # A fall starts long before it kills, so there no budget buys finer moves.
    steps = np.ceil(crossing) if states.oobs.mean() > 0.5 else share * crossing
    length = lifetime if states.terminals.all() and length == math.inf else length
    to_the_end = np.ceil(length / shape_for(BORROWED * budget.rate, None, None)[1])
    return int(np.clip(min(round(steps), lifetime // 3, to_the_end), 1, _LONGEST))


def _follows_directly(change: np.ndarray, actions: np.ndarray) -> bool:
    """Whether each axis of ``change``, (n, axes), is nearly linear in ``actions``, (n, k)."""
    inputs = np.column_stack([actions, np.ones(len(actions))])
    misses = change - inputs @ np.linalg.lstsq(inputs, change)[0]
    return bool((misses.var(axis=0) <= (1 - _DIRECT) * change.var(axis=0) + 1e-12).all())
