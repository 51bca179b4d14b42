"""Decisions by the tree swarm: its walkers go to a root model, and its tree follows each move."""

import math
from typing import Any

import numpy as np

from fragile_plan.control.controller import Controller, Moment
from fragile_plan.control.decision import Decision
from fragile_plan.control.root_choice import action_values, ask_root_model
from fragile_plan.control.roots import Roots
from fragile_plan.envs.given import given_to
from fragile_plan.planners.budget import Budget, deadline_in
from fragile_plan.planners.futures import same_but_for_chance
from fragile_plan.planners.tree import TreePlanning
from fragile_plan.planners.tree_parts.shapes import BORROWED, MOST_WALKERS, shape_for
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.root_models import FollowBestModel
from fragile_plan.runs.checkpoint import pack_env_states, unpack_env_states
from fragile_plan.runs.settings import StepSettings
from fragile_plan.states import StatesEnv

# The samples of a search whose only use is to load the kernels.
_LOADING_SAMPLES = 256


class TreeController(Controller):
    """Asks ``planning`` for walkers, and keeps its tree in step with the real episode."""

    def __init__(self, roots: Roots, model: Any, settings: StepSettings, budget: Budget) -> None:
        super().__init__(settings, budget)
        self._roots = roots
        self.env = roots.env
        self.planning = TreePlanning(self.env, model, settings, budget)
        self.traits = self.planning.traits
        self._root_model = settings.root_model or FollowBestModel()
        self._expected: StatesEnv | None = None  # Where the kept swarm takes the root to be,
        self._steps_followed = 0  # and the steps from the last root to there.

    @property
    def walkers(self) -> StepWalkers:
        return self.planning.swarm.walkers

    @property
    def tree(self) -> Tree:
        return self.planning.swarm.tree

    def reset(self) -> None:
        self.planning.reset()
        self._expected = None
        self._steps_followed = 0

    def check_start(self, start: StatesEnv) -> None:
        moves = BORROWED * (self.planning.loan.samples_per_step or 1)
        self.planning.swarm.check_size(start, shape_for(moves, self.settings.n_walkers).n_walkers)

    def change_stops(self, settings: StepSettings) -> None:
        super().change_stops(settings)
        self.planning.loan.settings = settings

    def can_decide_within(self, max_samples: int) -> bool:
        # Without chance, the plan in hand is played out after the samples are spent.
        if self.planning.pair.has_plan and not self.env.uses_chance:
            return True
        longest = self.planning.loan.longest_move(self.planning.swarm.dt)
        # Timing the simulator, searching and averaging may each have to make one move.
        return self.budget.spent + 3 * longest <= max_samples

    def is_short_of_samples(self) -> bool:
        unspent = (self.settings.max_samples or math.inf) - self.budget.spent
        return unspent < MOST_WALKERS * self.budget.rate  # The largest epoch's samples.

    def decide(self, root: Any, moment: Moment) -> Decision:
        planning = self.planning
        walker = self._roots.walker(root)
        self._catch_up(walker, moment.moved)
        steps_left = moment.steps_left
        walkers = planning.search(walker, moment.epoch, steps_left, moment.deadline)
        space = self.env.action_space
        move = ask_root_model(self._root_model, walker, walkers, space, not planning.averaging)
        actions, dts = planning.plan_after(np.asarray(move.action), move.dt)
        self._steps_followed = 0
        return Decision.of(
            move._replace(dt=min(move.dt, steps_left or move.dt)),
            actions=np.repeat(actions, dts, axis=0)[:steps_left],
            planner="tree",
            feasible=not planning.swarm.walkers.env_states.oobs.all(),
            action_values=action_values(walkers, space),
        )

    def decide_on(self, root: Any, moment: Moment, samples: float) -> Decision:
        """Decide on at most so many ``samples``."""
        with self.budget.capped_at(samples):
            return self.decide(root, moment)

    def warm_up(self, root: Any, moment: Moment, seconds: float | None) -> Decision:
        if seconds is not None:
            # Code is loaded in the first decision, which says nothing of speed.
            self.decide_on(root, moment, _LOADING_SAMPLES)
            self.budget.seconds_per_sample = None
            moment = moment._replace(deadline=deadline_in(BORROWED * seconds))
        decision = self.decide(root, moment)
        self.stay(root)
        return decision

    def stay(self, root: Any) -> None:
        """Take note that the last decision is not played, so that the next goes on from it."""
        self.planning.pair.stay()
        self._expected = self._roots.walker(root)

    def choose_dt(self, start: StatesEnv, moment: Moment) -> int:
        """Return the steps of a move, which are found by a trial if nothing else sets them."""
        return self.planning.choose_dt(start, moment.deadline)

    def forget_plan(self) -> None:
        self.planning.pair.forget()

    def _catch_up(self, root: StatesEnv, moved: int) -> None:
        """Drop the steps that were played unseen, and note whether the kept states still hold."""
        pair = self.planning.pair
        if moved > self._steps_followed:
            pair.skip(moved - self._steps_followed, root)
        has_params = given_to(self.env).params is not None  # They may have changed in any way.
        if has_params or not self._is_expected(root):
            pair.depart()

    def _is_expected(self, root: StatesEnv) -> bool:
        expected = self._expected
        if expected is None:
            return False
        return root is expected or same_but_for_chance(self.env, root, expected)

    def anticipate(self, decision: Decision) -> None:
        self._expected = self.planning.anticipate(np.asarray(decision.action), decision.dt)
        self._steps_followed = decision.dt

    def keep_up(self, decision: Decision, real: StatesEnv) -> None:
        self.planning.keep_up(np.asarray(decision.action), decision.dt, real)
        self._expected = real
        self._steps_followed = decision.dt

    def moves_before_rollover(self) -> list[tuple[Any, int]] | None:
        swarm = self.planning.swarm
        if not swarm.rolled_over:
            return None
        if self.traits.stochastic:  # The best path belongs to an imagined future.
            return []
        actions, dts = swarm.leading_path()
        moves = list(zip(actions, dts.tolist(), strict=True))
        is_fatal = swarm.walkers.env_states.oobs[swarm.walkers.get_best_index()]
        return moves[:-1] if is_fatal else moves

    def state_dict(self) -> dict[str, Any]:
        expected = None if self._expected is None else pack_env_states(self.env, self._expected)
        return self.planning.state_dict() | {"expected": expected, "followed": self._steps_followed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.planning.load_state_dict(state)
        self._steps_followed = state["followed"]
        expected = state["expected"]
        self._expected = None if expected is None else unpack_env_states(self.env, expected)
