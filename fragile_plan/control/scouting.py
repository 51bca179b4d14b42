"""Where the look-ahead sees no reward, a search with an archive of places finds it a line."""

import time
from typing import Any

import numpy as np

from fragile_plan.control.budget import Budget
from fragile_plan.control.kept_plans import KeptPlans
from fragile_plan.control.kept_swarm import BORROWED
from fragile_plan.control.segments import Line
from fragile_plan.envs.base import Environment
from fragile_plan.population.walkers import NO_LIMIT, StepWalkers
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.exploring import ExploringSearch
from fragile_plan.search.presets import explores
from fragile_plan.states import StatesEnv

# Decisions with no reward in sight before exploring: in a puzzle, and elsewhere.
_SHORT_WAIT, _LONG_WAIT = 8, 64


class ScoutedPlans(KeptPlans):
    """Follows a line without searching, to save up for a scout, which finds the next one."""

    def __init__(
        self, make_swarm: Any, settings: StepSettings, env: Environment, model: Any
    ) -> None:
        self._scout = ExploringSearch(env, model, settings.replace(explore=True))
        self._explores = explores(settings, model)
        super().__init__(make_swarm, settings)

    def reset(self) -> None:
        super().reset()
        # Decisions with no reward in sight, and how many more follow the line without a search.
        self._blind = self._coasting = 0

    def search(
        self, root: StatesEnv, budget: Budget, max_steps: int | None, rng: np.random.Generator
    ) -> StepWalkers:
        keeps = budget.saves and self._settings.keep_swarm
        if self.swarm.env.uses_chance or not (keeps if self._explores is None else self._explores):
            return super().search(root, budget, max_steps, rng)
        if self._coasting > 1 and self.has_plan:
            self._coasting -= 1
            return self._ranked(self.swarm)
        first = not self._n_searches and (self._explores or self.swarm.traits.puzzle)
        if (first or self._coasting) and self._explore(root, budget, max_steps):
            return self._ranked(self.swarm)
        walkers, traits = super().search(root, budget, max_steps, rng), self.swarm.traits
        eager, self._coasting = self._explores or traits.puzzle, 0
        if eager or traits.n_gains + traits.n_losses == 0:
            best = walkers.get_best_index()
            in_sight = walkers.merits()[best] > 0 or walkers.finished()[best]
            self._blind = 0 if in_sight else self._blind + 1
            if self._blind >= (_SHORT_WAIT if eager else _LONG_WAIT):
                self._blind, self._coasting = 0, max(self.swarm.lead // 2, 1)
        return walkers

    def _explore(self, root: StatesEnv, budget: Budget, max_steps: int | None) -> bool:
        """Put the swarm on the best line found, or else on the way to the newest place."""
        scout, swarm, self._coasting = self._scout, self.swarm, 0
        size = self._settings.n_walkers or max(int(min(budget.moves_left, 2**14) ** 0.5), 1)
        scout.reset()
        scout.start_from(root, size, self._n_searches)
        scout.limit_steps(max_steps)
        longest, allowed = 0, min(budget.left, 2 * BORROWED * budget.rate)
        while scout.propose() and not scout.env.uses_chance:
            # The swarm plays the line again, which must be paid for too.
            longest = max(longest, scout.walkers.states.steps.max())
            if 2 * size * budget.dt + longest > min(budget.left, allowed - scout.n_samples):
                break
            started, before = time.perf_counter(), scout.n_samples
            scout.run_epoch()
            budget.charge(scout.n_samples - before, started)
            gained = scout.best_path()[0].merit > 0 and not scout.is_whole()
            if not (before or self._explores) and (gained or not scout.least_cost()[1]):
                self._blind = -NO_LIMIT  # Rewards show at once, so the swarm needs no help.
                return False
            if gained:
                break
        (end, node), tree = scout.best_path(), scout.tree
        arrived = scout.is_whole() and (end.merit > 0 or scout.traits.living_costs)
        if (lost := not arrived and end.merit <= 0) and scout.archive is not None:
            node = scout.archive.newest_node()
        path = tree.nodes_to(node)
        if not 0 < tree.dts[path].sum() <= budget.left or scout.env.uses_chance:
            return False
        self._start(swarm, root, 1, max_steps)
        swarm.replay(Line(*tree.path(node), tree.rewards[path], arrived), budget)
        swarm.resize(size)
        self._stale, self._coasting = False, (lost or arrived) * (len(path) + 1)
        return True

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"blind": self._blind, "coasting": self._coasting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._blind, self._coasting = state["blind"], state["coasting"]
