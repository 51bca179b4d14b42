"""A few swarms each propose a plan in one scenario, and the plans are compared in fresh ones."""

import numpy as np
from numpy.random import Generator

from fragile_plan.planners.futures import Plans, draw_seeds, draw_stream, imagine, play_out
from fragile_plan.planners.tree_parts.pair import Situation
from fragile_plan.planners.tree_parts.scenario_values import (
    MOST_FUTURES,
    ScenarioValues,
    mean_over_futures,
)
from fragile_plan.planners.tree_parts.shapes import shape_for
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.receding import RecedingSearch

Path = tuple[np.ndarray, np.ndarray]
"""Actions, (moves, ...), and their ``dts``."""

_MOST_PROPOSALS = 8
# The number of proposals over the cube root of the budget.
_PROPOSALS_SHARE = 1 / 3
# The share of a decision's samples that proposes plans. The rest compares them.
_PROPOSING = 0.7


class PlanScenarios:
    """For actions too many to try one by one.

    Attributes:
        last_path: The rest of the last winner, which guides the next proposals.
    """

    def __init__(
        self, swarm: RecedingSearch, values: ScenarioValues, settings: StepSettings
    ) -> None:
        self._swarm = swarm
        self._values = values
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        self.last_path: Path | None = None
        self.set_aside()

    def set_aside(self) -> None:
        """Take note that the last winner is no part of the present decision."""
        self._first_move: tuple[np.ndarray, int] | None = None

    def compare(self, situation: Situation, rng: Generator) -> tuple[Plans, np.ndarray]:
        """Return some plans, and each one's mean return in futures that it was not made for."""
        plans = self._propose(situation, rng)
        values = self._judge(situation, plans, rng)
        best = int(values.argmax())
        self._first_move = plans.actions[best, 0], plans.dts[best, 0]
        later = np.flatnonzero(plans.dts[best])[1:]
        self.last_path = None
        if self._settings.keep_swarm and len(later):
            self.last_path = plans.actions[best, later], plans.dts[best, later]
        return plans, values

    def plan_after(self, action: np.ndarray, dt: int) -> Path:
        """Return the winner if it begins with this move, and otherwise the move alone."""
        move = action[None], np.array([dt])
        if self._first_move is None or self.last_path is None:
            return move
        first_action, first_dt = self._first_move
        if dt != first_dt or not np.array_equal(action, first_action):
            return move
        actions, dts = self.last_path
        return np.concatenate([move[0], actions]), np.concatenate([move[1], dts])

    def _propose(self, situation: Situation, rng: Generator) -> Plans:
        settings = self._settings
        budget = situation.budget
        moves = _PROPOSING * budget.moves_left
        n_swarms = int(_PROPOSALS_SHARE * budget.moves_left ** (1 / 3))
        n_swarms = min(max(n_swarms, 1), _MOST_PROPOSALS)
        horizon = shape_for(moves, settings.n_walkers, settings.step_epochs).horizon
        size = shape_for(moves / n_swarms, settings.n_walkers, horizon).n_walkers
        with budget.limited_to(_PROPOSING * budget.left):
            paths = [self._best_path(situation, size, horizon, rng)]
            while len(paths) < _MOST_PROPOSALS and budget.moves_left >= size * horizon:
                paths.append(self._best_path(situation, size, horizon, rng))
        # Plans are compared at equal length, so one that met its end early holds its last move.
        length = max(len(dts) for _, dts in paths)
        return Plans.of([_held_to(path, length) for path in paths])

    def _best_path(self, situation: Situation, size: int, horizon: int, rng: Generator) -> Path:
        swarm = self._swarm
        scenario = imagine(swarm.env, situation.root, draw_seeds(rng, 1))
        swarm.start_from(scenario, size, draw_stream(rng))
        swarm.limit_steps(situation.steps_left)
        guide = None if self.last_path is None else self.last_path[0]
        swarm.extend(situation.budget, horizon, guide=guide)
        swarm.admit_endings()
        swarm.walkers.read_first_moves(swarm.tree, self._values.step_discount)
        return swarm.leading_path()

    def _judge(self, situation: Situation, plans: Plans, rng: Generator) -> np.ndarray:
        swarm = self._swarm
        budget = situation.budget
        n_plans, n_moves = plans.dts.shape
        n_futures = min(int(budget.left / plans.dts.sum()), MOST_FUTURES)
        if n_futures == 0 or n_plans == 1:
            return np.full(n_plans, self._values.of_leader())
        seeds = draw_seeds(rng, n_futures)
        ends, rewards = play_out(swarm.env, situation.root, plans, seeds, budget)
        sign = swarm.walkers.sign
        returns = sign * rewards @ self._values.discount ** np.arange(n_moves)
        running = ~(ends.oobs | ends.terminals).reshape(returns.shape)
        final_rewards = swarm.env.final_rewards(ends)
        if final_rewards is not None:
            returns += np.where(running, sign * final_rewards.reshape(returns.shape), 0.0)
        return mean_over_futures(returns, running)


def _held_to(path: Path, length: int) -> Path:
    actions, dts = path
    moves = np.minimum(np.arange(length), len(dts) - 1)
    return actions[moves], dts[moves]
