"""Continuous actions: walkers follow the policy with noise, and every step of each is learnt from.

    at every move
        a walker that has ended goes back to its episode's state, as all do every step_epochs moves
        every clone_interval moves, walkers clone onto those that are further from the crowd
        each walker draws an action from the policy, and plays it

The first walker of each episode plays it for real, and never clones. That keeps the states in which
the policy goes wrong among those that it learns from. For the same reason values steer the
cloning only if ``reward_scale`` is given: they would replace the walkers that are about to fall.

A vote on the first action would spend a whole search on one record. Among many joints it is also
mostly noise, since a few walkers cannot cover them.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fragile_plan.core.resample import will_clone
from fragile_plan.core.weights import distances_to, virtual_rewards
from fragile_plan.learning.actors.episodes import TaskGroup, with_idle_slots
from fragile_plan.learning.actors.rollouts import PlayedRound, RolloutBuffer
from fragile_plan.learning.actors.task_actor import TaskActor
from fragile_plan.learning.actors.tasks import Tasks
from fragile_plan.learning.frozen import Frozen
from fragile_plan.learning.guidance import Guide
from fragile_plan.learning.policies import Gaussian, tempered
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.learning.stateful import Migration


class WalkerActor(TaskActor):
    """Each slot is a walker. Slot i belongs to episode i % ``n_envs``, which that slot plays."""

    stored = (*TaskActor.stored, "_n_moves")

    def __init__(self, tasks: Tasks, settings: TrainingSettings, seed: int) -> None:
        self._n_slots = settings.n_envs * settings.n_walkers
        super().__init__(tasks, settings, seed, self._n_slots)
        self._form = cast(Gaussian, tasks.form)
        self._n_moves = 0

    def play(self, network: Frozen, version: int, next_task: Callable[[], int]) -> PlayedRound:
        guide = Guide(network, self._tasks.form)
        buffer = RolloutBuffer(self.settings.chunk_length, self._n_slots)
        for row in range(self.settings.chunk_length):
            self._begin_episodes(next_task)
            self._send_back(self._episodes.idle())
            for group in self._episodes.groups():
                buffer.write(row, group.slots, **self._draw_and_move(group, guide))
            self._n_moves += 1
            replaced = self._select(network)
            # Such a walker would have gone on, as after a time limit.
            buffer["truncated"][row, replaced] = ~buffer["terminated"][row, replaced]
        played = self._finish_round(buffer, version)
        return played._replace(chunk=played.chunk | self._work_done(buffer["n_steps"]))

    def _work_done(self, n_steps: np.ndarray) -> dict[str, np.ndarray]:
        """From each slot's simulator steps, (time, slots), return each episode's statistics."""
        by_episode = n_steps.reshape(len(n_steps), self.settings.n_walkers, self.settings.n_envs)
        return {"sims": by_episode.sum(axis=1), "n_leaves": np.count_nonzero(by_episode, axis=1)}

    def _send_back(self, slots: np.ndarray) -> None:
        """Put walkers in the states of their episodes."""
        self._clone(slots, slots % self.settings.n_envs)

    def _clone(self, slots: np.ndarray, ancestors: np.ndarray) -> None:
        # With its ancestor's random future too, a clone would tell the learner less.
        self._episodes.clone(slots, ancestors, seeds=self._rng.integers(2**31, size=len(slots)))

    def _draw_and_move(self, group: TaskGroup, guide: Guide) -> dict[str, Any]:
        prior, values = guide(group.states)
        means, deviations = prior.swapaxes(0, 1)
        noise = self._rng.standard_normal(means.shape, np.float32)
        drawn = means + tempered(deviations, self.settings.temperature) * noise
        outcome = self._move(group, self._form.unscaled(drawn), guide)
        target = np.stack([drawn, deviations], axis=1)
        return {"prior": prior, "values": values, "target": target, **outcome}

    def _select(self, network: Frozen) -> np.ndarray:
        """End the walkers' look-ahead, or let them clone, if it is time. Return those replaced."""
        settings = self.settings
        if self._n_moves % settings.step_epochs == 0:
            walkers = np.arange(settings.n_envs, self._n_slots)
            self._episodes.end(walkers)
            return walkers
        replaced = [np.zeros(0, np.int64)]
        if self._n_moves % settings.clone_interval == 0:
            judge = Guide(self._for_selection(network), self._tasks.form)
            replaced += [self._clone_within(group, judge) for group in self._episodes.groups()]
        return np.concatenate(replaced)

    def _clone_within(self, group: TaskGroup, judge: Guide) -> np.ndarray:
        """Apply Fractal Monte Carlo's rule to one task's walkers. Return the slots that cloned."""
        settings = self.settings
        n = len(group.slots)
        _, values = judge(group.states)
        points = group.states.observs.reshape(n, -1).astype(np.float64)
        distances = distances_to(np, points, self._rng.permutation(n), scaled=True)
        weights = virtual_rewards(
            np, values, distances, np.ones(n, bool), settings.reward_scale, settings.distance_scale
        )
        companions = self._rng.permutation(n)
        clones = will_clone(np, weights, companions, self._rng.random(n))
        clones &= group.slots >= settings.n_envs
        self._clone(group.slots[clones], group.slots[companions[clones]])
        return group.slots[clones]

    def _migrations(self) -> tuple[Migration, ...]:
        return (self._1_to_2,)

    def _1_to_2(self, state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 held the episodes alone. Their other walkers set out from them."""
        episodes = with_idle_slots(state["episodes"], self._n_slots)
        return state | {"episodes": episodes, "n_moves": 0}
