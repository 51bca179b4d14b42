"""Single searches by a planner of plans: each is sized, started from the kept plan, and charged."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control.controller import Moment
from fragile_plan.control.member_beliefs import MemberBeliefs
from fragile_plan.control.pacer import Pacer, rollouts_in
from fragile_plan.control.sampling import Sampling
from fragile_plan.control.warm_start import WarmStart
from fragile_plan.envs.array_kinds import to_numpy
from fragile_plan.errors import InvalidValueError
from fragile_plan.planners.budget import Budget
from fragile_plan.planners.conclusion import Conclusion, Report, follow_plan
from fragile_plan.planners.futures import make_seed
from fragile_plan.planners.lookahead import Outset, SearchSize
from fragile_plan.planners.sizing import members_to_simulate, size_search


class Finding(NamedTuple):
    root: Any
    conclusion: Conclusion


class Searcher:
    """One planner at one horizon. How many searches a decision gets is up to its caller.

    Attributes:
        horizon, dt: The moves of a plan, and the simulator steps of a move.
        pacer: The times that searches took. A reset keeps them.
        last: The last search, if there has been one.
    """

    def __init__(self, sampling: Sampling, budget: Budget, horizon: int) -> None:
        self.sampling = sampling
        self.budget = budget
        self.pacer = Pacer()
        self._env = sampling.env
        self._settings = sampling.settings
        self._first_horizon = horizon
        self._usual_dt = size_search(sampling.planner, self._env, self._settings).dt
        self.reset()

    def reset(self) -> None:
        self.horizon = self._first_horizon
        self.dt = self._usual_dt
        self.beliefs = MemberBeliefs(self._env.n_members)
        self.warm_start = WarmStart(self.sampling)
        self.last: Finding | None = None
        self._report = Report(0.0, True, None, None)  # The last that was read.

    def seed_for(self, *parts: int | str) -> int:
        return make_seed(self._settings.seed, *parts)

    def full_size(self, root: Any = None) -> SearchSize:
        """Return the size of a search. It changes with what is found out about chance."""
        env = self._env
        n_members = env.n_members
        is_compiled = root is not None and self.sampling.compiles(root)
        if n_members > 1 and not is_compiled:
            n_plausible = len(self.beliefs.plausible())
            n_members = members_to_simulate(env, self._settings, self.horizon, n_plausible)
        size = size_search(self.sampling.planner, env, self._settings, self.horizon, n_members)
        return size._replace(dt=self.dt)

    def search_once(self, root: Any, moment: Moment, size: SearchSize, waits: bool = False) -> int:
        """Improve the kept plan by one search. Return the samples that it took.

        Args:
            waits: Wait for a device to finish, so that the search can be timed.
        """
        began = time.perf_counter()
        seed = self.seed_for("plans", moment.epoch, self.budget.spent)
        outset = self._outset(root, moment, size, seed)
        kept = self.warm_start.take(root, size)
        conclusion = self.sampling.search(root, size, outset, kept, seed)
        if waits:
            conclusion = conclusion._replace(report=to_numpy(conclusion.report))
        compiles = self.sampling.compiles(root)
        if waits or not compiles:
            self.pacer.note(rollouts_in(size), time.perf_counter() - began, compiles)
        self._keep(root, conclusion)
        self.budget.charge(conclusion.n_samples, began)
        return conclusion.n_samples

    def follow_plan(self, root: Any, moment: Moment, size: SearchSize) -> None:
        """Go on with the kept plan, where there are no samples for a search."""
        lookahead = self.sampling.lookahead(root, size, self._outset(root, moment, size, 0), 0)
        kept = self.warm_start.take(root, size)
        self._keep(root, follow_plan(self.sampling.planner, lookahead, kept, self._report))

    def read_last(self, root: Any) -> tuple[Conclusion, Report]:
        """Return the last search's conclusion, and its report in NumPy."""
        if self.last is None:
            raise InvalidValueError("No search has been made: call plan first.")
        conclusion = self.last.conclusion
        report = Report.unpack(to_numpy(conclusion.report).astype(np.float64))
        if report.value == -math.inf:
            self.sampling.explain_hopeless(root)
        self._report = report
        return conclusion, report

    def _keep(self, root: Any, conclusion: Conclusion) -> None:
        self.warm_start.keep(root, conclusion)
        self.last = Finding(root, conclusion)

    def _outset(self, root: Any, moment: Moment, size: SearchSize, seed: int) -> Outset:
        outset = Outset(moment.steps_left, moment.last_action)
        if self._env.n_members == 1:
            return outset
        if self.sampling.compiles(root):
            members = np.arange(self._env.n_members)
            odds = np.isin(members, self.beliefs.plausible()) * self.beliefs.weights
        else:
            members, odds = self.beliefs.draw(size.n_members, np.random.default_rng(seed))
        return outset._replace(members=tuple(members.tolist()), odds=odds)

    def state_dict(self) -> dict[str, Any]:
        state = {"dt": self.dt, "beliefs": self.beliefs.state_dict()} | self.warm_start.state_dict()
        if not self.warm_start.has_plan:
            return state
        return state | {
            "horizon": self.horizon,
            "value": float(self._report.value),
            "feasible": bool(self._report.feasible),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.dt = state["dt"] or self.dt
        self.beliefs.load_state_dict(state["beliefs"])
        self.warm_start.load_state_dict(state)
        if state["memory"] is not None:
            self.horizon = state["horizon"]
            self._report = Report(state["value"], state["feasible"], None, None)
