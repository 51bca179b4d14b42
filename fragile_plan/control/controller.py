"""Making each decision of an episode within its budget, whoever plays the moves."""

import math
from typing import Any

import numpy as np

from fragile_plan.control.budget import Budget, shape_for
from fragile_plan.control.chance import FEWEST_FUTURES, ChancePlanner
from fragile_plan.control.decision import Decision, ask_root_model
from fragile_plan.control.futures import Plans, chance_matters, draw_seeds, imagine
from fragile_plan.control.kept_swarm import BORROWED, KeptSwarm
from fragile_plan.control.pace import choose_dt
from fragile_plan.control.receding import RecedingSearch
from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.random import make_key
from fragile_plan.models.choose import is_puzzle
from fragile_plan.models.continuous import CorrelatedContinuous
from fragile_plan.population.traits import Traits
from fragile_plan.root_models import make_root_model
from fragile_plan.runs.settings import StepSettings
from fragile_plan.states import StatesEnv

# Decisions' worth of samples that a run may be ahead of its budget.
_MAY_BORROW = 30
# A fresh swarm for each decision needs this many times the samples of a kept one.
_FRESH_SWARM_COST = 8


class Controller:
    """Looks ahead as if there were no chance until some is seen, and over futures from then on.

    Attributes:
        settings: The run's options. Its stops may be replaced.
        budget: The samples spent, and what the present decision may spend.
        steps: Simulator steps played since the last reset.
        traits: What has been found out about the task.
    """

    def __init__(self, env: Environment, model: Any, settings: StepSettings) -> None:
        self._env, self.settings = env, settings
        self.root_model = make_root_model(settings.root_model)
        self.traits = Traits(is_puzzle(env))

        def make_swarm() -> RecedingSearch:
            return RecedingSearch(env, model, settings, self.traits)

        self._kept = KeptSwarm(make_swarm, settings)
        self._under_chance = ChancePlanner(make_swarm(), settings)
        self._samples_per_step = _samples_per_step(settings, env.default_samples_per_step)
        self.reset()

    def reset(self) -> None:
        """Forget everything."""
        self._kept.reset()
        self._under_chance.reset()
        self.budget = Budget()
        self.steps = self._longest_dt = self._epoch = 0
        self._audited = False
        self._hold_for(None if self._chooses_dt() else 0)

    @property
    def swarm(self) -> RecedingSearch:
        """The swarm that looks ahead."""
        return (self._under_chance if self.traits.stochastic else self._kept).swarm

    def first_root(self) -> StatesEnv:
        """Return the start of the episode."""
        return self._env.checked(self._env.reset(1, seed=self.settings.seed), 1)

    def check_size(self, root: StatesEnv) -> None:
        """Refuse a first swarm that would not fit in memory."""
        moves = BORROWED * (self._samples_per_step or 1)
        self.swarm.check_size(root, shape_for(moves, self.settings.n_walkers, None)[0])

    def can_decide_within(self, max_samples: int) -> bool:
        """Whether one more decision can be made without spending more than that in all."""
        if self._kept.has_plan and not self._env.uses_chance:
            return True
        sampler = self.swarm.dt
        longest = sampler.max_dt if sampler else max(self._longest_dt, 1)
        return self.budget.spent + 2 * longest <= max_samples

    def decide(self, root: StatesEnv, epoch: int, deadline: float | None) -> Decision:
        """Look ahead from ``root``, never in its own random future, for decision ``epoch``."""
        settings, budget, self._epoch = self.settings, self.budget, epoch
        rng = np.random.default_rng(make_key(settings.seed, "futures", epoch))
        imagined = self._imagined = imagine(self._env, root, draw_seeds(rng, 1))
        steps_left = settings.max_steps and max(settings.max_steps - self.steps, 1)
        self._prepare(imagined, deadline)
        if not self.traits.stochastic:
            self._open_budget(BORROWED, deadline)
            walkers = self._kept.search(imagined, budget, steps_left, rng)
            if settings.average_chance and self._env.uses_chance:
                self._open_budget(_MAY_BORROW, deadline)
                self.traits.stochastic = self._finds_chance(imagined, rng)
        if self.traits.stochastic:
            self._open_budget(_MAY_BORROW, deadline)
            walkers = self._under_chance.search(root, budget, steps_left, rng)
        decision = ask_root_model(
            self.root_model, root, walkers, self._env.action_space, not self.traits.stochastic
        )
        return decision._replace(dt=min(decision.dt, steps_left or decision.dt))

    def _prepare(self, root: StatesEnv, deadline: float | None) -> None:
        """Before a first search, learn the simulator's speed and pace, where they are needed."""
        if deadline is not None and self.budget.seconds_per_sample is None:
            self.forget()
            self._open_budget(BORROWED)
            self.swarm.start_from(root, 1, 0)
            self.swarm.extend(self.budget, 1)
        if self._paced_dt is None:
            self._open_budget(BORROWED, deadline)
            model, seed = self.swarm.model, self.settings.seed
            self._hold_for(choose_dt(self._env, model, root, seed, self.budget))

    def _chooses_dt(self) -> bool:
        settings = self.settings
        free = settings.dt is None and self._env.default_dt == 1 and not self._env.keeps_dt
        budgeted = settings.keep_swarm and self._samples_per_step is not None
        return free and budgeted and isinstance(self.swarm.model, CorrelatedContinuous)

    def _hold_for(self, dt: int | None) -> None:
        """Set the ``dt`` chosen by watching the simulator: None until then, 0 if it is given."""
        self._paced_dt = dt
        if dt != 0:
            for swarm in (*self._kept.swarms, self._under_chance.swarm):
                swarm.hold_for(dt or 1)

    def _open_budget(self, borrowed: int, deadline: float | None = None) -> None:
        """Allow what the steps played have earned, and ``borrowed`` decisions' worth more."""
        settings, sampler = self.settings, self.swarm.dt
        if sampler is None:
            dt = self.steps / self._epoch if self._epoch else 1.0
        else:
            dt = (sampler.min_dt + sampler.max_dt) / 2
        if self._samples_per_step is not None:
            # The loan counts in the longest move that the episode is sure to have.
            longest = max(self._longest_dt, sampler.min_dt if sampler else 1)
            longest = min(longest, settings.max_steps or longest)
            rate = self._samples_per_step * dt
            limit: float = self._samples_per_step * (self.steps + borrowed * longest)
        else:
            rate, limit = (settings.n_walkers or 1) * (settings.step_epochs or 1) * dt, math.inf
            if self.traits.stochastic:
                rate *= FEWEST_FUTURES
                limit = self.budget.spent + rate
        self.budget.open(min(limit, settings.max_samples or math.inf), rate, dt, deadline)

    def _finds_chance(self, root: StatesEnv, rng: np.random.Generator) -> bool:
        swarm = self._kept.swarm
        # Moves to try: the model's, from the root and from wherever running walkers stand.
        places = swarm.walkers.env_states.take(np.flatnonzero(swarm.walkers.running())[:32])
        starts = StatesEnv.merge_states([root.take(np.zeros(32)), places])
        moves = self._under_chance.swarm.draw_moves(starts, int(rng.integers(2**62)))
        trials = (starts, Plans(moves.actions[:, None], moves.dt[:, None]))
        first_time, self._audited = not self._audited, True
        path = swarm.leading_path()
        return chance_matters(self._env, root, path, trials, first_time, rng, self.budget)

    def count_move(self, dt: int) -> None:
        """Note a move of the episode, which earns samples for later decisions."""
        self.steps += dt
        self._longest_dt = max(self._longest_dt, dt)

    def forget(self) -> None:
        """Start the next search afresh, since reality did not go as simulated."""
        self._kept.forget()

    def anticipate(self, decision: Decision) -> StatesEnv | None:
        """Move the look-ahead to where the last decision should lead, and return that state.

        Returns None if nothing is kept for the next decision.
        """
        expected = self._simulate(decision)
        if expected is not None:
            self._kept.follow(np.asarray(decision.action), decision.dt, expected)
        return expected

    def keep_up(self, decision: Decision, real: StatesEnv) -> None:
        """Move the look-ahead to where the last decision led, unless that was not as simulated."""
        if self.traits.stochastic or not self.settings.keep_swarm:
            return
        expected = self._simulate(decision) if self._env.uses_chance else real
        if expected is None:
            return
        same_sight = np.array_equal(expected.observs, real.observs)
        if same_sight and expected.rewards[0] == real.rewards[0]:
            seeds = np.array([make_key(self.settings.seed, "root", self._epoch) % 2**31])
            root = imagine(self._env, real, seeds)
            self._kept.follow(np.asarray(decision.action), decision.dt, root)
        else:
            self.forget()
            self.traits.stochastic = self.settings.average_chance

    def _simulate(self, decision: Decision) -> StatesEnv | None:
        """Play the last decision in its imagined future, or else drop the look-ahead."""
        action, dt = np.asarray(decision.action), decision.dt
        self._open_budget(_MAY_BORROW)
        if self.traits.stochastic or not self.settings.keep_swarm or self.budget.left < dt:
            self.forget()
            return None
        outcome, taken = self._env.act(self._imagined.copy(), action, dt)
        self.budget.spent += taken
        return outcome

    def state_dict(self) -> dict[str, Any]:
        """Return what lasts from one decision to the next, apart from the samples spent."""
        return {
            "episode": {
                "stochastic": self.traits.stochastic,
                "audited": self._audited,
                "steps": self.steps,
                "longest_dt": self._longest_dt,
            },
            "paced_dt": self._paced_dt,
            "lookahead": self._kept.state_dict(),
            "under_chance": self._under_chance.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``."""
        episode = state["episode"]
        self._audited, self.steps = episode["audited"], episode["steps"]
        self._longest_dt, self.budget.spent = episode["longest_dt"], state["n_samples"]
        self._hold_for(state["paced_dt"])
        self._kept.load_state_dict(state["lookahead"])
        self._under_chance.load_state_dict(state["under_chance"])
        self.traits.stochastic = episode["stochastic"]


def _samples_per_step(settings: StepSettings, default: int) -> int | None:
    """Return the samples for each step played, or None if the swarm's shape is given whole."""
    n_walkers, epochs, given = settings.n_walkers, settings.step_epochs, settings.samples_per_step
    if given is not None:
        if n_walkers is not None and n_walkers > given:
            raise InvalidValueError(
                f"n_walkers={n_walkers} is more than samples_per_step={given} can move even "
                "once. Leave n_walkers out, or raise samples_per_step."
            )
        return given
    if n_walkers and epochs:
        return None
    if settings.keep_swarm:
        return max(default, n_walkers or 0)
    size, lead = shape_for(default * _FRESH_SWARM_COST, None, None)
    return (n_walkers or size) * (epochs or lead)
