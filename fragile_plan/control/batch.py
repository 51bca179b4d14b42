"""Deciding for many roots of a ``Dynamics`` at once, each with a kept plan of its own."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control import pure
from fragile_plan.control.array_roots import ArrayRoot, ArrayRoots
from fragile_plan.control.array_searches import ArraySearches, traced_lookahead
from fragile_plan.control.decision import Decision
from fragile_plan.control.pure import PureMemory
from fragile_plan.core import Array
from fragile_plan.envs.array_kinds import kind_of, to_numpy
from fragile_plan.envs.bound_model import BoundModel
from fragile_plan.envs.costs import describe
from fragile_plan.envs.state_forms import Leaves, StateForm
from fragile_plan.errors import InvalidValueError
from fragile_plan.planners.array_lookahead import ArrayLookahead
from fragile_plan.planners.base import Planner
from fragile_plan.planners.conclusion import Conclusion, Report
from fragile_plan.planners.lookahead import Outset, Setup
from fragile_plan.planners.sizing import size_search
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.value import Critic


class Outcome(NamedTuple):
    """What is needed of a decision. In a batch, each array has a first axis of roots."""

    memory: PureMemory  # For the next one.
    report: Array  # A packed ``Report``.
    action: Array
    actions: Array  # (steps, ...)
    leaves: Leaves  # The roots, after any delay.

    @classmethod
    def of(cls, memory: PureMemory, conclusion: Conclusion, leaves: Leaves) -> "Outcome":
        return cls(memory, conclusion.report, conclusion.action, conclusion.actions, leaves)


class BatchDecisions:
    """Each decision is one search, in which the model steps all the roots' walkers together."""

    def __init__(self, roots: ArrayRoots, planner: Planner, settings: StepSettings) -> None:
        pure.check_options(settings, "plan_batch")
        self._roots = roots
        self._env = roots.env
        self._planner = planner
        self._settings = settings
        critic = None if settings.critic is None else Critic(settings.critic, env=roots.env)
        self._searches = ArraySearches(roots, planner, settings, critic)
        has_own_rule = settings.selection is not None or settings.distance_function is not None
        self._is_joint = planner.takes_batches and not has_own_rule
        self._memory: PureMemory | None = None
        self._first: PureMemory | None = None
        self._shape: tuple[StateForm, int] | None = None

    def reset(self) -> None:
        self._memory = None

    def decide(self, root: ArrayRoot, reset: Any, seed: int) -> tuple[Decision, int]:
        """Return the decisions, and the samples that they took. ``root`` holds all the roots."""
        form = root.form
        n_roots = root.leaves[0].shape[0]
        size = size_search(self._planner, self._env, self._settings)
        traced = self._searches.is_traced(form)
        setup = self._searches.setup(form, size, (n_roots,), traced)
        single = self._searches.setup(form, size, (), traced)
        self._searches.follow_closures(root)
        memory = self._memory_for(root, single, _checked_flags(reset, n_roots))
        if self._is_joint:
            outcome = self._decide(root, setup, memory, seed)
        else:
            outcome = self._one_by_one(root, single, memory, seed)
        self._memory, report, action, actions, leaves = outcome
        report = to_numpy(report).astype(np.float64)
        self._check_hopeful(root, Report.unpack(report).value)
        if form.kind.xp is np:
            limits = self._env.action_format
            actions = actions.astype(limits.dtype).clip(limits.low, limits.high)
            action = actions[:, 0]
        decision = pure.decision_of(report, action, actions, self._planner, setup)
        decision.predict = functools.partial(
            self._predict, root, setup, leaves, actions, seed, self._roots.model(root).params
        )
        return decision, n_roots * (size.samples + self._settings.delay)

    def _memory_for(self, root: ArrayRoot, single: Setup, reset: np.ndarray) -> PureMemory:
        """Return the kept memory, with a first decision's for the roots that are ``reset``."""
        n_roots = len(reset)
        if self._first is None or self._shape != (root.form, n_roots):
            if self._shape and self._memory is not None and not reset.all():
                change = _change(*self._shape, root.form, n_roots)
                raise InvalidValueError(
                    f"plan_batch keeps plans for {change}. To start on others, call reset()."
                )
            lookahead = self._searches.lookahead(root, single, Outset(), 0)
            first = pure.first_memory(
                self._planner, lookahead, self._roots.model(root), self._roots
            )
            self._first = _mapped(
                lambda one: kind_of(one).put([to_numpy(one)] * n_roots, one.dtype), first
            )
            self._shape = root.form, n_roots
            self._memory = None
        if self._memory is None:
            return self._first
        if not reset.any():
            return self._memory

        def restarted(first: Array, kept: Array) -> Array:
            kind = kind_of(kept)
            flags = kind.put(reset.reshape(-1, *[1] * (kept.ndim - 1)))
            return kind.xp.where(flags, first, kept)

        return _mapped(restarted, self._first, self._memory)

    def _decide(self, root: ArrayRoot, setup: Setup, memory: PureMemory, seed: int) -> Outcome:
        model = self._roots.model(root)
        if self._searches.is_traced(root.form):
            compiled = self._searches.compiled(
                setup, functools.partial(self._traced, root.form, setup)
            )
            return compiled(memory, root.leaves, model.params, seed)

        def make_lookahead(outset: Outset, leaves: Leaves, step: int) -> ArrayLookahead:
            if outset.last_action is not None:
                outset = outset._replace(last_action=to_numpy(outset.last_action))
            return self._searches.lookahead(ArrayRoot(root.form, leaves, step), setup, outset, seed)

        draws = model.kind.draws(seed + 2) if model.noisy else None
        decided = pure.decide_from(
            memory, self._planner, setup, model, root.leaves, draws, make_lookahead
        )
        return Outcome.of(*decided)

    def _traced(
        self,
        form: StateForm,
        setup: Setup,
        memory: PureMemory,
        leaves: Leaves,
        params: Any,
        seed: Any,
    ) -> Outcome:
        model = BoundModel(self._env.functions, form, params, None)
        draws = form.kind.draws(seed)
        make_lookahead = functools.partial(traced_lookahead, setup, model, draws)
        decided = pure.decide_from(
            memory, self._planner, setup, model, leaves, draws, make_lookahead
        )
        return Outcome.of(*decided)

    def _one_by_one(self, root: ArrayRoot, single: Setup, memory: PureMemory, seed: int) -> Outcome:
        outcomes = []
        for index in range(root.leaves[0].shape[0]):
            own_root = ArrayRoot(root.form, [leaf[index : index + 1] for leaf in root.leaves])
            own_memory = _mapped(lambda array, index=index: array[index], memory)
            outcomes.append(self._decide(own_root, single, own_memory, seed))
        memories, reports, first_actions, plans, leaves = zip(*outcomes, strict=True)
        return Outcome(
            memory=_mapped(_stack, *memories),
            report=_stack(*reports),
            action=_stack(*first_actions),
            actions=_stack(*plans),
            leaves=[root.form.kind.xp.concat(parts) for parts in zip(*leaves, strict=True)],
        )

    def _check_hopeful(self, root: ArrayRoot, values: np.ndarray) -> None:
        if np.isfinite(values).all():
            return
        root.form.check_finite(root.leaves)
        self._roots.check_has_move(root)
        error = self._env.costs.not_finite()
        raise InvalidValueError(f"At root {np.isfinite(values).argmin()}, {error}")

    def _predict(
        self, root: ArrayRoot, setup: Setup, leaves: Leaves, actions: Array, seed: int, params: Any
    ) -> Any:
        with self._roots.giving(root, params):
            model = self._roots.model(root)
            return pure.predicted(model, setup, leaves, actions, model.kind.draws(seed))


def _change(old: StateForm, n_old: int, new: StateForm, n_new: int) -> str:
    """Say how the roots that were given differ from those that have plans."""
    if n_old != n_new:
        return f"{n_old} roots, and got {n_new}"
    if change := new.change_from(old, types_count=True):
        return f"roots whose {change}"
    return "states in other containers, or in the arrays of another library or device"


def _checked_flags(reset: Any, n_roots: int) -> np.ndarray:
    if reset is None:
        return np.zeros(n_roots, bool)
    flags = to_numpy(reset)
    if flags.shape != (n_roots,) or flags.dtype != bool:
        raise InvalidValueError(
            f"reset is {describe(flags)}: pass one bool for each root, shape ({n_roots},)."
        )
    return flags


def _stack(*arrays: Array) -> Array:
    return kind_of(arrays[0]).xp.stack(arrays)


def _mapped(function: Callable[..., Array], *memories: PureMemory) -> PureMemory:
    """Apply ``function`` to the arrays of one name in each of ``memories``."""
    names = memories[0].planner
    planner = {name: function(*(memory.planner[name] for memory in memories)) for name in names}
    return PureMemory(planner, function(*(memory.sent for memory in memories)))
