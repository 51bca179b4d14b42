"""A decision on a ``Dynamics`` as a function of its memory, for batches of roots and for JAX."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control.array_roots import ArrayRoots, walk
from fragile_plan.control.array_searches import ArraySearches, traced_lookahead
from fragile_plan.control.decision import Decision, Move, register_with_jax
from fragile_plan.core import Array, weights
from fragile_plan.envs.bound_model import OFFERED, BoundModel
from fragile_plan.envs.costs import BatchFunction, describe, optional
from fragile_plan.envs.draws import Draws, JaxDraws
from fragile_plan.envs.given import Given, giving
from fragile_plan.envs.state_forms import Leaves, StateForm
from fragile_plan.errors import InvalidValueError
from fragile_plan.planners.array_lookahead import ArrayLookahead
from fragile_plan.planners.base import Memory, Planner
from fragile_plan.planners.conclusion import Conclusion, Kept, Report, search_once
from fragile_plan.planners.lookahead import Outset, Setup
from fragile_plan.planners.sizing import first_actions_of, resting_action, size_search
from fragile_plan.runs.settings import StepSettings, warn_unused

MakeLookahead = Callable[[Outset, Leaves, int], ArrayLookahead]
"""From an outset, the roots and their ``t`` to a look-ahead."""


class PureMemory(NamedTuple):
    """All that lasts from one decision to the next. In a batch, each array has an axis of roots.

    Attributes:
        planner: The planner's own memory.
        sent: (max(delay, 1), ...) the latest commands, the oldest first.
    """

    planner: Memory
    sent: Array


def first_memory(
    planner: Planner, lookahead: ArrayLookahead, model: BoundModel, roots: ArrayRoots
) -> PureMemory:
    """Return the memory of one root's first decision."""
    actions = roots.env.action_format
    first_actions = first_actions_of(planner, actions)
    plan = lookahead.resting_plan() if first_actions is None else lookahead.plan_of(first_actions)
    sent = np.stack([resting_action(planner, actions)] * max(lookahead.settings.delay, 1))
    dtype = model.form.action_dtype if sent.dtype.kind == "f" else None
    return PureMemory(planner.first_memory(lookahead, plan), model.kind.put(sent, dtype))


def decide_from(
    memory: PureMemory,
    planner: Planner,
    setup: Setup,
    model: BoundModel,
    leaves: Leaves,
    draws: Draws | None,
    make_lookahead: MakeLookahead,
) -> tuple[PureMemory, Conclusion, Leaves]:
    """Search once. Return the next memory, the conclusion, and the roots after any delay."""
    xp = model.kind.xp
    settings = setup.settings
    axis = len(setup.batch)  # That of the steps, in actions.
    if settings.delay:
        pending = _by_step(memory.sent, axis)
        trail = walk(model, 0, leaves, pending, 0, draws, setup.kind.has_scan)
        leaves = [leaf[-1] for leaf in trail]
    last_action = None if settings.max_rate is None else xp.moveaxis(memory.sent, axis, 0)[-1]
    outset = Outset(None, last_action, tuple(range(len(model.functions.steps))))
    lookahead = make_lookahead(outset, leaves, settings.delay)
    conclusion = search_once(planner, lookahead, Kept(memory.planner, None))
    played = xp.moveaxis(conclusion.actions, axis, 0)[: setup.size.dt]
    earlier = xp.moveaxis(memory.sent, axis, 0)
    sent = xp.concat([earlier, xp.astype(played, earlier.dtype)])[-earlier.shape[0] :]
    return PureMemory(conclusion.later.memory, xp.moveaxis(sent, 0, axis)), conclusion, leaves


def _by_step(actions: Array, axis: int) -> Array:
    """Return (steps, roots, ...) for actions whose steps lie along ``axis``."""
    return actions.swapaxes(0, 1) if axis else actions[:, None]


def predicted(model: BoundModel, setup: Setup, leaves: Leaves, actions: Array, draws: Draws) -> Any:
    """Return the states after each of ``actions``, with the same first axes."""
    axis = len(setup.batch)
    by_step = _by_step(actions, axis)
    trail = walk(model, 0, leaves, by_step, setup.settings.delay, draws, setup.kind.has_scan)
    return model.states_for_user([leaf.swapaxes(0, 1) if axis else leaf[:, 0] for leaf in trail])


def decision_of(
    report: Array, action: Array, actions: Array, planner: Planner, setup: Setup
) -> Decision:
    """Return a decision whose figures are arrays like the packed ``report``."""
    value, feasible, action_values, shares = Report.unpack(report)
    is_discrete = bool(setup.coding.n_choices)
    return Decision.of(
        Move(action, setup.size.dt, shares if is_discrete else None, setup.sign * value),
        actions=actions,
        planner=planner.name,
        feasible=feasible,
        action_values=setup.sign * action_values if is_discrete else None,
    )


