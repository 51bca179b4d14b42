"""Valuing each of a few discrete actions by swarms that go on from it in the same scenarios."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from gymnasium import spaces
from numpy.random import Generator

from fragile_plan.models.base import Model
from fragile_plan.models.discrete import CommonDiscrete
from fragile_plan.planners.budget import Budget
from fragile_plan.planners.futures import Plans, draw_seeds, draw_stream, play_out
from fragile_plan.planners.tree_parts.move_counts import MoveCounts
from fragile_plan.planners.tree_parts.pair import Situation
from fragile_plan.planners.tree_parts.scenario_values import (
    FEWEST_FUTURES,
    MOST_FUTURES,
    ScenarioValues,
    mean_over_futures,
)
from fragile_plan.planners.tree_parts.shapes import SwarmShape
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.receding import RecedingSearch
from fragile_plan.states import StatesEnv

# Trying more actions than this, one by one,
_FEW_ACTIONS = 4
# pays only if each can look so many moves ahead.
_DEEP = 12
# Where every step is a choice of its own, averaging beats a kept plan from this depth on.
_SHALLOW = 2
# Counts of a move beyond which it is simulated ever more rarely.
_AMPLE_EVIDENCE = 200
# It is still made in so many futures, to see that its odds hold,
_CHECKING_FUTURES = 32
# for at most this share of the samples.
_CHECKING_SHARE = 1 / 4
# The horizon over the cube root of the budget, which futures and walkers share with it.
_DEPTH_SHARE = 1.8
# The futures that are paid for before any of it.
_FIRST_FUTURES = 3
# The next round may cost so much more than the last.
_COST_MARGIN = 1.1


@contextmanager
def _common_draws(model: Model, n_actions: int) -> Iterator[None]:
    """Let the swarms of all the first actions go on by the same moves, if ``model`` can."""
    if not isinstance(model, CommonDiscrete):
        yield
        return
    model.n_blocks = n_actions
    try:
        yield
    finally:
        model.n_blocks = None


class ActionScenarios:
    """Gives each legal action swarms of its own. Where it can, it counts their moves' odds."""

    def __init__(
        self, swarm: RecedingSearch, values: ScenarioValues, settings: StepSettings
    ) -> None:
        self._swarm = swarm
        self._values = values
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        self.counts = MoveCounts()

    def is_thorough(self, n_moves: float) -> bool:
        """Whether ``n_moves`` let swarms look well ahead of each action in each future."""
        space = self._swarm.env.action_space
        if not isinstance(space, spaces.Discrete):
            return False
        # A move that is held is part of a longer effort, which a kept plan sees further into.
        depth = _SHALLOW if self._swarm.longest_dt == 1 else _DEEP
        return bool(n_moves >= depth * FEWEST_FUTURES * space.n)

    def every_first_move(self, situation: Situation, rng: Generator) -> Plans | None:
        """Return a plan of one move for each legal action, if each can have swarms of its own."""
        space = self._swarm.env.action_space
        sampler = self._swarm.dt
        if not isinstance(space, spaces.Discrete) or sampler is None:
            return None
        legal = situation.root.get("action_masks", np.ones((1, space.n)))[0]
        actions = np.flatnonzero(legal) + space.start
        depth = 1 if len(actions) <= _FEW_ACTIONS else _DEEP
        moves_needed = depth * FEWEST_FUTURES * len(actions)
        if not len(actions) or situation.budget.moves_left < moves_needed:
            return None
        dts = np.minimum(sampler.sample(len(actions), rng), situation.steps_left or sampler.max_dt)
        return Plans(actions[:, None], dts[:, None])

    def values(self, situation: Situation, firsts: Plans, rng: Generator) -> np.ndarray:
        """Return the value of each of the first moves: (actions,)."""
        root = situation.root
        actions = firsts.actions[:, 0]
        # The better the odds from here are known, the more rarely is it worth counting on.
        if rng.random() * self.counts.evidence(root, actions) > _AMPLE_EVIDENCE:
            affordable = _CHECKING_SHARE * situation.budget.left / firsts.dts.sum()
            self._play_first_moves(situation, firsts, int(min(_CHECKING_FUTURES, affordable)), rng)
            counted = self._counted_values(root, actions)
            if counted is not None:
                return counted
        simulated = self._simulated_values(situation, firsts, rng)
        counted = self._counted_values(root, actions)
        return simulated if counted is None else counted

    def _counted_values(self, root: StatesEnv, actions: np.ndarray) -> np.ndarray | None:
        self.counts.check_odds()
        sign = self._swarm.walkers.sign
        return self.counts.action_values(root, actions, sign, self._values.discount)

    def _shape(self, budget: Budget, n_actions: int) -> SwarmShape:
        """Return the shape of each swarm. A few futures come first, and the horizon second."""
        settings = self._settings
        moves = max(budget.moves_left / n_actions / _FIRST_FUTURES - 1, 1)
        wanted_horizon = settings.step_epochs or _DEPTH_SHARE * budget.moves_left ** (1 / 3)
        horizon = int(min(wanted_horizon, moves))
        # The rest of what it could afford buys futures.
        wanted_size = settings.n_walkers or math.sqrt(moves / horizon)
        return SwarmShape(max(int(min(wanted_size, moves / horizon)), 1), horizon)

    def _simulated_values(self, situation: Situation, firsts: Plans, rng: Generator) -> np.ndarray:
        budget = situation.budget
        n_actions = len(firsts.dts)
        shape = self._shape(budget, n_actions)
        future_cost = n_actions * (1 + shape.n_walkers * shape.horizon) * budget.dt
        n_futures = min(max(int(budget.left / future_cost), 1), MOST_FUTURES)
        rounds = []
        room = MOST_FUTURES
        # Early endings leave samples over, which go to further rounds.
        while n_futures:
            ends, rewards = self._play_first_moves(situation, firsts, n_futures, rng)
            spent_before = budget.spent
            later, running = self._search_on(situation, ends, firsts, shape, rng)
            returns = self._swarm.walkers.sign * rewards + self._values.discount * later
            rounds.append((returns.reshape(n_actions, -1), running.reshape(n_actions, -1)))
            room -= n_futures
            swarms_cost = _COST_MARGIN * (budget.spent - spent_before) / n_futures
            n_futures = min(int(budget.left / (firsts.dts.sum() + swarms_cost)), room)
        returns, running = (np.concatenate(parts, axis=1) for parts in zip(*rounds, strict=True))
        return mean_over_futures(returns, running)

    def _play_first_moves(
        self, situation: Situation, firsts: Plans, n_futures: int, rng: Generator
    ) -> tuple[StatesEnv, np.ndarray]:
        """Return where each action leads in each future, and its reward: actions x futures rows."""
        root = situation.root
        seeds = draw_seeds(rng, n_futures)
        ends, rewards = play_out(self._swarm.env, root, firsts, seeds, situation.budget)
        if self._may_count():
            before = root.observs.repeat(ends.n, axis=0)
            actions = firsts.actions[:, 0].repeat(n_futures)
            self.counts.add(np.arange(ends.n) % n_futures, before, actions, ends)
        return ends, rewards.reshape(-1)

    def _search_on(
        self,
        situation: Situation,
        ends: StatesEnv,
        firsts: Plans,
        shape: SwarmShape,
        rng: Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run a swarm from each of ``ends``. Return its value, and whether its episode goes on."""
        swarm = self._swarm
        witness = None
        if self._may_count():
            futures = np.arange(ends.n) % (ends.n // len(firsts.dts))
            witness = partial(self._count, futures.repeat(shape.n_walkers))
        swarm.start_from(ends, shape.n_walkers, draw_stream(rng))
        steps_left = situation.steps_left
        swarm.limit_steps(None if steps_left is None else steps_left - int(firsts.dts.min()))
        with _common_draws(swarm.model, len(firsts.dts)):
            swarm.extend(situation.budget, shape.horizon, witness=witness)
        return self._values.of_each_swarm()

    def _may_count(self) -> bool:
        settings = self._settings
        has_plain_returns = settings.accumulate_rewards and settings.critic is None
        is_wanted = settings.pool_moves and not self.counts.abandoned
        return is_wanted and has_plain_returns and self._swarm.constant_dt is not None

    def _count(self, futures: np.ndarray, rows: np.ndarray, before: np.ndarray) -> None:
        walkers = self._swarm.walkers
        actions = walkers.model_states.actions[rows].reshape(-1)
        self.counts.add(futures[rows], before, actions, walkers.env_states.take(rows))
