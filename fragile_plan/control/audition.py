"""Choosing a planner and a horizon for a deadline, which leaves no time for contests later.

    a rehearsal: an entrant plays on from the root in imagination, under the real deadline
    rehearse the plan swarm at every other horizon, and the boldest MPPI at those between
    rehearse each other planner at the best of those
    move the winner's horizon for as long as that pays
    a final: the best few rehearse for three times as long

What suits depends on the task, and on how many samples the time buys. Only a trial tells both.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control.claims import Claim, Standing
from fragile_plan.control.controller import Controller, Moment
from fragile_plan.control.deadlines import FEWEST_WALKERS
from fragile_plan.control.roots import Roots
from fragile_plan.planners.base import Planner
from fragile_plan.planners.budget import Budget, deadline_in
from fragile_plan.planners.futures import imagine
from fragile_plan.planners.lookahead import SearchSize
from fragile_plan.planners.mppi import MPPI
from fragile_plan.planners.plans import PlanSwarm
from fragile_plan.runs.settings import StepSettings

# Besides the plan swarm, whose noise adapts, smooth changes of three sizes. MPPI calls the
# simulator once in a search, which counts when a decision has a few milliseconds.
PLANNERS: tuple[Planner, ...] = (
    PlanSwarm(),
    MPPI(noise=0.3, knots=4),
    MPPI(noise=0.1, knots=4),
    MPPI(noise=0.03, knots=4),
)
# The places there of the two that try out the horizons.
_PLAN_SWARM = 0
_BOLDEST_MPPI = 1
# In moves.
HORIZONS = (6, 9, 12, 18, 24, 36, 48)
# The moves of a rehearsal. A short one is mostly the setting out, which luck can win.
_HEAT_MOVES = 40
_FINAL_MOVES = 120
_FINALISTS = 3
# It is judged over so many times its moves, at its closing rate, so that its end counts too.
_JUDGED_OVER = 3
# An entrant is out once more than this share of its decisions have been late.
_MOST_LATE = 0.1
# Each of these options is meant for the planner, or the horizon, that there is.
_RULE_OUT = (
    "planner",
    "n_walkers",
    "step_epochs",
    "max_samples",
    "root_model",
    *sorted(PlanSwarm.options - Planner.options),
)


class Entrant(NamedTuple):
    planner: int  # Its place in ``PLANNERS``.
    horizon: int


def is_open(settings: StepSettings) -> bool:
    """Whether the user has left the choice to us."""
    return not any(map(settings.differs, _RULE_OUT))


def horizons_within(size: SearchSize) -> list[int]:
    """Return the horizons that leave enough walkers to a search with the samples of ``size``."""
    longest = size.n_walkers * size.horizon // FEWEST_WALKERS
    return [horizon for horizon in HORIZONS if horizon <= longest]


def best_entrant(
    rehearse: Callable[[Entrant, int], Standing | None], horizons: Sequence[int]
) -> Entrant | None:
    """Return the winner, or None if none met the deadline.

    Args:
        rehearse: Gives an entrant's standing after so many moves, or None if it was too slow.
    """
    heats = _hold_heats(lambda entrant: rehearse(entrant, _HEAT_MOVES), horizons)
    finalists = sorted(heats, key=heats.__getitem__, reverse=True)[:_FINALISTS]
    final = {entrant: rehearse(entrant, _FINAL_MOVES) for entrant in finalists}
    standings = {entrant: each for entrant, each in final.items() if each is not None} or heats
    return max(standings, key=standings.__getitem__, default=None)


def _hold_heats(
    rehearse: Callable[[Entrant], Standing | None], horizons: Sequence[int]
) -> dict[Entrant, Standing]:
    """Return the standings of those that were tried and were in time."""
    tried: set[Entrant] = set()
    standings: dict[Entrant, Standing] = {}

    def best_after(entrants: list[Entrant]) -> Entrant | None:
        for entrant in entrants:
            if entrant not in tried and (standing := rehearse(entrant)) is not None:
                standings[entrant] = standing
            tried.add(entrant)
        return max(standings, key=standings.__getitem__, default=None)

    # Of equals the earlier wins, so where rehearsals tell nothing, the longest horizon is kept.
    swarms = [Entrant(_PLAN_SWARM, horizon) for horizon in horizons[::-2]]
    bold_ones = [Entrant(_BOLDEST_MPPI, horizon) for horizon in horizons[-2::-2]]
    best = best_after(swarms + bold_ones)
    if best is None:
        return standings
    best = best_after([Entrant(planner, best.horizon) for planner in range(len(PLANNERS))])
    former = None
    while best is not None and best != former:
        former = best
        rung = horizons.index(former.horizon)
        neighbours = horizons[max(rung - 1, 0) : rung + 2]
        best = best_after([Entrant(former.planner, horizon) for horizon in neighbours])
    return standings


def rehearse(
    controller: Controller,
    roots: Roots,
    root: Any,
    moment: Moment,
    seconds: float,
    seed: int,
    n_moves: int,
) -> Standing | None:
    """Return how well ``controller`` plays on from ``root``, or None if it is too slow.

    It must have a budget of its own. The ``seed`` fixes the future in which it plays, and of an
    ensemble the first member stands for reality.
    """
    budget = controller.budget
    start = imagine(roots.env, roots.walker(root), np.array([seed]))
    claim = Claim(roots.env, start, Budget(), moment.steps_left)
    decision = controller.warm_up(root, moment, seconds)
    n_late = 0
    for _ in range(n_moves):
        played = roots.in_numpy(decision).actions[: decision.dt]
        claim.play(played)
        if claim.has_ended:
            break
        budget.count_move(decision.dt)
        budget.begin_decision()
        began = time.perf_counter()
        moment = Moment(
            moment.epoch + 1,
            decision.dt,
            moment.steps_left and moment.steps_left - decision.dt,
            deadline_in(seconds),
            None if moment.last_action is None else played[-1],
        )
        before = root
        root = roots.of_walker(claim.end.copy())
        if roots.env.n_members > 1 and controller.settings.reweight:
            controller.learn(before, played, root)
        decision = controller.decide(root, moment)
        if time.perf_counter() - began > seconds:
            n_late += 1
        if n_late > _MOST_LATE * n_moves:
            return None
    n_steps = _JUDGED_OVER * n_moves * len(played)
    return claim.standing(n_steps, controller.settings.sign)
