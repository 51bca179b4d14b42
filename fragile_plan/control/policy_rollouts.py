"""Improving on a policy without ever falling below it, as in Bertsekas's fortified rollout."""

import numpy as np

from fragile_plan.control.budget import LARGEST_SWARM, Budget
from fragile_plan.control.kept_swarm import KeptSwarm
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.states import StatesEnv

# Moves to look ahead. Over few, a quick gain that ends in a fall would pass for an improvement.
_HORIZON = 256
# A challenge waits for samples for so many walkers, and for the savings of so many decisions.
_FEWEST_WALKERS, _WAIT = 8, 16
# Moves to search past the end of a plan that dies.
_PAST_A_DEATH = 32


class PolicyRollouts(KeptSwarm):
    """Keeps one plan, which the policy extends, and gives it up only for a better one."""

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
