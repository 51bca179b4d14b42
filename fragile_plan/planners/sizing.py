"""Sharing a decision's budget among plans, moves and futures."""

import math

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.array_kinds import to_numpy
from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.planners.base import BasePlanner, Planner
from fragile_plan.planners.lookahead import SearchSize
from fragile_plan.runs.settings import StepSettings

# By default, a noisy plan is played in at most so many futures.
_MOST_FUTURES = 6
# Of a large ensemble, only so many members are simulated as leave a search this many walkers.
_ENOUGH_WALKERS = 24
# Where every member must be, samples are saved up until a search can have this many.
_FEW_WALKERS = 8


def size_search(
    planner: Planner,
    env: Environment,
    settings: StepSettings,
    horizon: int | None = None,
    n_members: int | None = None,
) -> SearchSize:
    """Return the size of one search.

    Args:
        horizon: That of the plans which are kept.
        n_members: The models of an ensemble that are simulated. By default, all.
    """
    budget = samples_per_step(env, settings)
    n_members = n_members or env.n_members
    if env.n_members > 1 and not settings.average_chance:
        raise InvalidValueError("average_chance=False cannot judge an ensemble: pass one step.")
    futures = _futures(planner, env, settings, n_members)
    moves = max(budget - settings.delay, 1) // futures
    n_walkers = settings.n_walkers
    horizon = horizon or settings.step_epochs
    if horizon is None and n_walkers and settings.samples_per_step:
        horizon = moves // n_walkers
    elif horizon is None:  # Futures cost walkers, and never horizon.
        horizon = planner.default_horizon(budget)
    horizon = max(horizon, 1)
    fewest = planner.fewest_walkers
    affordable: float
    if n_walkers is None:
        affordable = budget * max(settings.borrow, 1) // futures  # By saving up, if need be.
        n_walkers = max(moves // horizon, fewest)
        if futures > 1:
            n_walkers = max(n_walkers, min(_FEW_WALKERS, int(affordable // horizon)))
    elif n_walkers < fewest:
        raise InvalidValueError(f"n_walkers={n_walkers}: {planner.name} needs at least {fewest}.")
    else:
        affordable = budget // futures if settings.samples_per_step else math.inf
    if n_walkers * horizon > affordable:
        raise InvalidValueError(
            f"samples_per_step={budget} is too few for {n_walkers} walkers to look {horizon} moves "
            f"ahead in {futures} futures. Raise it, or lower n_walkers or step_epochs."
        )
    dt = settings.dt.max_dt if settings.dt else env.default_dt
    return SearchSize(n_walkers, horizon, dt, futures, n_members)


def samples_per_step(env: Environment, settings: StepSettings) -> int:
    """Return the user's budget for each step played, or else the simulator's usual one."""
    return settings.samples_per_step or env.default_samples_per_step


def members_to_simulate(
    env: Environment, settings: StepSettings, horizon: int, n_plausible: int
) -> int:
    """Return how many members one search plays in. A few stand for a mean, but not for a tail."""
    if settings.differs("risk") or settings.n_walkers:
        return n_plausible
    return min(n_plausible, max(samples_per_step(env, settings) // (horizon * _ENOUGH_WALKERS), 2))


def _futures(planner: Planner, env: Environment, settings: StepSettings, n_members: int) -> int:
    """Return a number of futures that an ensemble's members share evenly."""
    if not (env.is_noisy and settings.average_chance):
        return n_members
    wanted = planner.futures or min(samples_per_step(env, settings) ** 0.25 / 2, _MOST_FUTURES)
    return n_members * max(round(wanted / n_members), 1)


def first_actions_of(planner: BasePlanner, form: ActionFormat) -> np.ndarray | None:
    """Return a planner's ``first_plan``, (moves, ...), checked against the action space."""
    given = getattr(planner, "first_plan", None)
    if given is None:
        return None
    actions = given if isinstance(given, list | tuple) else to_numpy(given)
    if not np.ndim(actions) or not len(actions):
        raise InvalidValueError(f"first_plan={given!r}: pass a sequence of at least one action.")
    return ActionFormat(form.space, "first_plan").cast(actions)


def resting_action(planner: BasePlanner, form: ActionFormat) -> np.ndarray:
    """Return what is taken to be in force before any decision: the first planned, or nearest 0."""
    first = first_actions_of(planner, form)
    if first is not None:
        return np.asarray(first[0])
    return np.asarray(np.clip(np.zeros_like(form.low), form.low, form.high))
