"""Deciding on a ``Dynamics``: the size of each look-ahead, and the plans kept between them."""

import math
import time
from typing import Any, NoReturn

import numpy as np

from fragile_plan.control.array_search import FINALISTS, ArraySearch, Layout, Tactics, action_limits
from fragile_plan.control.array_selection import Rules
from fragile_plan.control.budget import Budget
from fragile_plan.control.decision import Decision
from fragile_plan.envs.array_kinds import is_foreign, kind_of
from fragile_plan.envs.base import Environment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.random import make_key
from fragile_plan.models.dt import ConstantDt
from fragile_plan.population.memory import check_bytes
from fragile_plan.population.traits import Traits
from fragile_plan.runs.settings import StepSettings, Stops, warn_unused
from fragile_plan.states import StatesEnv

_HONOURED = {
    *("n_walkers", "step_epochs", "samples_per_step", "borrow", "dt", "minimize", "keep_swarm"),
    *("reward_scale", "distance_scale", "cloning", "clone_interval", "n_rivals", "scale_observs"),
    *("hold_actions", "average_chance", "approximate", "compile", "seed", "callbacks", "show_pbar"),
    *Stops.__annotations__,
}
# More segments select better, but each selection costs as much as several steps of a small model.
_SEGMENTS = 4
# The horizon is this times the sixth root of the budget: 24 moves at 1,280 samples, 44 at 32,000.
_HORIZON_FACTOR = 7.6
_RIVALS = 4
# Under a deadline the swarm starts no larger than this, and doubles while there is time.
_SURELY_QUICK = 32


def needs_general_planner(env: Environment, model: Any, settings: StepSettings) -> bool:
    """Whether ``env`` is no ``Dynamics``, or an option needs walkers on the host."""
    others = settings.asked_for(name for name in settings.names() if name not in _HONOURED)
    causes = [name for name in others if getattr(settings, name) is not True]
    causes += ["model"] * (model is not None)
    causes += ["accumulate_rewards=False"] * (not settings.accumulate_rewards)
    causes += ["a random dt"] * (not isinstance(settings.dt or ConstantDt(1), ConstantDt))
    if isinstance(env, Dynamics) and not causes:
        idle = others + ["prune_tree=False"] * (not settings.prune_tree)
        warn_unused(idle, "on a Dynamics, whose planner keeps plans and no tree")
        return False
    if settings.compile:
        fix = (
            f"leave out {', '.join(causes)}" if isinstance(env.unwrapped, Dynamics) else "pass one"
        )
        raise InvalidValueError(f"compile=True is for a Dynamics searched on its device: {fix}.")
    return True


def in_kind_of(state: Any, decision: Decision) -> Decision:
    """Return the general planner's ``decision`` in Torch or JAX, if ``state`` is their array."""
    if not is_foreign(state):
        return decision
    kind = kind_of(state)
    dtype = kind.dtype if np.asarray(decision.action).dtype.kind == "f" else None
    return decision.with_plan(
        kind.put(decision.actions, dtype), action=kind.put(decision.action, dtype)
    )


