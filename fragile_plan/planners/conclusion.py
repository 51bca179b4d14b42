"""One search by a planner of plans, and what is drawn from it for the decision."""

import math
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.core import Array, Namespace, proposals, root
from fragile_plan.envs.costs import describe, is_real_array
from fragile_plan.errors import InvalidValueError
from fragile_plan.planners.base import Candidates, Memory, Planner
from fragile_plan.planners.lookahead import Lookahead


class Kept(NamedTuple):
    """What lasts from one search to the next: the planner's memory, and the plan being played."""

    memory: Memory
    plan: Array


class Report(NamedTuple):
    """What a search says of its root. The last two are (actions,), and empty unless discrete."""

    value: Array  # The best return, higher being better.
    feasible: Array
    action_values: Array
    weights: Array

    @classmethod
    def unpack(cls, packed: Array) -> "Report":
        """Return the parts of a ``Conclusion.report``."""
        middle = 2 + (packed.shape[-1] - 2) // 2
        return cls(packed[..., 0], packed[..., 1] > 0, packed[..., 2:middle], packed[..., middle:])


class Conclusion(NamedTuple):
    """A search's outcome. All is arrays of fixed shapes, so that a compiled search can return it.

    Attributes:
        kept, later: What the next search starts from, at this root or one move later.
        action, actions: The chosen plan, (steps, ...), as the simulator takes it, and its first.
        first_moves, returns: (n, n_axes) and (n,), for each candidate.
        report: A ``Report`` in one array, which is all that is read from a device.
    """

    kept: Kept
    later: Kept
    action: Array
    actions: Array
    first_moves: Array
    returns: Array
    report: Array
    n_samples: Any


def search_once(planner: Planner, lookahead: Lookahead, kept: Kept) -> Conclusion:
    answer = planner.search(lookahead, dict(kept.memory))
    candidates, memory = _checked(planner, lookahead, answer)
    return conclude(planner, lookahead, candidates, memory)


def follow_plan(planner: Planner, lookahead: Lookahead, kept: Kept, last: Report) -> Conclusion:
    """Conclude without a search, from the kept plan alone, of which ``last`` was the report."""
    candidates = Candidates(kept.plan[None], lookahead.from_numpy(np.array([last.value])))
    lookahead.has_survivor = lookahead.from_numpy(np.array(last.feasible))
    return conclude(planner, lookahead, candidates, kept.memory)


def shifted(planner: Planner, lookahead: Lookahead, kept: Kept) -> Kept:
    """Return what is kept, one move later."""
    return Kept(planner.shift(lookahead, kept.memory), proposals.shift(lookahead.xp, kept.plan))


def conclude(
    planner: Planner, lookahead: Lookahead, candidates: Candidates, memory: Memory
) -> Conclusion:
    xp = lookahead.xp
    plans, returns, chosen = candidates
    returns = xp.where(xp.isnan(returns), -math.inf, returns)
    if chosen is None:
        chosen = root.best_plan(xp, plans, returns)
    kept = Kept(memory, chosen)
    actions = lookahead.actions_of(lookahead.within_rate(chosen[..., None, :, :])[..., 0, :, :])
    firsts = lookahead.at_root(lookahead.within_rate(plans[..., :1, :])[..., 0, :])
    report = _report(lookahead, firsts, returns)
    later = shifted(planner, lookahead, kept)
    action = actions[:, 0] if lookahead.batch else actions[0]
    return Conclusion(kept, later, action, actions, firsts, returns, report, lookahead.n_samples)


def _report(lookahead: Lookahead, firsts: Array, returns: Array) -> Array:
    xp = lookahead.xp
    coding = lookahead.setup.coding
    is_feasible = lookahead.has_survivor
    by_action = []
    if coding.n_choices:
        has_move = xp.isfinite(firsts).any(-1)
        returns = xp.where(has_move, returns, -math.inf)
        is_feasible = is_feasible & has_move.any(-1)
        every_choice = coding.first_choice, coding.first_choice + coding.n_choices
        choices = coding.decode(firsts)[..., None] == lookahead.constant(np.arange, *every_choice)
        values = root.best_by_action(xp, choices, returns)
        by_action.append(xp.where(xp.isfinite(values), values, math.nan))
        by_action.append(root.action_weights(xp, choices, returns))
    value = xp.max(returns, axis=-1, keepdims=True)
    return xp.concat([value, xp.astype(is_feasible[..., None], value.dtype), *by_action], axis=-1)


def _check_memory(source: str, memory: object, xp: Namespace) -> None:
    fix = "return a dict of lookahead.xp's arrays."
    if not isinstance(memory, dict):
        raise InvalidValueError(f"{source} returned the memory {memory!r:.80}: {fix}")
    for name, value in memory.items():
        if not is_real_array(value, xp):
            raise InvalidValueError(f"{source} returned the memory[{name!r}] {value!r:.80}: {fix}")


def _checked(planner: Planner, lookahead: Lookahead, answer: object) -> tuple[Candidates, Memory]:
    source = f"{type(planner).__name__}.search"
    if isinstance(answer, Candidates):
        raise InvalidValueError(f"{source} returned Candidates alone: return the memory with them.")
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[0], Candidates)):
        raise InvalidValueError(
            f"{source} returned {describe(answer)}: return Candidates(plans, returns), memory."
        )
    candidates, memory = answer
    xp = lookahead.xp
    _check_memory(source, memory, xp)
    plans, returns, chosen = candidates
    fits = is_real_array(plans, xp) and plans.ndim == 3 + len(lookahead.batch)
    fits = fits and plans.shape[-1] == lookahead.n_axes
    fits = fits and is_real_array(returns, xp) and returns.shape == plans.shape[:-2]
    if fits and chosen is not None:
        fits = getattr(chosen, "shape", None) == (*lookahead.batch, *plans.shape[-2:])
    if not fits:
        raise InvalidValueError(
            f"{source} returned as plans {describe(plans)}, and as returns {describe(returns)}: "
            f"use shapes (n, moves, {lookahead.n_axes}) and (n,), and for chosen that of one plan."
        )
    return candidates, memory
