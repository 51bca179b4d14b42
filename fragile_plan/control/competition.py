"""The default: several planners compete, and the budget goes to whichever pays.

    at the first decision, and ever more rarely after it:
        each contestant shows a path from the root, on samples that were borrowed or saved
        the one whose path earns the most takes the lead
    the leader makes the decisions, on all the samples but those saved for the next contest
    if a plan swarm's returns fall by half and stay there, the tree takes over

No rule says which planner suits a task. Their simulated returns do.
"""

import dataclasses
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from fragile_plan.control.claims import Claim, ranking
from fragile_plan.control.contestants import Contestant, TreeContestant
from fragile_plan.control.controller import Controller, Moment
from fragile_plan.control.decision import Decision
from fragile_plan.control.roots import Roots
from fragile_plan.control.slump import Slump
from fragile_plan.planners.futures import imagine, make_seed
from fragile_plan.planners.sizing import samples_per_step
from fragile_plan.population.traits import Traits
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.runs.settings import StepSettings
from fragile_plan.states import StatesEnv

_TREE = "tree"
_NEAR = "near"
# Decisions' worth of samples that a contest takes besides the shares, to play the paths shown.
_UPKEEP = 1
# The first contest waits until this share of its samples can be borrowed.
_LEAST_AFFORDABLE = 0.6
# A contest is not worth its samples unless the episode goes on for so many times their worth.
_WORTHWHILE = 2
# Paths are compared over at least so many moves, so that where they lead counts too.
_MOVES_COMPARED = 120
# A contest needs so many times the time of its searches, and a second more for loading code.
_TIME_MARGIN = 3
_LOADING_SECONDS = 1.0
# The share of its samples that the tree saves after a slump. It needs time to learn the way out.
_TAX_AFTER_SLUMP = 0.06
# With fewer moves left than this, its slow start would not be repaid.
_MOVES_TO_RECOVER = 200