def check_options(settings: StepSettings, method: str) -> None:
    """Refuse the options that need a Python loop around each decision, or warn of them."""
    if settings.root_model is not None:
        raise InvalidValueError(f"{method} cannot take a root_model: leave it out, or use plan.")
    ignored = ("max_steps", "max_samples", "max_seconds", "keep_swarm", "borrow", "reweight")
    warn_unused([name for name in ignored if settings.differs(name)], f"in {method}")


class PureDecisions:
    """The two functions that ``StepSwarm.pure`` returns."""

    def __init__(
        self,
        roots: ArrayRoots,
        planner: Planner,
        settings: StepSettings,
        policy: BatchFunction | None,
        value: BatchFunction | None,
    ) -> None:
        check_options(settings, "pure()")
        for name in ("critic", "distance_function", "selection"):
            if settings.differs(name):
                raise InvalidValueError(
                    f"pure() cannot take {name}, which works on NumPy arrays. Leave it out; a "
                    "critic's part is played by pure(value=...)."
                )
        if policy is not None and (settings.max_rate is not None or planner.ordered):
            raise InvalidValueError("A policy cannot be combined with max_rate or ordered=True.")
        further = {"policy": policy, "value": value}
        checked = {
            name: optional(name, f, "states", offered=OFFERED) for name, f in further.items()
        }
        self._roots = roots
        self._env = roots.env
        self._planner = planner
        self._settings = settings
        self._functions = self._env.functions_with(**checked)
        self._searches = ArraySearches(roots, planner, settings, None)

    def _prepare(self, state: Any, params: Any) -> tuple[BoundModel, Setup, Leaves]:
        form, leaves = self._env.take_apart("The state", state)
        if not form.kind.has_scan:
            raise InvalidValueError(
                f"pure() is for JAX, and the state holds {describe(leaves[0][0])}: pass JAX "
                "arrays, or use plan or plan_batch."
            )
        register_with_jax()
        form = form.on_any_device()
        return BoundModel(self._functions, form, params, None), self._setup(form), leaves

    def _setup(self, form: StateForm) -> Setup:
        with giving(self._env, Given(None, form)):
            size = size_search(self._planner, self._env, self._settings)
        return self._searches.setup(form, size, (), traced=True)

    def init(self, state: Any) -> PureMemory:
        """Return the memory for an episode that begins at ``state``."""
        model, setup, leaves = self._prepare(state, None)
        lookahead = traced_lookahead(setup, model, model.kind.draws(0), Outset(), leaves, 0)
        return first_memory(self._planner, lookahead, model, self._roots)

    def decide(
        self, memory: PureMemory, key: Any, state: Any, params: Any = None
    ) -> tuple[PureMemory, Decision]:
        """Return the next memory and the ``Decision``, all in JAX's arrays.

        Nothing can be raised for a value, so a root with no legal move, or with no finite return,
        gets ``feasible`` false and a ``value`` of -inf.
        """
        if not isinstance(memory, PureMemory):
            raise InvalidValueError(f"memory={memory!r:.60}: pass what init or decide returned.")
        if params is not None and not self._functions.take_params:
            raise InvalidValueError("No function takes params: give one an argument of that name.")
        model, setup, leaves = self._prepare(state, params)
        draws = JaxDraws(_typed(key), setup.kind.real)
        make_lookahead = functools.partial(traced_lookahead, setup, model, draws)
        memory, conclusion, leaves = decide_from(
            memory, self._planner, setup, model, leaves, draws, make_lookahead
        )
        actions = conclusion.actions
        report = conclusion.report
        if model.has("policy") and setup.coding.n_choices:
            report = _with_prior(report, model, setup, leaves)
        decision = decision_of(report, conclusion.action, actions, self._planner, setup)
        decision.states = predicted(model, setup, leaves, actions, draws)  # Dropped, if unread.
        return memory, decision


def _with_prior(report: Array, model: BoundModel, setup: Setup, leaves: Leaves) -> Array:
    """Return the packed ``report`` with its weights multiplied by the policy's probabilities.

    Where the search sees no difference, they are then the policy's own. A uniform target there
    would make a learner forget whatever made all its plans equally good.
    """
    xp = model.kind.xp
    n_choices = setup.coding.n_choices
    t = model.kind.put(np.full(1, setup.settings.delay))
    (logits,) = model.rows("policy", leaves, t, (n_choices,))
    improved = weights.softmax(xp, logits + xp.log(Report.unpack(report).weights))
    return xp.concat([report[:-n_choices], xp.astype(improved, report.dtype)])


def _typed(key: Any) -> Any:
    """Return a JAX key of either kind as a typed one."""
    jax = sys.modules["jax"]
    if not isinstance(key, jax.Array):
        raise InvalidValueError(f"key={key!r}: pass a JAX key, such as jax.random.key(0).")
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    return key if is_typed else jax.random.wrap_key_data(key)
