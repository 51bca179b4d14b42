"""A planner's searches on a ``Dynamics``, in the model's own arrays, compiled if that is asked."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.control.array_roots import ArrayRoot, ArrayRoots
from fragile_plan.envs.array_kinds import ArrayKind
from fragile_plan.envs.bound_model import BoundModel
from fragile_plan.envs.closures import FrozenValues
from fragile_plan.envs.draws import Draws
from fragile_plan.envs.model_probe import short_walk
from fragile_plan.envs.state_forms import Leaves, StateForm
from fragile_plan.errors import InvalidValueError
from fragile_plan.limits import check_memory
from fragile_plan.planners.array_lookahead import ArrayLookahead
from fragile_plan.planners.base import Planner
from fragile_plan.planners.coding import ActionCoding
from fragile_plan.planners.conclusion import Conclusion, Kept, search_once
from fragile_plan.planners.lookahead import SEGMENTS, Outset, SearchSize, Setup
from fragile_plan.planners.model_rollouts import TorchStretches
from fragile_plan.population.memory import check_bytes
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.value import Critic
from fragile_plan.support.warning import warn_user

# Arrays like the plans that a search holds at once, and like the states of all their steps.
_PLAN_COPIES = 8
_TRAIL_COPIES = 4
# The most steps in one Torch graph. A longer one takes longer to compile, and gains little.
_LONGEST_CHUNK = 14
# Setups that are remembered. Under a deadline, sizes come and go.
_MOST_SETUPS = 16


class ArraySearches:
    """Builds look-aheads, and holds what is worked out or compiled once for each shape."""

    def __init__(
        self, roots: ArrayRoots, planner: Planner, settings: StepSettings, critic: Critic | None
    ) -> None:
        self._roots = roots
        self._env = roots.env
        self._planner = planner
        self._settings = settings
        self._critic = critic
        self._setups: dict[tuple[Any, ...], Setup] = {}
        self._graphs: dict[Setup, TorchStretches] = {}
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._frozen = FrozenValues(self._env.functions.by_name.values())

    def is_traced(self, form: StateForm) -> bool:
        """Whether JAX compiles the whole search."""
        return self._settings.compile and form.kind.has_scan

    def setup(
        self, form: StateForm, size: SearchSize, batch: tuple[int, ...], traced: bool
    ) -> Setup:
        key = form, size, batch, traced
        if key in self._setups:
            return self._setups[key]
        if self._settings.compile and form.kind.xp is np:
            raise InvalidValueError(
                "compile=True needs Torch or JAX arrays, and the state is NumPy's. Leave it out, "
                "or use a CompiledEnvironment."
            )
        kind = form.kind if traced else planning_kind(form.kind)
        coding = self._coding(form, kind)
        self._check_fits(form, size, batch, coding.n_axes, traced)
        if len(self._setups) >= _MOST_SETUPS and not self._settings.compile:
            self._setups.clear()
        self._setups[key] = Setup(
            size,
            kind,
            coding,
            self._settings,
            self._critic,
            self._planner.death_penalty,
            batch,
            self._planner.outlasts_failures,
        )
        return self._setups[key]

    def _coding(self, form: StateForm, kind: ArrayKind) -> ActionCoding:
        xp = form.kind.xp
        # NumPy's actions are cast to the space's own type in the end. Others' are not.
        precision = None if xp is np else float(xp.finfo(form.action_dtype).eps)
        return ActionCoding(self._env.action_format, self._planner.ordered, kind, precision)

    def _check_fits(
        self, form: StateForm, size: SearchSize, batch: tuple[int, ...], n_axes: int, traced: bool
    ) -> None:
        n_steps_held = 1 if traced else size.horizon * size.dt
        state_numbers = _TRAIL_COPIES * n_steps_held * size.futures * form.size
        walker_bytes = 8 * (_PLAN_COPIES * size.horizon * n_axes + state_numbers)
        check_bytes(self._env.name, size.n_walkers, walker_bytes)
        for n_roots in batch:
            fix = " roots, or a smaller samples_per_step"
            check_memory("The number of roots", n_roots, size.n_walkers * walker_bytes, "", fix)

    def lookahead(self, root: ArrayRoot, setup: Setup, outset: Outset, seed: int) -> ArrayLookahead:
        """Return a look-ahead for calls that are not traced. The ``outset`` is in NumPy."""
        model = self._roots.model(root)
        draws = setup.kind.draws(seed)
        model_draws = model.kind.draws(seed + 1) if model.noisy else None
        graphs = self._torch_graphs(model, setup)
        outset = _put(outset, setup.kind)
        return ArrayLookahead(
            setup, outset, model, draws, model_draws, root.leaves, root.step, graphs
        )

    def _torch_graphs(self, model: BoundModel, setup: Setup) -> TorchStretches | None:
        if not self._settings.compile or model.kind.has_scan:
            return None
        if setup not in self._graphs:
            size = setup.size
            steps = (self._settings.clone_interval or math.ceil(size.horizon / SEGMENTS)) * size.dt
            chunk_steps = steps // math.ceil(steps / _LONGEST_CHUNK)
            self._graphs[setup] = TorchStretches(model, setup.coding, chunk_steps)
        return self._graphs[setup]

    def search(
        self, root: ArrayRoot, size: SearchSize, outset: Outset, kept: Kept, seed: int
    ) -> Conclusion:
        """Search from one root."""
        traced = self.is_traced(root.form)
        setup = self.setup(root.form, size, (), traced)
        if not traced:
            return search_once(self._planner, self.lookahead(root, setup, outset, seed), kept)
        compiled = self.compiled(setup, functools.partial(self._traced_search, root.form, setup))
        # JAX's whole numbers are narrow, and steps beyond the horizon make no difference.
        steps_left = outset.steps_left and min(outset.steps_left, size.horizon * size.dt)
        params = self._roots.model(root).params
        conclusion = compiled(
            seed, root.leaves, root.step, params, kept, steps_left, outset.last_action, outset.odds
        )
        return conclusion._replace(n_samples=setup.traced_samples)

    def _traced_search(
        self,
        form: StateForm,
        setup: Setup,
        seed: Any,
        leaves: Leaves,
        step: Any,
        params: Any,
        kept: Kept,
        steps_left: Any,
        last_action: Any,
        odds: Any,
    ) -> Conclusion:
        model = BoundModel(self._env.functions, form, params, None)
        outset = Outset(steps_left, last_action, tuple(range(self._env.n_members)), odds)
        lookahead = traced_lookahead(setup, model, form.kind.draws(seed), outset, leaves, step)
        conclusion = search_once(self._planner, lookahead, kept)
        setup.traced_samples = conclusion.n_samples
        return conclusion._replace(n_samples=None)

    def compiled(self, key: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return ``function`` through ``jax.jit``, as it was when this ``key`` was first given."""
        if key not in self._compiled:
            self._compiled[key] = sys.modules["jax"].jit(function)
        return self._compiled[key]

    def follow_closures(self, root: ArrayRoot) -> None:
        """Compile again if a value that JAX has compiled into a search has changed."""
        if not self.is_traced(root.form) or self._env.is_jitted:
            return

        def trial(leaves: Leaves, params: Any) -> Any:
            model = BoundModel(self._env.functions, root.form, params, None)
            return short_walk(model, leaves, self._env.action_format, 1)

        params = self._roots.model(root).params
        if self._frozen.have_changed(trial, root.leaves, params) and self._compiled:
            self._compiled.clear()
            self._roots.forget_compiled()
            warn_user(
                "A value that the functions close over has changed, so the search is compiled "
                "again, which is slow. Pass what changes as plan(state, params=...)."
            )


def traced_lookahead(
    setup: Setup, model: BoundModel, draws: Draws, outset: Outset, leaves: Leaves, step: Any
) -> ArrayLookahead:
    """Return a look-ahead in which the planner and the model share JAX's arrays and one key."""
    model_draws = draws if model.noisy else None
    return ArrayLookahead(setup, outset, model, draws, model_draws, leaves, step, graphs=None)


def _put(outset: Outset, kind: ArrayKind) -> Outset:
    if outset.last_action is not None:
        outset = outset._replace(last_action=kind.put(outset.last_action, kind.real))
    if outset.odds is not None:
        outset = outset._replace(odds=kind.put(outset.odds, kind.real))
    return outset


def planning_kind(model_kind: ArrayKind) -> ArrayKind:
    """Return the arrays in which a planner works: the model's, or NumPy's where they are quicker.

    On the CPU, NumPy shares the model's memory, and takes a fraction of the time of Torch or JAX to
    dispatch each of a planner's many small operations.
    """
    if not model_kind.on_cpu:
        return model_kind
    is_double = model_kind.real == model_kind.xp.float64
    return ArrayKind(np.zeros(1, np.float64 if is_double else np.float32))
