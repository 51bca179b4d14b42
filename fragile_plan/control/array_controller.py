"""Deciding on a ``Dynamics``: the size of each look-ahead, and the plans kept between them."""

import math
import time
from typing import Any, NoReturn

import numpy as np

from fragile_plan.control.array_search import FINALISTS, ArraySearch, Layout
from fragile_plan.control.budget import Budget
from fragile_plan.control.decision import Decision
from fragile_plan.envs.array_kinds import ArrayKind, is_foreign, kind_of
from fragile_plan.envs.base import Environment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.random import make_key
from fragile_plan.models.dt import ConstantDt
from fragile_plan.population.traits import Traits
from fragile_plan.runs.settings import StepSettings, Stops, warn_unused
from fragile_plan.states import StatesEnv

_HONOURED = {
    *("n_walkers", "step_epochs", "samples_per_step", "borrow", "dt", "minimize", "keep_swarm"),
    *("reward_scale", "distance_scale", "cloning", "clone_interval", "n_rivals", "scale_observs"),
    *("hold_actions", "average_chance", "approximate", "compile", "seed", "callbacks", "show_pbar"),
    *("threads", "gamma", *Stops.__annotations__),
}
# More segments select better, but each selection costs as much as several steps of a small model.
_SEGMENTS = 3
# The horizon is this times the sixth root of the budget: 25 moves at 1,280 samples, 43 at 32,000.
_HORIZON_FACTOR = 7.6
# Passes of an episode's first decision, which has no plan to start from, if it may borrow them.
_FIRST_PASSES = 8
# Under a deadline the swarm starts no larger than this, and doubles while there is time.
_SURELY_QUICK = 32


def needs_general_planner(env: Environment, model: Any, settings: StepSettings) -> bool:
    """Whether ``env`` is no ``Dynamics``, or an option needs walkers on the host."""
    others = settings.asked_for(name for name in settings.names() if name not in _HONOURED)
    causes = [name for name in others if getattr(settings, name) is not True]
    causes += ["model"] * (model is not None)
    causes += ["accumulate_rewards=False"] * (not settings.accumulate_rewards)
    causes += ["a random dt"] * (not isinstance(settings.dt or ConstantDt(1), ConstantDt))
    if not isinstance(env, Dynamics):
        causes = ["workers" if isinstance(env.unwrapped, Dynamics) else "compile"]
    if not causes:
        idle = others + ["prune_tree=False"] * (not settings.prune_tree)
        warn_unused(idle, "on a Dynamics, whose planner keeps plans and no tree")
    elif settings.compile:
        fix = f"leave out {', '.join(causes)}"
        raise InvalidValueError(f"compile=True is for a Dynamics searched on its device: {fix}.")
    return bool(causes)


def in_kind_of(state: Any, decision: Decision) -> Decision:
    """Return the general planner's ``decision`` in Torch or JAX, if ``state`` is their array."""
    if not is_foreign(state):
        return decision
    kind = kind_of(state)
    actions = kind.put(decision.actions, kind.dtype if decision.actions.dtype.kind == "f" else None)
    return decision.with_plan(actions, action=actions[0])