class ArrayController:
    """Stands in for ``Controller``. Nothing leaves the arrays' device but one report a decision."""

    def __init__(self, env: Any, settings: StepSettings) -> None:
        self._env: Dynamics = env
        self.settings = settings
        self._layout = _layout(env, settings)
        self._tactics = Tactics(
            Rules(settings.reward_scale, settings.distance_scale, settings.scale_observs),
            n_rivals=settings.n_rivals or _RIVALS,
            cloning=settings.cloning,
            smooth=settings.hold_actions,
            sign=-1.0 if settings.minimize else 1.0,
            compile=settings.compile,
        )
        self.traits = Traits(stochastic=env.uses_chance and settings.average_chance)
        self._searches: dict[tuple[Any, ...], ArraySearch] = {}
        self.reset()

    def reset(self) -> None:
        """Forget everything."""
        self.budget, self.steps = Budget(), 0
        self._kept: Any = None
        self._kept_by: ArraySearch | None = None
        self._hurried_size = _SURELY_QUICK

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
        """Refuse a swarm that would not fit in memory."""
        self._check_size(root.states.size)

    def _check_size(self, state_size: int) -> None:
        n, n_moves, segment, dt, futures, _ = self._layout
        width = len(action_limits(self._env)[0])
        # Eight arrays like the plans, and three like a segment's steps, of up to 8 bytes a number.
        each = 8 * (8 * n_moves * width + 3 * segment * dt * futures * (state_size + width))
        check_bytes(self._env.name, n, each)

    def can_decide_within(self, max_samples: int) -> bool:
        """Whether one more decision can be made without spending more than that in all."""
        return self.budget.spent + _samples(self._layout, self._layout.n_moves) <= max_samples

    def decide(self, root: StatesEnv, epoch: int, deadline: float | None) -> Decision:
        """Decide at a state of the model's own episode. The action is NumPy's."""
        decision = self.plan(root, epoch, deadline)
        read = self._env.kind.read
        return decision.with_plan(read(decision.actions), action=read(decision.action))

    def plan(self, state: Any, epoch: int, deadline: float | None) -> Decision:
        """Decide at ``state``, (nx,), in its own kind of array."""
        settings, began = self.settings, time.perf_counter()
        if settings.max_samples is not None and not self.can_decide_within(settings.max_samples):
            raise InvalidValueError(
                f"max_samples={settings.max_samples} leaves too few for a decision: reset()."
            )
        if isinstance(state, StatesEnv):
            state = self._env.own_states(self._env.kind, state.states)[0]
        state = self._env.checked_state("The state", state)
        # A compiled search has one size, so under a deadline it can only stop early.
        hurried = deadline is not None and not settings.compile
        search = self._search_for(state, self._hurried_size if hurried else math.inf)
        kind, layout = search.kind, search.layout
        steps_left = max(settings.max_steps - self.steps, 1) if settings.max_steps else math.inf
        n_moves = math.ceil(min(layout.n_moves, steps_left / layout.dt))
        if settings.compile:
            n_moves = min(math.ceil(n_moves / layout.segment) * layout.segment, layout.n_moves)

        def in_time(played: int) -> bool:
            planned = _samples(layout, played + layout.segment)
            done = played * layout.dt * layout.n_walkers * layout.futures
            return not deadline or began + (time.perf_counter() - began) * planned / done < deadline

        with kind.untracked():
            seed = make_key(settings.seed, "arrays", epoch) // 2
            verdict, played = search.search(state, self._plans_for(search), seed, n_moves, in_time)
            if settings.keep_swarm:
                self._kept, self._kept_by = search.shifted(verdict.plans), search
            actions = verdict.actions[:played]
            actions = kind.xp.repeat(actions, layout.dt, axis=0) if layout.dt > 1 else actions
        value, sound, *votes = kind.read(verdict.report).tolist()
        if not sound:
            raise self._env.costs.not_finite()
        self.budget.spent += _samples(layout, played)
        if deadline is not None:
            roomy = 2 * (time.perf_counter() - began) < deadline - began
            factor = 0.5 if played < n_moves else 2 if roomy else 1
            self._hurried_size = max(int(layout.n_walkers * factor), 2)
        if isinstance(actions, np.ndarray):
            actions = actions.astype(self._env.action_format.dtype)
        weights = np.divide(votes, sum(votes)) if votes else None
        return Decision(actions[0], int(min(layout.dt, steps_left)), weights, value).with_plan(
            actions
        )

    def _search_for(self, state: Any, most_walkers: float) -> ArraySearch:
        kind, n = kind_of(state), int(min(self._layout.n_walkers, most_walkers))
        key = (kind.xp, kind.device, kind.dtype, state.shape, n)
        if key not in self._searches:
            self._check_size(state.shape[0])
            retrials = math.ceil(self._layout.retrials * n / self._layout.n_walkers)
            retrials += -retrials % len(self._env.members)
            layout = self._layout._replace(n_walkers=n, retrials=retrials)
            self._searches[key] = ArraySearch(self._env, kind, layout, self._tactics)
        return self._searches[key]

    def _plans_for(self, search: ArraySearch) -> Any:
        if self._kept is None:
            return search.blank
        if self._kept_by is search:
            return self._kept
        return search.kind.put(self._kept_plans(), search.kind.real)

    def _kept_plans(self) -> np.ndarray | None:
        return self._kept if self._kept_by is None else self._kept_by.kind.read(self._kept)

    def count_move(self, dt: int) -> None:
        """Note a move of the episode."""
        self.steps += dt

    def change_stops(self, settings: StepSettings) -> None:
        """Adopt ``settings``, which differ from the first ones in their stops alone."""
        self.settings = settings

    def keep_up(self, decision: Decision, real: StatesEnv) -> None:
        """Do nothing: plans hold wherever the move led."""

    def state_dict(self) -> dict[str, Any]:
        """Return what lasts from one decision to the next, apart from the samples spent."""
        return {"episode": {"steps": self.steps}, "kept_plans": self._kept_plans()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``."""
        self.steps, self.budget.spent = state["episode"]["steps"], state["n_samples"]
        self._kept, self._kept_by = state["kept_plans"], None


def _samples(layout: Layout, n_moves: int) -> int:
    return n_moves * layout.dt * (layout.n_walkers * layout.futures + FINALISTS * layout.retrials)


def _layout(env: Dynamics, settings: StepSettings) -> Layout:
    """Share out the budget among moves, walkers and futures."""
    budget = settings.samples_per_step or env.default_samples_per_step
    n, n_moves, members = settings.n_walkers, settings.step_epochs, len(env.members)
    if members > 1 and not settings.average_chance:
        raise InvalidValueError("average_chance=False cannot judge an ensemble: pass one step.")
    # Under noise, half of the budget goes to judging the finalists.
    shares = 2 if env.noisy and settings.average_chance else 1
    futures = members
    if shares > 1:
        futures *= max(round(budget**0.25 / 2 / members), 1)
    moves = budget // (futures * shares)
    if n_moves is None and n and settings.samples_per_step:
        n_moves = moves // n
    elif n_moves is None:
        n_moves = int(min(_HORIZON_FACTOR * moves ** (1 / 6), math.sqrt(moves)))
        n_moves = min(n_moves, _SEGMENTS) if n_moves < 2 * _SEGMENTS else n_moves
        n_moves = _SEGMENTS * round(n_moves / _SEGMENTS) if n_moves > _SEGMENTS else n_moves
    n = n or moves // max(n_moves, 1)
    if not n * n_moves or (settings.samples_per_step and n * n_moves > moves):
        raise InvalidValueError(
            f"samples_per_step={budget} is too few for {max(n, 1)} walkers to look "
            f"{max(n_moves, 1)} moves ahead in {futures * shares} futures. Raise it, or lower "
            "n_walkers or step_epochs."
        )
    # Segments of one length are compiled once.
    even = [n_moves // count for count in (_SEGMENTS, 5, 3) if n_moves % count == 0]
    segment = settings.clone_interval or (even or [math.ceil(n_moves / _SEGMENTS)])[0]
    retrials = (shares - 1) * max(n * futures // (FINALISTS * members), 1) * members
    return Layout(n, n_moves, segment, settings.dt.max_dt if settings.dt else 1, futures, retrials)
