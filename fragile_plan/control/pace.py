"""Choosing ``dt`` for continuous control, from how fast the observations change.

A simulator's step is set by its integrator, not by how often a decision is needed. Holding each
action over a slow system's many small steps lets the same budget look that much further ahead.
"""

import time

import numpy as np

from fragile_plan.control.budget import Budget
from fragile_plan.envs.base import Environment
from fragile_plan.kernels.random import make_key
from fragile_plan.models.base import Model
from fragile_plan.states import StatesEnv, StatesModel, StatesWalkers

_WALKERS, _STEPS = 8, 48
# A move lasts as long as a typical axis takes to cross its own spread. Above this many samples a
# step, the budget also pays for finer moves.
_AMPLE_BUDGET = 320
_LONGEST = 8


def choose_dt(env: Environment, model: Model, root: StatesEnv, seed: int, budget: Budget) -> int:
    """Watch a few walkers make the model's moves from ``root``, and return a ``dt`` that suits."""
    # Most of the budget, and of the time if there is a deadline, is for the search.
    reserve = 0.7 * budget.left
    n_walkers = int(min(budget.left / 4 / _STEPS, _WALKERS))
    if n_walkers < 1 or root.observs.dtype.kind != "f":
        return 1
    states = root.take(np.zeros(n_walkers))
    moves, walkers = StatesModel(n_walkers, model.get_params_dict()), StatesWalkers(n_walkers)
    seen, changes, samples = [], [], 0
    for step in range(_STEPS):
        dts = (~(states.oobs | states.terminals)).astype(np.int64)
        if not dts.any() or (step and budget.left < reserve):
            break
        started, before = time.perf_counter(), states.observs.copy()
        model.propose(make_key(seed, "pace", step), states, moves, walkers)
        env.advance(moves, states, dts)
        seen.append(states.observs[dts > 0])
        changes.append((states.observs - before)[dts > 0])
        samples += int(dts.sum())
        budget.charge(int(dts.sum()), started)
    spread = np.concatenate(seen).reshape(samples, -1).std(axis=0)
    speed = np.sqrt((np.concatenate(changes).reshape(samples, -1) ** 2).mean(axis=0))
    moving = np.isfinite(spread) & (spread > 0) & (speed > 0)
    if not moving.any():
        return 1
    crossing = np.exp(np.log(spread[moving] / speed[moving]).mean())
    # A walker must get several moves before it dies.
    lifetime = samples / n_walkers
    share = min((_AMPLE_BUDGET / budget.rate) ** 0.5, 1.0)
    return int(np.clip(min(round(share * crossing), lifetime // 3), 1, _LONGEST))
