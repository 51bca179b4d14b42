"""The tree swarm: walkers that keep their states, so that it sees far for few samples.

if luck decides:        average each first move over scenarios
elif a policy guides:   extend its plan, and challenge that
elif no reward is seen: follow a scout with an archive of places
elif the states hold:   extend the kept swarm
else:                   repair its plan by a pass from the real root
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.base import Environment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.kernels.random import make_key
from fragile_plan.models.choose import is_puzzle
from fragile_plan.models.continuous import CorrelatedContinuous
from fragile_plan.models.discrete import CommonDiscrete
from fragile_plan.models.policy import PolicyModel
from fragile_plan.planners.base import BasePlanner
from fragile_plan.planners.budget import Budget
from fragile_plan.planners.futures import Plans, differ, draw_seeds, draw_stream, imagine, make_seed
from fragile_plan.planners.tree_parts.loan import Loan
from fragile_plan.planners.tree_parts.luck import Luck
from fragile_plan.planners.tree_parts.pace import choose_dt
from fragile_plan.planners.tree_parts.pair import Situation, SwarmPair
from fragile_plan.planners.tree_parts.policy_rollouts import PolicyRollouts
from fragile_plan.planners.tree_parts.scenarios import Scenarios
from fragile_plan.planners.tree_parts.scouting import Scouting
from fragile_plan.population.traits import Traits
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.runs.settings import StepSettings, warn_unused
from fragile_plan.search.receding import RecedingSearch
from fragile_plan.states import StatesEnv

# States from which moves are tried for chance: so many at the root, and as many where walkers are.
_TRIAL_STATES = 32


@dataclass(frozen=True)
class TreeSwarm(BasePlanner):
    """Fractal Monte Carlo proper. Its settings are the options of ``StepSwarm``."""

    options = frozenset(StepSettings.names()) - {"risk", "compile", "max_rate", "reweight"}

    @property
    def name(self) -> str:
        return "tree"

    def objection(self, env: Environment, model: Any, settings: StepSettings) -> str | None:
        if settings.compile:
            return "compile=True"
        if settings.differs("risk"):
            return f"risk={settings.risk!r}"
        if settings.max_rate is not None:
            return "max_rate"
        if env.unwrapped.n_members > 1 and not isinstance(env.unwrapped, Dynamics):
            return "a list of MuJoCo models"
        return None


class TreePlanning:
    """A tree swarm at work on one episode.

    Attributes:
        traits: What has been found out about the task.
        averaging: Luck decides, so moves are averaged over scenarios and no swarm is kept.
    """

    def __init__(
        self, env: Environment, model: Any, settings: StepSettings, budget: Budget
    ) -> None:
        self._env = env
        self._settings = settings
        self.traits = Traits(is_puzzle(env))
        self.loan = Loan(settings, env.default_samples_per_step, budget)
        averaged = RecedingSearch(
            env, _model_for_averaging(env, model, settings), settings, self.traits
        )
        self._scenarios = Scenarios(averaged, settings)
        has_policy = isinstance(self._scenarios.swarm.model, PolicyModel)
        follows_policy = has_policy and settings.keep_swarm and settings.revise
        # After backtracking, a policy would die the same way again.
        rules = settings.replace(backtrack=False) if follows_policy else settings
        self.pair = SwarmPair(
            lambda: RecedingSearch(env, model, rules, self.traits), settings.prefer_sooner
        )
        self._in_one_future: PolicyRollouts | Scouting
        if follows_policy:
            self._in_one_future = PolicyRollouts(self.pair, settings)
            ignored = settings.asked_for(("backtrack", "explore", "cell_function"))
            warn_unused(ignored, "with a PolicyModel")
        else:
            self._in_one_future = Scouting(self.pair, env, model, settings)
            if env.uses_chance:
                warn_unused(settings.asked_for(("explore", "cell_function")), "under chance")
        if settings.keep_swarm and not settings.prune_tree:
            warn_unused(["prune_tree"], "with keep_swarm, whose tree is pruned at every move")
        self.reset()

    def reset(self) -> None:
        self.pair.reset()
        self._in_one_future.reset()
        self._scenarios.reset()
        self.loan.epoch = 0
        self._luck = Luck(self._env)
        self.averaging = False
        self._epoch = 0
        self._chosen_dt: int | None = None
        if self._chooses_dt():
            self._hold_for(1)

    @property
    def budget(self) -> Budget:
        return self.loan.budget

    @property
    def swarm(self) -> RecedingSearch:
        """The swarm that looked ahead last."""
        return self._scenarios.swarm if self.averaging else self.pair.swarm

    def search(
        self, root: StatesEnv, epoch: int, steps_left: int | None, deadline: float | None
    ) -> StepWalkers:
        """Look ahead from ``root``, never in its own random future, for decision ``epoch``.

        Returns:
            A walker for each candidate, with its first move and its return from the root.
        """
        self._epoch = epoch
        self.loan.epoch = epoch
        rng = np.random.default_rng(make_key(self._settings.seed, "futures", epoch))
        self._imagined = imagine(self._env, root, draw_seeds(rng, 1))
        situation = Situation(self._imagined, self.budget, steps_left)
        self._prepare(deadline)
        has_searched = not self.averaging
        if has_searched:
            self._open_budget(deadline, hold_back=True)
            self._in_one_future.search(situation)
        if self._settings.average_chance and self._env.uses_chance:
            self._open_budget(deadline)
            self._watch_luck(rng)
        if self.averaging:
            self._open_budget(deadline)
            return self._scenarios.search(situation, rng)
        if not has_searched:
            self._open_budget(deadline)
            self._in_one_future.search(situation)
        return self.pair.ranked_walkers()

    def plan_after(self, action: np.ndarray, dt: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions and ``dts`` of the last search's best plan that begins so."""
        return (self._scenarios if self.averaging else self.pair).plan_after(action, dt)

    def _open_budget(self, deadline: float | None = None, hold_back: bool = False) -> None:
        has_chance = self._settings.average_chance and self._env.uses_chance
        self.loan.open(
            self.swarm.dt,
            deadline,
            averaging=self.averaging,
            hold_back=hold_back,
            luck_is_unknown=has_chance and not self._luck.matters,
        )

    def _prepare(self, deadline: float | None) -> None:
        """Before a first search, learn the simulator's speed and pace, where they are needed."""
        if deadline is not None and self.budget.seconds_per_sample is None:
            self.pair.forget()
            self._open_budget(hold_back=True)
            self.swarm.start_from(self._imagined, 1, 0)
            self.swarm.extend(self.budget, 1)
        self.choose_dt(self._imagined, deadline)

    def choose_dt(self, root: StatesEnv, deadline: float | None) -> int:
        """Return the longest move. If nothing sets it, a trial from ``root`` does, once."""
        if self._chosen_dt is None and self._chooses_dt():
            self._open_budget(deadline, hold_back=True)
            limits = self.loan.settings.max_steps, self._env.max_episode_steps
            length = min(filter(None, limits), default=math.inf)
            model = self.swarm.model
            seed = self._settings.seed
            self._chosen_dt = choose_dt(self._env, model, root, seed, self.budget, length)
            self._hold_for(self._chosen_dt)
        return self.swarm.longest_dt

    def _chooses_dt(self) -> bool:
        settings = self._settings
        is_free = settings.dt is None and self._env.default_dt == 1 and not self._env.keeps_dt
        has_budget = settings.keep_swarm and self.loan.samples_per_step is not None
        return is_free and has_budget and isinstance(self.swarm.model, CorrelatedContinuous)

    def _hold_for(self, dt: int) -> None:
        for swarm in (self.pair.swarm, self.pair.rival, self._scenarios.swarm):
            swarm.hold_for(dt)

    def _watch_luck(self, rng: np.random.Generator) -> None:
        """Try moves in several futures, and decide from what that shows whether to average."""
        luck = self._luck
        kept = self.pair.swarm
        root = self._imagined
        averages_any_luck = self._averages_any_luck()
        if not luck.matters:
            self.pair.ranked_walkers()  # That settles which plan leads.
            luck.try_plan(root, Plans.of([kept.leading_path()]), rng, self.budget)
        if not (luck.matters and averages_any_luck):
            rows = np.flatnonzero(kept.walkers.running())[:_TRIAL_STATES]
            places = [root.take(np.zeros(_TRIAL_STATES)), kept.walkers.env_states.take(rows)]
            starts = StatesEnv.merge_states(places)
            moves = self._scenarios.swarm.draw_moves(starts, draw_stream(rng))
            plans = Plans(moves.actions[:, None], moves.dt[:, None])
            luck.try_moves(starts, plans, rng, self.budget)
        self.traits.stochastic = luck.matters
        self.averaging = luck.matters and (averages_any_luck or luck.decides)

    def _averages_any_luck(self) -> bool:
        """Averaging is proof even against bets that the trials miss, but it is near-sighted."""
        traits = self.traits
        if traits.puzzle or not self._settings.keep_swarm:
            return True
        must_keep_balance = traits.always_paid and traits.n_deaths > 0
        if traits.living_costs or must_keep_balance:
            return False
        return self._scenarios.by_action.is_thorough(self.budget.moves_per_decision)

    def anticipate(self, action: np.ndarray, dt: int) -> StatesEnv | None:
        """Move the look-ahead to where a move should lead. Return that state, if it is kept."""
        expected = self._simulate(action, dt)
        if expected is not None:
            self._follow(action, dt, expected)
        return expected

    def keep_up(self, action: np.ndarray, dt: int, real: StatesEnv) -> None:
        """Move the look-ahead to the ``real`` state that a move led to."""
        if self.averaging or not self._settings.keep_swarm:
            self.pair.forget()
            return
        luck_is_unknown = self._env.uses_chance and not self._luck.matters
        expected = self._simulate(action, dt) if luck_is_unknown else real
        if expected is None:
            return
        seeds = np.array([make_seed(self._settings.seed, "root", self._epoch)])
        self._follow(action, dt, imagine(self._env, real, seeds))
        if luck_is_unknown and not _look_alike(expected, real):
            self.pair.depart()
            self._luck.matters = self._settings.average_chance
            self.traits.stochastic = self._luck.matters

    def _follow(self, action: np.ndarray, dt: int, root: StatesEnv) -> None:
        self.pair.follow(action, dt, root)
        if self._luck.matters:
            self.pair.depart()  # The plan was made for another future than the next one.

    def _simulate(self, action: np.ndarray, dt: int) -> StatesEnv | None:
        """Play a move in the last decision's imagined future, or else drop the look-ahead."""
        self._open_budget()
        if self.averaging or not self._settings.keep_swarm or self.budget.left < dt:
            self.pair.forget()
            return None
        outcome, taken = self._env.act(self._imagined.copy(), action, dt)
        self.budget.spent += taken
        return outcome

    def state_dict(self) -> dict[str, Any]:
        return {
            "averaging": self.averaging,
            "chosen_dt": self._chosen_dt,
            "luck": self._luck.state_dict(),
            "pair": self.pair.state_dict(),
            "in_one_future": self._in_one_future.state_dict(),
            "scenarios": self._scenarios.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averaging = state["averaging"]
        self._chosen_dt = state["chosen_dt"]
        if self._chosen_dt is not None:
            self._hold_for(self._chosen_dt)
        self.pair.load_state_dict(state["pair"])
        self._in_one_future.load_state_dict(state["in_one_future"])
        self._scenarios.load_state_dict(state["scenarios"])
        self._luck.load_state_dict(state["luck"])
        self.traits.stochastic = self._luck.matters


def _model_for_averaging(env: Environment, model: Any, settings: StepSettings) -> Any:
    """Where each step is a choice of its own, to hold an action only wastes moves."""
    takes_turns = isinstance(env.action_space, spaces.Discrete) and env.default_dt == 1
    holds_by_default = model is None and settings.hold_actions and not is_puzzle(env)
    if takes_turns and holds_by_default and settings.dt is None:
        return CommonDiscrete(env)
    return model


def _look_alike(one: StatesEnv, other: StatesEnv) -> bool:
    return not differ(one.observs, other.observs) and one.rewards[0] == other.rewards[0]