class Competition(Controller):
    """Lets one of several controllers decide.

    Args:
        tree, others: The contestants. Of equal paths, the earlier one's wins.
        usual: Decides where no contest can be held, for want of time or of suitable arrays.
    """

    def __init__(
        self,
        roots: Roots,
        tree: TreeContestant,
        others: Mapping[str, Contestant],
        usual: Controller,
    ) -> None:
        super().__init__(usual.settings, usual.budget)
        self._roots = roots
        self._env = roots.env
        self._tree = tree.controller
        self._contestants: dict[str, Contestant] = {_TREE: tree, **others}
        self._usual = usual
        self._controllers = {name: each.controller for name, each in self._contestants.items()}
        if usual is not self._tree:
            self._controllers["usual"] = usual
        self._samples_per_step = samples_per_step(self._env, self.settings)
        self.reset()

    def reset(self) -> None:
        for controller in self._controllers.values():
            controller.reset()
        self._order: list[str] = []  # The leader, then the others as their turns will come.
        self._tax = 0.0  # The share of the samples that is saved for the next contest.
        self._dt = 1
        self._slump = Slump()

    @property
    def _leader(self) -> Controller:
        return self._controllers[self._order[0]] if self._order else self._usual

    def _leads(self, name: str) -> bool:
        return bool(self._order) and self._order[0] == name

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return self._leader.traits

    @property
    def walkers(self) -> StepWalkers:
        return self._leader.walkers

    @property
    def tree(self) -> Tree:
        """The tree of the last look-ahead that had one."""
        return self._tree.tree

    def forget_plan(self) -> None:
        self._leader.forget_plan()

    def check_start(self, start: StatesEnv) -> None:
        self._usual.check_start(start)

    def can_decide_within(self, max_samples: int) -> bool:
        return self._leader.can_decide_within(max_samples)

    def is_short_of_samples(self) -> bool:
        return self._leader.is_short_of_samples()

    def change_stops(self, settings: StepSettings) -> None:
        super().change_stops(settings)
        for controller in self._controllers.values():
            controller.change_stops(settings)

    def anticipate(self, decision: Decision) -> None:
        self._leader.anticipate(decision)

    def keep_up(self, decision: Decision, real: StatesEnv) -> None:
        self._leader.keep_up(decision, real)

    def warm_up(self, root: Any, moment: Moment, seconds: float | None) -> Decision:
        if seconds is None and self._may_compete(root):
            decision = self.decide(root, moment)
            self._tree.stay(root)
            return decision
        self._hand_to_the_usual()
        return self._leader.warm_up(root, moment, seconds)

    def decide(self, root: Any, moment: Moment) -> Decision:
        if not (self._may_compete(root) and self._has_time(moment)):
            self._hand_to_the_usual()
            return self._leader.decide(root, moment)
        if self._slump.is_lasting and self._has_time_to_recover(moment):
            self._hand_to_the_tree()
        if self._order:
            entrants = self._order[:2]
            is_due = len(entrants) > 1 and self._save_for(self._cost_of(entrants), moment)
        else:
            entrants = list(self._contestants)
            is_due = self._in_hand() >= _LEAST_AFFORDABLE * self._cost_of(entrants)
        # Where every path dies at once, there is nothing to compare. Plans find the way out.
        needs_tree = is_due or self._leader is self._tree
        if needs_tree and self._env.unwrapped.is_forbidden(self._roots.walker(root)):
            self._hand_to_the_usual()
            is_due = False
        if is_due:
            self.budget.reserved = 0.0
            return self._contest(root, moment, entrants)
        decision = self._leader.decide(root, moment)
        if self._order and not self._leads(_TREE):
            self._slump.note(self.settings.sign * float(decision.value))
        return decision

    def _may_compete(self, root: Any) -> bool:
        """Under ``max_samples``, nothing that is borrowed or saved may ever pay off."""
        return self.settings.max_samples is None and self._roots.suit_a_tree(root)

    def _hand_to_the_usual(self) -> None:
        """A leader was chosen for the situation, and without contests nobody could replace it."""
        if self._leader is not self._usual:
            self._usual.forget_plan()
        self._order = []
        self._slump = Slump()
        self.budget.reserved = 0.0

    def _has_time_to_recover(self, moment: Moment) -> bool:
        """Near the end, plans are worth less merely for being shorter."""
        return (moment.steps_left or math.inf) > _MOVES_TO_RECOVER * self._dt

    def _hand_to_the_tree(self) -> None:
        """A short look-ahead can lead into a trap, as when a runner lands on its back.

        From there no path in a contest is long enough to show that getting out would pay.
        """
        self._tree.forget_plan()
        self._crown([_TREE, self._order[0]])
        self._tax = _TAX_AFTER_SLUMP
        self.budget.reserved = 0.0

    def _has_time(self, moment: Moment) -> bool:
        if moment.deadline is None:
            return True
        seconds_left = moment.deadline - time.perf_counter() - _LOADING_SECONDS
        samples = self._cost_of(self._order[:2] or list(self._contestants))
        return seconds_left > _TIME_MARGIN * samples * (self.budget.seconds_per_sample or math.inf)

    def _in_hand(self) -> float:
        limit = self.budget.limit_of(self.settings, self._samples_per_step, self._dt)
        return limit - self.budget.spent

    def _share_of(self, name: str) -> float:
        return 1.0 if self._leads(name) else self._contestants[name].share

    def _cost_of(self, entrants: list[str]) -> float:
        return (sum(map(self._share_of, entrants)) + _UPKEEP) * self._samples_per_step * self._dt

    def _save_for(self, cost: float, moment: Moment) -> bool:
        """Hold back this decision's part of a contest's ``cost``. Return whether all is saved."""
        budget = self.budget
        steps_to_save = (cost - budget.reserved) / (self._tax * self._samples_per_step)
        steps_of_use = (moment.steps_left or math.inf) - steps_to_save
        if steps_of_use * self._samples_per_step < _WORTHWHILE * cost:
            budget.reserved = 0.0
        else:
            budget.reserved += self._tax * self._samples_per_step * moment.moved
        return budget.reserved >= cost

    def _contest(self, root: Any, moment: Moment, entrants: list[str]) -> Decision:
        """Let each of ``entrants`` show a path, and the best one decide."""
        seed = make_seed(self.settings.seed, "contest", moment.epoch)
        start = imagine(self._env, self._roots.walker(root), np.array([seed]))
        if not self._order:
            self._hold_for(self._tree.choose_dt(start, moment))
        affordable = min(self._in_hand() / self._cost_of(entrants), 1.0)
        decisions = {}
        claims: dict[str, Claim] = {}
        for name in entrants:
            contestant = self._contestants[name]
            claims[name] = Claim(self._env, start, self.budget, moment.steps_left)
            if self._leads(name):
                contestant.move_on(moment.moved)
                claims[name].is_proven = True
            else:
                leaders_plan = claims[self._order[0]].actions if self._order else None
                contestant.enter(root, leaders_plan)
            samples = self._share_of(name) * affordable * self._samples_per_step * self._dt
            decisions[name] = contestant.show(root, moment, claims[name], samples)
        self._crown(self._best_first(claims, moment.steps_left))
        self._drop_the_reckless(claims)
        return decisions[self._order[0]]

    def _best_first(self, claims: Mapping[str, Claim], steps_left: int | None) -> list[str]:
        n_steps = min(steps_left or math.inf, _MOVES_COMPARED * self._dt)
        favourite = self._favourite(claims)
        # A short path may be a lunge that ends in a fall. The tree has seen how often moves kill.
        traits = self._tree.traits
        hazard = min(traits.n_deaths / max(traits.n_moves * self._dt, 1), 1.0)
        return ranking(claims, favourite, int(n_steps), self.settings.minimize, hazard)

    def _favourite(self, claims: Mapping[str, Claim]) -> str | None:
        """Return the leader. At first it is the near swarm, if there are costs to bring down.

        Its path is made on a third of the samples that it would have, and understates it.
        """
        if self._order:
            return self._order[0]
        near = claims[_NEAR]
        value = near.standing(near.n_steps, self.settings.sign).value
        return _NEAR if value < 0 else None

    def _hold_for(self, dt: int) -> None:
        self._dt = dt
        for contestant in self._contestants.values():
            contestant.hold_for(dt)

    def _crown(self, best_first: list[str]) -> None:
        winner, *losers = best_first
        has_held = self._leads(winner)
        self._tax = self._tax / 2 if has_held else self._contestants[winner].first_tax
        if not has_held:
            self._slump = Slump()
        waiting = [name for name in self._order if name not in best_first]
        # Once looking far has paid, precision may. So the near swarm is always the next to try.
        self._order = [winner, *sorted([*waiting, *losers], key=lambda name: name != _NEAR)]

    def _drop_the_reckless(self, claims: Mapping[str, Claim]) -> None:
        """One that died where the leader lived on would die in earnest, if it ever won."""
        leader = claims[self._order[0]]
        if leader.is_dead:
            return
        for name, claim in claims.items():
            if claim.is_dead and claim.n_steps <= leader.n_steps and name != _TREE:
                self._order.remove(name)

    def state_dict(self) -> dict[str, Any]:
        return {
            "contestants": {name: each.state_dict() for name, each in self._controllers.items()},
            "order": list(self._order),
            "tax": self._tax,
            "dt": self._dt,
            "slump": dataclasses.asdict(self._slump),
            "reserved": self.budget.reserved,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state["contestants"].items():
            self._controllers[name].load_state_dict(saved)
        self._order = list(state["order"])
        self._tax = state["tax"]
        self._dt = state["dt"]
        self._slump = Slump(**state["slump"])
        self.budget.reserved = state["reserved"]
