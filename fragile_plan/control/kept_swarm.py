"""Looking ahead in a simulator without chance, where what was simulated stays true."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.control.budget import LARGEST_SWARM, Budget, shape_for
from fragile_plan.control.planner import Planner
from fragile_plan.control.receding import SOONER, SegmentSearch
from fragile_plan.population.walkers import NO_LIMIT, StepWalkers
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.restarts import MOST_CAUTION
from fragile_plan.states import StatesEnv

# The look-ahead is what so many decisions' worth of samples pay for: the default loan, less what
# is held back in case the simulator turns out to have chance in it.
BORROWED = 28
# Where living costs, moves to search past a goal in case a better one lies beyond.
_PAST_THE_GOAL = 24
# Moves between two looks at how far it pays to search.
_STRIDE = 4
# Simulator steps to look ahead at the least, where only a goal can pay and none is in sight, or
# where walkers die. Once a kept swarm is that far ahead, staying so costs no more than being near.
_FAR = 128
# When every walker has died, the share of the way to that death spent saving up for a new search.
_RESCUE_WAIT = 0.2
# The most walkers, as a multiple of the moves that one decision can pay for.
_MOST_WALKERS = 3
# Resizing loses walkers at random, so it waits until the size is off by this share, or in a first
# search until the samples left over those needed leave this range. One resize grows it so much.
_RESIZE, _FIT, _MOST_GROWTH = 0.06, (0.9, 1.3), 1.5
# A cheaper way to a prize is sought among those up to this many times as long.
_DETOUR = 3
# Moves to look ahead. Over few, a quick gain that ends in a fall would pass for an improvement.
_HORIZON = 256
# A challenge waits for samples for so many walkers, and for the savings of so many decisions.
_FEWEST_WALKERS, _WAIT = 8, 16
# Moves to search past the end of a plan that dies.
_PAST_A_DEATH = 32


def _capped(size: float, budget: Budget) -> int:
    return max(int(min(size, _MOST_WALKERS * budget.rate / budget.dt, LARGEST_SWARM)), 1)


def _prize(walkers: StepWalkers) -> float:
    """Return what the best walker gained by its last move, if anything."""
    return max(walkers.sign * walkers.env_states.rewards[walkers.get_best_index()], 0.0)


class KeptSwarm(Planner):
    """Keeps a swarm ahead of the root, and has a fresh one challenge it when samples are spare."""

    swarm: SegmentSearch

    def __init__(self, make_swarm: Callable[[], SegmentSearch], settings: StepSettings) -> None:
        self._settings = settings
        self.swarm = make_swarm()
        self._rival = make_swarm()
        self._stay_ahead = settings.revise and settings.keep_swarm
        self.reset()

    def reset(self) -> None:
        self.swarm.reset()
        self._rival.reset()
        self._n_searches = 0
        self.forget()

    def forget(self) -> None:
        self._kept = False

    @property
    def swarms(self) -> tuple[SegmentSearch, SegmentSearch]:
        return self.swarm, self._rival

    @property
    def has_plan(self) -> bool:
        return self._kept and self.swarm.lead > 0

    def search(
        self, root: StatesEnv, budget: Budget, max_steps: int | None, rng: np.random.Generator
    ) -> StepWalkers:
        settings, swarm = self._settings, self.swarm
        rate = budget.rate / budget.dt
        n_walkers, lead = settings.n_walkers, settings.step_epochs
        if n_walkers is None or lead is None:
            moves = BORROWED * rate if settings.keep_swarm else rate
            _, lead = shape_for(moves, n_walkers, lead)
            if not self._kept:
                swarm.limit_steps(max_steps)
                ahead = self._moves_in_episode(swarm, budget)
                epochs = ahead if ahead < lead else settings.step_epochs
                n_walkers, depth = shape_for(min(moves, budget.moves_left), n_walkers, epochs)
                if 2 * budget.moves_left < moves and settings.n_walkers is None:
                    lead = min(lead, depth)  # With the loan spent, the rest is made up later.
        if self._kept:
            swarm.limit_steps(max_steps)
            free = settings.n_walkers is None
            if free and (wanted := self._wanted_lead(swarm, lead)) > swarm.lead:
                self._fit_size(budget, rate, max(wanted, lead))
        else:
            self._start(swarm, root, n_walkers, max_steps)
        self._extend(swarm, budget, lead, grow=not self._kept and settings.keep_swarm)
        if settings.revise and (self._kept or swarm.walkers.env_states.oobs.all()):
            self._revise(root, budget, lead, max_steps)
        return self._ranked(self.swarm)

    def _start(
        self, swarm: SegmentSearch, root: StatesEnv, size: Any, steps: int | None, caution: int = 0
    ) -> None:
        self._n_searches += 1
        swarm.start_from(root, size, self._n_searches, caution)
        swarm.limit_steps(steps)

    def _extend(self, swarm: SegmentSearch, budget: Budget, lead: int, grow: bool) -> None:
        """Look ``lead`` moves ahead. If ``grow``, samples that shared moves save buy walkers."""
        settings = self._settings
        chance_before = swarm.env.uses_chance
        # In strides, because finding a goal or meeting chance changes how far it pays to look.
        while swarm.env.uses_chance == chance_before or not settings.average_chance:
            wanted, epoch, spent = self._wanted_lead(swarm, lead), swarm.n_epochs, budget.spent
            target = min(wanted, swarm.lead + _STRIDE)
            swarm.extend(budget, target, stay_ahead=self._stay_ahead)
            if swarm.lead < target or swarm.n_epochs == epoch:
                return
            wanted = min(wanted, self._moves_in_episode(swarm, budget))
            if grow and settings.n_walkers is None and _STRIDE < swarm.lead < wanted:
                cost = (budget.spent - spent) / (swarm.n_epochs - epoch) * (wanted - swarm.lead)
                if cost > 0 and not _FIT[0] < budget.left / cost < _FIT[1]:
                    size = swarm.walkers.n_walkers * min(budget.left / cost, _MOST_GROWTH)
                    swarm.resize(_capped(size, budget))

    @staticmethod
    def _moves_in_episode(swarm: SegmentSearch, budget: Budget) -> int:
        """Return the most moves that the episode can still have, as far as is known."""
        time_limit = swarm.env.max_episode_steps or NO_LIMIT
        return math.ceil(min(swarm.walkers.max_steps, time_limit) / budget.dt)

    def _wanted_lead(self, swarm: SegmentSearch, lead: int) -> int:
        goal, settings, traits = self._moves_to_goal(swarm), self._settings, swarm.traits
        if not settings.keep_swarm:
            return lead
        if goal is None or not traits.living_costs:
            blind = (traits.seeking or traits.n_deaths) and not traits.puzzle
            free = not settings.step_epochs
            return max(lead, _FAR // swarm.dt.max_dt) if blind and free and swarm.dt else lead
        walkers = swarm.walkers
        merits = walkers.merits()
        paid = merits[walkers.get_best_index()] - _prize(walkers)
        # Those who have paid less than the best did for its prize may yet get it cheaper.
        hopeful = (merits[walkers.running()] > paid).any()
        return lead if hopeful else min(lead, goal + _PAST_THE_GOAL)

    def _moves_to_goal(self, swarm: SegmentSearch) -> int | None:
        """Return the length of the best walker's path if it has finished."""
        walkers = swarm.walkers
        if not walkers.finished().any():
            return None
        best = walkers.get_best_index()
        if walkers.env_states.oobs[best] or not walkers.finished()[best]:
            return None
        return len(swarm.tree.nodes_to(walkers.states.id_walkers[best]))

    def _fit_size(self, budget: Budget, rate: float, lead: int) -> None:
        """Size the swarm so that it is ``lead`` ahead, with nothing spare, some decisions on."""
        swarm = self.swarm
        if not swarm.walkers.running().any():
            return
        window = lead / 2  # Decisions.
        size = (budget.moves_left + rate * window) / (lead - swarm.lead + window)
        size = _capped(size, budget)
        if abs(size - swarm.walkers.n_walkers) > _RESIZE * size:
            swarm.resize(size)

    def _revise(self, root: StatesEnv, budget: Budget, lead: int, max_steps: int | None) -> None:
        """Search again from the root, which a kept swarm never does, and keep the better swarm."""
        swarm, rate = self.swarm, budget.rate / budget.dt
        walkers, goal = swarm.walkers, self._moves_to_goal(swarm)
        doomed = walkers.env_states.oobs.all()
        if goal is not None:
            # A prize might be had more cheaply by a slower way, but not a mere end to the costs.
            lead = min(lead, _DETOUR * goal) if walkers.living_costs and _prize(walkers) else goal
        elif doomed:
            lead = min(lead, swarm.lead + max(swarm.lead // 4, _STRIDE))
        else:
            lead = swarm.lead
        size = self._settings.n_walkers
        if size is None:
            size = _capped(budget.moves_left / lead, budget)
            # Wait for enough samples to beat the search that is being challenged. A rescue
            # cannot wait long, since every move played narrows the ways out.
            decisions = _RESCUE_WAIT * swarm.lead if doomed else BORROWED - 2
            if size < _capped(min(2 * rate, decisions * rate / lead), budget):
                return
        self._challenge(root, budget, size, lead, max_steps)

    def _challenge(
        self, root: StatesEnv, budget: Budget, size: int, lead: int, max_steps: int | None
    ) -> None:
        swarm, rival, doomed = self.swarm, self._rival, self.swarm.walkers.env_states.oobs.all()
        if size * lead > budget.moves_left:
            return
        caution = MOST_CAUTION if doomed else swarm.restarts.caution
        self._start(rival, root, size, max_steps, caution)
        self._extend(rival, budget, lead, grow=True)
        whole = rival.lead >= lead or self._moves_to_goal(rival) is not None
        outlives = doomed and rival.lead > swarm.lead
        if (whole or outlives) and self._standing(rival) > self._standing(swarm):
            self.swarm, self._rival = rival, swarm

    def _ranked(self, swarm: SegmentSearch) -> StepWalkers:
        swarm.walkers.read_first_moves(swarm.tree, SOONER if self._settings.prefer_sooner else None)
        return swarm.walkers

    def _standing(self, swarm: SegmentSearch) -> list[float]:
        walkers = self._ranked(swarm)
        best = walkers.get_best_index()
        # The last tie-break counts walkers, which says nothing between swarms.
        keys = walkers.ranking_keys()[: -1 if self._settings.prefer_sooner else None]
        return [round(float(k[best]), 9) if math.isfinite(k[best]) else -math.inf for k in keys]

    def _nodes_after(self, action: np.ndarray, dt: int) -> np.ndarray:
        """Return the path of the best walker that begins so, or else of any. It may be empty."""
        walkers = self.swarm.walkers
        states = walkers.states
        same_action = (states.init_actions == action).reshape(states.n, -1).all(axis=1)
        agreed = same_action & (states.init_dts == dt)
        if not agreed.any():
            return np.zeros(0, dtype=np.int64)
        best = walkers.get_best_index()
        row = best if agreed[best] else agreed.argmax()
        return self.swarm.tree.nodes_to(states.id_walkers[row])

    def plan_after(self, action: np.ndarray, dt: int) -> tuple[np.ndarray, np.ndarray]:
        path, tree = self._nodes_after(action, dt), self.swarm.tree
        return (tree.actions[path], tree.dts[path]) if len(path) else super().plan_after(action, dt)

    def follow(self, action: np.ndarray, dt: int, root: StatesEnv) -> None:
        path = self._nodes_after(action, dt)
        self._kept = len(path) > 0 and self.swarm.move_root(int(path[0]), root)

    def state_dict(self) -> dict[str, Any]:
        return {
            "scout": self.swarm.state_dict(),
            "rival": self._rival.state_dict(),
            "kept": self._kept,
            "n_searches": self._n_searches,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.swarm.load_state_dict(state["scout"])
        self._rival.load_state_dict(state["rival"])
        self._kept, self._n_searches = state["kept"], state["n_searches"]


class PolicyRollouts(KeptSwarm):
    """Improves on a policy without ever falling below it, as in Bertsekas's fortified rollout.

    It keeps one plan, which the policy extends, and gives it up only for a better one.
    """

    def depart(self) -> None:
        """Ask the policy again, which reacts to the real state as no old plan can."""
        self.forget()

    def search(
        self, root: StatesEnv, budget: Budget, max_steps: int | None, rng: np.random.Generator
    ) -> StepWalkers:
        swarm, rival, settings = self.swarm, self._rival, self._settings
        if not self._kept:
            self._start(swarm, root, 1, max_steps)
        swarm.limit_steps(max_steps)
        horizon = settings.step_epochs or _HORIZON
        swarm.extend(budget, horizon)
        lead = min(swarm.lead + _PAST_A_DEATH * int(swarm.walkers.env_states.oobs[0]), horizon)
        size = int(min(budget.moves_left / max(lead, 1), settings.n_walkers or LARGEST_SWARM))
        enough = max(_FEWEST_WALKERS, _WAIT * budget.rate / budget.dt / horizon)
        if size >= ((settings.n_walkers or enough) if budget.saves and self._kept else 2):
            # Its first walker plays the plan again, so the others can branch off anywhere along it.
            self._start(rival, root, size, max_steps)
            rival.extend(budget, lead, guide=swarm.leading_path()[0])
            rival.resize(1)
            if self._rival_is_better():
                self.swarm, self._rival = rival, swarm
        return self._ranked(self.swarm)

    def _rival_is_better(self) -> bool:
        swarm, rival = self.swarm, self._rival
        if rival.lead < swarm.lead and rival.walkers.running()[0]:
            return False  # It ran out of samples.
        earns_more = rival.walkers.merits()[0] > swarm.walkers.merits()[0]
        return earns_more and self._standing(rival) > self._standing(swarm)
