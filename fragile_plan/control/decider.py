"""From a real state to a decision: time that has passed, commands on their way, and a search."""

import functools
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fragile_plan.control.array_roots import ArrayRoots
from fragile_plan.control.array_sampling import ArraySampling
from fragile_plan.control.commands import SentCommands
from fragile_plan.control.competition import Competition
from fragile_plan.control.contestants import FarContestant, NearContestant, TreeContestant
from fragile_plan.control.controller import Controller, Moment
from fragile_plan.control.decision import Decision
from fragile_plan.control.host_sampling import HostSampling
from fragile_plan.control.long_moves import LongMoves
from fragile_plan.control.roots import Roots
from fragile_plan.control.sampling import Sampling
from fragile_plan.control.sampling_controller import SamplingController
from fragile_plan.control.tree_controller import TreeController
from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.base import Environment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.planners.auto import resolve_planner
from fragile_plan.planners.base import Planner
from fragile_plan.planners.bold_and_fine import BoldAndFine
from fragile_plan.planners.budget import Budget
from fragile_plan.planners.futures import make_seed
from fragile_plan.planners.sampled_or_steered import SampledOrSteered
from fragile_plan.planners.sizing import resting_action
from fragile_plan.runs.settings import StepSettings

# Over more steps than this, every member's prediction goes astray, and tells nothing.
_LONGEST_PREDICTION = 64


class _Start(NamedTuple):
    """Where and when a new command can first act: once those on their way have."""

    root: Any
    moment: Moment
    delay: int
    is_alive: bool
    member: int  # The model of an ensemble that predicts,
    seed: int  # and the future in which it does.


class Decider:
    """Holds all that lasts between the decisions of one episode.

    Attributes:
        planner: The one that was asked for, or that decides where no contest is held.
        commands: Those sent, once a decision has needed to know them.
        n_due: The steps that the last decision asked to be played, if they have yet to be counted.
    """

    def __init__(self, env: Environment, model: Any, settings: StepSettings) -> None:
        self.env = env
        self.settings = settings
        self.budget = Budget()
        self.roots = (
            ArrayRoots(env, settings) if isinstance(env, Dynamics) else Roots(env, settings)
        )
        self.planner, holds_contests = resolve_planner(env, model, settings)
        self.controller: Controller
        if isinstance(self.planner, Planner):
            self.controller = SamplingController(
                self._sampling(self.planner), settings, self.budget
            )
        else:
            self.controller = TreeController(self.roots, model, settings, self.budget)
        if holds_contests:
            self.controller = self._competition(self.controller)
        self._learns = env.n_members > 1 and settings.reweight and isinstance(self.planner, Planner)
        self.reset()

    def _sampling(self, planner: Planner) -> Sampling:
        if isinstance(self.roots, ArrayRoots):
            return ArraySampling(self.roots, planner, self.settings)
        return HostSampling(self.roots, planner, self.settings)

    def _competition(self, usual: Controller) -> Competition:
        settings = self.settings
        tree = usual
        if not isinstance(tree, TreeController):
            tree = TreeController(self.roots, None, settings, self.budget)
        planner = SampledOrSteered(sampler=BoldAndFine())
        near = SamplingController(
            self._sampling(planner), settings, self.budget, NearContestant.reach
        )
        span = FarContestant.span if isinstance(self.env.action_space, spaces.Box) else 1
        far = LongMoves(self._sampling(planner), settings, self.budget, FarContestant.reach, span)
        others = {"near": NearContestant(near), "far": FarContestant(far)}
        return Competition(self.roots, TreeContestant(tree), others, usual)

    def reset(self) -> None:
        self.budget.reset()
        self.controller.reset()
        self.commands: SentCommands | None = None
        self.n_due = 0
        self._moved = 0
        self._last_root: Any = None

    def change_stops(self, settings: StepSettings) -> None:
        self.settings = settings
        self.controller.change_stops(settings)

    def pass_steps(self, count: int, root: Any) -> None:
        """Take note that ``count`` real steps have led from the last root to this one."""
        self._moved += count
        if self.commands is not None:
            acted = self.commands.pass_steps(count)
            if self._learns and 0 < count <= _LONGEST_PREDICTION and self._last_root is not None:
                self.controller.learn(self._last_root, acted, root)
        self._last_root = root

    def decide(
        self, root: Any, params: Any, epoch: int, delay: int, deadline: float | None
    ) -> Decision:
        """Decide for when ``delay`` commands have acted from ``root``. Call it in ``giving``."""
        start = self._begin(root, epoch, delay, deadline)
        decision = self.controller.decide(start.root, start.moment)
        return self._send(decision, start, params)

    def warm_up(self, root: Any, params: Any, epoch: int, seconds: float | None) -> Decision:
        """Decide with no deadline, and get ready for decisions that may take ``seconds``."""
        start = self._begin(root, epoch, self.settings.delay, None)
        decision = self.controller.warm_up(start.root, start.moment, seconds)
        return self._send(decision, start, params)

    def _begin(self, root: Any, epoch: int, delay: int, deadline: float | None) -> _Start:
        settings = self.settings
        self.budget.begin_decision()
        self._last_root = root
        commands = self._commands_at(root, delay)
        moved = self._moved
        seed = make_seed(settings.seed, "prediction", epoch)
        member = int(self.controller.member_weights().argmax())
        is_alive = True
        last_action = None
        if commands is not None:
            moved = max(moved + delay - commands.n_pending, 0)
            if delay:
                root, is_alive = self.roots.advance(root, commands.pending(delay), member, seed)
                self.budget.spent += delay
            if settings.max_rate is not None:
                last_action = commands.last_before(delay)
        steps_left = self.budget.steps_left(settings.max_steps)
        if steps_left is not None:
            steps_left = max(steps_left - delay, 1)
        moment = Moment(epoch, moved, steps_left, deadline, last_action)
        return _Start(root, moment, delay, is_alive, member, seed)

    def _send(self, decision: Decision, start: _Start, params: Any) -> Decision:
        """Take the plan to be sent, and give it what the controller could not know."""
        self._moved = 0
        if self.commands is not None:
            self.commands.send(decision.actions, start.delay)
        decision.feasible = decision.feasible and start.is_alive
        decision.predict = functools.partial(self._predict, start, params, decision.actions)
        return decision

    def _commands_at(self, root: Any, delay: int) -> SentCommands | None:
        """Return the commands sent, if anything depends on them. They are read from a device."""
        if self.commands is None and (delay or self._learns or self.settings.max_rate is not None):
            resting = self.roots.resting_action(root)
            if resting is None:
                form = ActionFormat(self.env.action_space, self.env.name)
                resting = resting_action(self.planner, form)
            self.commands = SentCommands(resting)
        return self.commands

    def _predict(self, start: _Start, params: Any, actions: np.ndarray) -> Any:
        with self.roots.giving(start.root, params):
            return self.roots.predict(start.root, actions, start.member, start.seed)

    def state_dict(self) -> dict[str, Any]:
        return {
            "controller": self.controller.state_dict(),
            "commands": None if self.commands is None else self.commands.state_dict(),
            "n_due": self.n_due,
            "moved": self._moved,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.controller.load_state_dict(state["controller"])
        if state["commands"] is not None:
            self.commands = SentCommands.from_state_dict(state["commands"])
        self.n_due = state["n_due"]
        self._moved = state["moved"]