class ArrayController:
    """Stands in for ``Controller``. Nothing leaves the arrays' device but one report a decision."""

    def __init__(self, env: Any, settings: StepSettings) -> None:
        self._env: Dynamics = env
        self.settings, self._layout = settings, _layout(env, settings)
        self.traits = Traits(stochastic=env.uses_chance and settings.average_chance)
        self._searches: dict[tuple[Any, ...], ArraySearch] = {}
        self.reset()

    def reset(self) -> None:
        self.budget, self.steps, self._hurried_size = Budget(), 0, _SURELY_QUICK
        self._kept: Any = None
        self._last: ArraySearch | None = None

    @property
    def swarm(self) -> NoReturn:
        """There is none to show."""
        raise AttributeError(
            "The walkers of a Dynamics stay on its device, with no tree. Read decision.actions, "
            "or pass root_model=FollowBestModel() to have the general planner search it."
        )

    def first_root(self) -> StatesEnv:
        """Return the start of the episode, or a placeholder if only ``plan`` can be used."""
        env = self._env
        return StatesEnv(1) if env.start is None else env.reset(1, seed=self.settings.seed)

    def check_size(self, root: StatesEnv) -> None:
        """Do nothing: a search checks its size when it sees its first state."""

    def can_decide_within(self, max_samples: int) -> bool:
        """Whether one more decision can be made without spending more than that in all."""
        layout = self._layout
        return self.budget.spent + layout.samples(layout.n_moves * layout.dt) <= max_samples

    def decide(self, root: StatesEnv, epoch: int, deadline: float | None) -> Decision:
        """Decide at a state of the model's own episode. The action is NumPy's."""
        decision = self.plan(root, epoch, None if self.settings.compile else deadline)
        actions = self._in_space(self._env.kind.read(decision.actions))
        return decision.with_plan(actions, action=actions[0])

    def _in_space(self, actions: np.ndarray) -> np.ndarray:
        form = self._env.action_format  # A limit may lie between two float32 numbers.
        return actions.astype(form.dtype).clip(form.low, form.high)

    def plan(self, state: Any, epoch: int, deadline: float | None) -> Decision:
        """Decide at ``state``, (nx,), in its own kind of array."""
        settings, env, began = self.settings, self._env, time.perf_counter()
        if settings.max_samples is not None and not self.can_decide_within(settings.max_samples):
            raise InvalidValueError(f"max_samples={settings.max_samples} is spent: call reset().")
        if isinstance(state, StatesEnv):
            state = env.own_states(env.kind, state.states)[0]
        state = env.checked_state("The state", state)
        if deadline and settings.compile:
            warn_unused(["max_seconds"], "on a compiled decision, which has one size")
            deadline = None
        search = self._search_for(kind_of(state), self._hurried_size if deadline else math.inf)
        kind, layout = search.kind, search.layout
        n_steps = max(settings.max_steps - self.steps, 1) if settings.max_steps else None
        kept = search.blank if self._kept is None else self._kept
        if self._kept is not None and search is not self._last:
            kept = kind.put(kind_of(kept).read(kept), kind.real)
        fixed = deadline or settings.max_samples or (settings.n_walkers and settings.step_epochs)
        borrows = self._kept is None and settings.keep_swarm and not fixed
        with kind.untracked():
            for again in range(max(min(settings.borrow, _FIRST_PASSES) * borrows, 1)):
                seed = make_key(settings.seed, "arrays", epoch, again) % 2**31
                kept, later, actions, report = search.search(state, kept, seed, n_steps, deadline)
                self.budget.spent += layout.samples(played := actions.shape[0])
        loss, *votes = kind.read(report).tolist()
        if loss == math.inf:
            raise env.costs.not_finite()
        self._kept, self._last = later if settings.keep_swarm else None, search
        if deadline:
            roomy = 2 * (time.perf_counter() - began) < deadline - began
            factor = 0.5 if played < layout.n_moves * layout.dt else 2 if roomy else 1
            self._hurried_size = max(int(layout.n_walkers * factor), 2)
        actions = (self._in_space(actions) if kind.xp is np else actions)[:n_steps]
        value = loss / (layout.retrials or layout.futures) * (1 if settings.minimize else -1)
        weights = np.divide(votes, sum(votes)) if votes else None
        return Decision(actions[0], min(layout.dt, len(actions)), weights, value).with_plan(actions)

    def _search_for(self, kind: ArrayKind, most_walkers: float) -> ArraySearch:
        layout, n = self._layout, int(min(self._layout.n_walkers, most_walkers))
        key = (kind.xp, kind.device, kind.dtype, kind.size, n)
        if key not in self._searches:
            retrials = math.ceil(layout.retrials * n / layout.n_walkers)
            retrials += -retrials % len(self._env.members)
            layout = layout._replace(n_walkers=n, retrials=retrials)
            self._searches[key] = ArraySearch(self._env, kind, layout, self.settings)
        return self._searches[key]

    def count_move(self, dt: int) -> None:
        self.steps += dt

    def change_stops(self, settings: StepSettings) -> None:
        """Adopt ``settings``, which differ from the first ones in their stops alone."""
        self.settings = settings

    def keep_up(self, decision: Decision, real: StatesEnv) -> None:
        """Do nothing: plans hold wherever the move led."""

    def state_dict(self) -> dict[str, Any]:
        kept = None if self._kept is None else kind_of(self._kept).read(self._kept)
        return {"episode": {"steps": self.steps}, "kept_plans": kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.budget.spent = state["episode"]["steps"], state["n_samples"]
        self._kept, self._last = state["kept_plans"], None


def _layout(env: Dynamics, settings: StepSettings) -> Layout:
    """Share out the budget among moves, walkers and futures."""
    dt = settings.dt.max_dt if settings.dt else 1
    budget = settings.samples_per_step or env.default_samples_per_step
    n, n_moves, members = settings.n_walkers, settings.step_epochs, len(env.members)
    if members > 1 and not settings.average_chance:
        raise InvalidValueError("average_chance=False cannot judge an ensemble: pass one step.")
    # Under noise, half of the budget goes to judging the finalists.
    shares = 2 if env.noisy and settings.average_chance else 1
    futures = members * (max(round(budget**0.25 / 2 / members), 1) if shares > 1 else 1)
    moves = budget // (futures * shares)
    if n_moves is None and n and settings.samples_per_step:
        n_moves = moves // n
    elif n_moves is None:
        n_moves = round(min(_HORIZON_FACTOR * moves ** (1 / 6), math.sqrt(moves)))
    n = n or moves // max(n_moves, 1)
    if not n * n_moves or (settings.samples_per_step and n * n_moves > moves):
        raise InvalidValueError(
            f"samples_per_step={budget} is too few for {max(n, 1)} walkers to look "
            f"{max(n_moves, 1)} moves ahead in {futures * shares} futures. Raise it, or lower "
            "n_walkers or step_epochs."
        )
    segment = settings.clone_interval or math.ceil(n_moves / _SEGMENTS)
    retrials = (shares - 1) * (n * futures // (FINALISTS * members)) * members
    return Layout(n, n_moves, segment, dt, futures, retrials)
