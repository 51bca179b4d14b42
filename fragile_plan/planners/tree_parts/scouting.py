"""Where the look-ahead sees no reward, a scout with an archive of places finds it a line.

The line is followed without searching, to save up for the scout that finds the next one.
"""

import math
import time
from typing import Any

from fragile_plan.envs.base import Environment
from fragile_plan.planners.budget import Budget
from fragile_plan.planners.tree_parts import lines
from fragile_plan.planners.tree_parts.lines import Line
from fragile_plan.planners.tree_parts.pair import Situation, SwarmPair
from fragile_plan.planners.tree_parts.repair import Repair
from fragile_plan.planners.tree_parts.shapes import BORROWED
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.exploring import ExploringSearch
from fragile_plan.search.presets import explores

# Decisions with no reward in sight before the scout is sent:
_SHORT_WAIT = 8  # in a puzzle, or if exploring was asked for,
_LONG_WAIT = 64  # and elsewhere.
# The most walkers of a scout. Beyond that it is the number of epochs that counts.
_LARGEST_SCOUT = 128
# The most decisions' worth of samples for one scout.
_LONGEST_SCOUTING = 2 * BORROWED
# Where rewards lead, the share of those that it may take. It may find no ending, and be of no use.
_SHARE_IF_LED = 0.8


class Scouting:
    """Sends the scout when it is needed, and leaves every other decision to ``Repair``."""

    def __init__(
        self, pair: SwarmPair, env: Environment, model: Any, settings: StepSettings
    ) -> None:
        self._pair = pair
        self._settings = settings
        self._repair = Repair(pair, settings)
        self._scout = ExploringSearch(env, model, settings.replace(explore=True))
        self._asked = explores(settings, model)  # None leaves it to the rewards.
        self.reset()

    def reset(self) -> None:
        self._n_blind = 0  # Decisions in a row with no reward in sight.
        self._due_in: int | None = None  # Decisions until the scout is sent, if it is to be.

    def search(self, situation: Situation) -> None:
        pair = self._pair
        if not self._may_scout(situation.budget):
            self._repair.search(situation)
            return
        if self._due_in and pair.has_plan:
            self._due_in -= 1
            return
        is_eager = bool(self._asked) or pair.swarm.traits.puzzle
        is_due = self._due_in is not None or (is_eager and pair.n_searches == 0)
        self._due_in = None
        if is_due and self._send_scout(situation):
            return
        self._repair.search(situation)
        self._watch_for_rewards(is_eager)

    def _may_scout(self, budget: Budget) -> bool:
        if self._pair.swarm.env.uses_chance:
            return False
        if self._asked is not None:
            return self._asked
        if self._settings.critic is not None and not self._pair.swarm.traits.puzzle:
            return False
        return budget.saves and self._settings.keep_swarm

    def _watch_for_rewards(self, is_eager: bool) -> None:
        """Count the decisions with no reward in sight, and call for the scout after enough."""
        swarm = self._pair.swarm
        has_been_paid = swarm.traits.n_gains + swarm.traits.n_losses > 0
        if has_been_paid and not is_eager:
            return
        walkers = self._pair.ranked_walkers()
        best = walkers.get_best_index()
        if walkers.merits()[best] > 0 or walkers.finished()[best]:
            self._n_blind = 0
        else:
            self._n_blind += 1
        if self._n_blind >= (_SHORT_WAIT if is_eager else _LONG_WAIT):
            self._n_blind = 0
            self._due_in = max(swarm.lead // 2 - 1, 0)

    def _send_scout(self, situation: Situation) -> bool:
        """Put the swarm on the scout's line. Return False if it found none to follow."""
        pair = self._pair
        scout = self._scout
        budget = situation.budget
        size = self._settings.n_walkers
        if size is None:
            size = max(int(min(math.sqrt(budget.moves_left), _LARGEST_SCOUT)), 1)
        scout.reset()
        scout.start_from(situation.root, size, pair.n_searches)
        scout.limit_steps(situation.steps_left)
        self._explore(budget, size)
        line, is_lost = self._line_found()
        if self._rewards_lead() and not _ends_in_prize(line, scout.walkers.sign):
            return False  # The swarm gathers such rewards better.
        if not 0 < line.dts.sum() <= budget.left or scout.env.uses_chance:
            return False
        pair.start(pair.swarm, situation, 1)
        lines.replay(pair.swarm, line, budget)
        pair.swarm.resize(size)
        pair.is_stale = False
        if is_lost or line.arrived:
            self._due_in = line.n_moves
        return True

    def _explore(self, budget: Budget, size: int) -> None:
        """Run the scout until it gains something, or where rewards lead, until it ends a path."""
        scout = self._scout
        whole = min(budget.left, _LONGEST_SCOUTING * budget.rate)
        longest_line = 0
        while scout.propose() and not scout.env.uses_chance:
            allowed = whole * (_SHARE_IF_LED if self._rewards_lead() else 1)
            # The swarm plays the line again, which must be paid for too.
            longest_line = max(longest_line, scout.walkers.states.steps.max())
            needed = 2 * size * budget.dt + longest_line
            if needed > min(budget.left, allowed - scout.n_samples):
                break
            started = time.perf_counter()
            samples_before = scout.n_samples
            scout.run_epoch()
            budget.charge(scout.n_samples - samples_before, started)
            has_gained = scout.best_path()[0].merit > 0 and not scout.is_whole()
            if has_gained and not self._rewards_lead():
                break
            if self._rewards_lead() and scout.has_finished:
                break

    def _rewards_lead(self) -> bool:
        """Whether the scout is in a puzzle whose rewards show a way."""
        scout = self._scout
        return scout.traits.puzzle and scout.n_samples > 0 and not scout.rewards_are_flat()

    def _line_found(self) -> tuple[Line, bool]:
        """Return the scout's best line, and whether it is lost: then, that to the newest place."""
        scout = self._scout
        end, node = scout.best_path()
        is_worth_having = end.merit > 0 or scout.traits.living_costs or scout.is_exhausted()
        arrived = scout.is_whole() and is_worth_having
        is_lost = not arrived and end.merit <= 0
        if is_lost and scout.archive is not None:
            node = scout.archive.newest_node()
        actions, dts = scout.tree.path(node)
        rewards = scout.tree.rewards[scout.tree.nodes_to(node)]
        return Line(actions, dts, rewards, arrived), is_lost

    def state_dict(self) -> dict[str, Any]:
        return {
            "n_blind": self._n_blind,
            "due_in": self._due_in,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._n_blind = state["n_blind"]
        self._due_in = state["due_in"]


def _ends_in_prize(line: Line, sign: float) -> bool:
    """Whether a line ends its episode, by a move that pays more than any before it."""
    gains = sign * line.rewards
    return line.arrived and len(gains) > 0 and gains[-1] > gains[:-1].max(initial=0.0)
