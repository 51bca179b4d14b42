"""Keeping plans as well as states: repair where reality departs, and refinement where it does not.

Both are a *pass*: a search from the real root, in which one walker follows the best plan so far.
"""

import math
from typing import Any

import numpy as np

from fragile_plan.control.budget import LARGEST_SWARM, Budget
from fragile_plan.control.kept_swarm import KeptSwarm
from fragile_plan.control.segments import Line
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.states import StatesEnv

# Plans that a pass starts from, and the walkers that it needs for each.
_LINES, _WALKERS_A_LINE = 3, 8
# Walkers with which a pass that refines gains nothing by waiting for more.
_AMPLE = 48
# The share of a plan that is followed blindly while samples are saved for the next pass: where
# reality departs, where it does not, and of the part that a replay has shown to hold.
_WAIT_STALE, _WAIT_EXACT, _WAIT_SOUND = 1 / 12, 0.2, 0.25
# A pass's look-ahead over the square root of its budget: when it holds a place, and otherwise.
_HOLDING_DEPTH, _DEPTH = 0.3, 0.77
_SHORTEST, _FURTHEST = 12, 256
# Parts in a plan's length by which a pass looks past it: to a goal, which reality may take longer
# to reach, and where there is none yet.
_SLACK, _GROWTH = 8, 32
# A replay that ends this near to its walker, in spreads of the swarm, shows the swarm still true.
_NEAR = 0.1


class KeptPlans(KeptSwarm):
    """Extends the kept swarm while its states are true, and otherwise makes passes."""

    def forget(self) -> None:
        super().forget()
        self._stale, self._waited = False, 0

    def depart(self) -> None:
        """Note that the real state is not the one from which the walkers set out."""
        self._stale = self._kept

    @property
    def has_plan(self) -> bool:
        return super().has_plan and not self._stale

    def search(
        self, root: StatesEnv, budget: Budget, max_steps: int | None, rng: np.random.Generator
    ) -> StepWalkers:
        swarm, traits = self.swarm, self.swarm.traits
        may_refine = self._settings.revise and swarm.variation is not None
        self._stale &= self._kept
        if not self._kept or not (self._stale or may_refine):
            return super().search(root, budget, max_steps, rng)
        lines = swarm.best_lines(_LINES)
        best, sound = lines[0], None
        at_top = swarm.at_top(best)
        traits.holding |= bool(at_top[-math.ceil(len(at_top) / 4) :].all())
        settled = may_refine and (self._ends_costs(best) or traits.holding)
        if self._stale and (traits.n_deaths or not settled):
            sound, near = self._verify(root, best, budget, max_steps)
        else:
            near = True
        if near and not settled:
            self._waited = 0
            return super().search(root, budget, max_steps, rng)

        self._waited += 1
        lead = self._horizon(best, settled, budget, max_steps)
        patience = math.inf if sound is None else _WAIT_SOUND * sound
        if settled or traits.seeking:
            share = _WAIT_STALE if self._stale else _WAIT_EXACT
            ample = budget.moves_left >= _AMPLE * lead
            patience = 0 if ample else min(patience, share * len(best.dts))
        due = self._waited >= patience or not budget.saves or traits.puzzle
        # A plan that is still true is not given up for a pass too poor to play it again.
        if due and (self._stale or budget.moves_left >= 2 * lead):
            self._pass(root, lines, budget, lead, max_steps)
        return self._ranked(self.swarm)

    def _ends_costs(self, line: Line) -> bool:
        """Whether ``line`` reaches a goal, which it would pay to reach sooner or more cheaply."""
        return line.arrived and self.swarm.traits.seeking

    def _verify(
        self, root: StatesEnv, line: Line, budget: Budget, max_steps: int | None
    ) -> tuple[float, bool]:
        """Play ``line`` from the real root.

        Returns:
            The moves for which it earns what it promised, and whether it ends where it did.
        """
        walkers, witness = self.swarm.walkers, self._rival
        if 2 * line.dts.sum() > budget.left:
            return 0, False
        self._start(witness, root, 1, max_steps)
        rewards, end = witness.replay(line, budget), witness.walkers.env_states
        shortfall = walkers.sign * np.cumsum(line.rewards[: len(rewards)] - rewards)
        lost = shortfall > np.abs(line.rewards).mean()
        sound = int(lost.argmax()) if lost.any() else len(rewards)
        if end.oobs[0]:
            return min(sound, len(rewards) / 2), False
        seen = walkers.env_states.observs
        if sound < len(line.dts) or seen.dtype.kind != "f" or end.terminals[0] != line.arrived:
            return sound, False
        gap = np.abs(end.observs[0] - seen[walkers.get_best_index()])
        return sound, bool((gap <= _NEAR * seen.std(axis=0)).all())

    def _horizon(self, best: Line, settled: bool, budget: Budget, max_steps: int | None) -> int:
        """Return the moves that the next pass should look ahead."""
        swarm, length = self.swarm, len(best.dts)
        swarm.limit_steps(max_steps)
        at_top, scale = swarm.at_top(best), math.sqrt(min(budget.moves_left, _FURTHEST**3))
        lead = max(int(_DEPTH * scale), _SHORTEST)
        if self._ends_costs(best):
            lead = length + max(length // _SLACK, 2)
        elif swarm.traits.seeking:
            lead = max(lead, min(length + self._waited + length // _GROWTH, _FURTHEST))
        elif settled and at_top.any():
            # A balance cannot be held blindly for long, so look only a little past the way there.
            short = max(int(_HOLDING_DEPTH * scale), _SHORTEST)
            short = lead if swarm.traits.n_deaths else short
            lead = max(short, min(int(at_top.argmax()) + short // 2, length + self._waited))
        return min(self._settings.step_epochs or lead, self._moves_in_episode(swarm, budget))

    def _pass(
        self, root: StatesEnv, lines: list[Line], budget: Budget, lead: int, max_steps: int | None
    ) -> None:
        swarm, moves = self.swarm, budget.moves_left
        lead = max(int(min(lead, moves / 2)), 1)
        size = max(int(min(moves / lead, self._settings.n_walkers or LARGEST_SWARM)), 1)
        self._start(swarm, root, size, max_steps)
        self._stale, self._waited = False, 0
        # A gait is chaotic: a changed move spoils the rest, and a value judges each move better.
        traits = swarm.traits
        roams = traits.guided and not traits.holding and (traits.n_gains or traits.n_deaths)
        if swarm.variation is None or roams:
            swarm.extend(budget, lead, guide=lines[0].actions, stay_ahead=True)
        else:
            swarm.refine(lines[: max(size // _WALKERS_A_LINE, 1)], budget, lead)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"stale": self._stale, "waited": self._waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._stale, self._waited = state["stale"], state["waited"]
