"""Playing one-player tasks with a guided swarm at every state."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fragile_plan.learning.actors.rollouts import EpisodeTotals, Rollout, RolloutBuffer, Transitions
from fragile_plan.learning.actors.search import GuidedSearch
from fragile_plan.learning.actors.tasks import Episodes, Tasks
from fragile_plan.learning.frozen import Frozen
from fragile_plan.learning.guidance import Guide
from fragile_plan.learning.returns import reward_to_go
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.learning.stateful import Stateful

# Endings or changes of reward after which the network's values are believed.
_EVENTS_NEEDED = 32
# Novelty only breaks ties between returns, so it is kept well below any reward.
_SMALL = 1e-4
# Training draws its seeds above these, so that tests never meet an episode that was trained on.
_TEST_SEEDS = 2**20


class Novelty(Stateful):
    """Stands in for the critic until the episodes have given it something to learn.

    While every step pays the same and none ends, the network's values differ only by noise, which
    a swarm would blow up to full scale. It seeks observations unlike those so far instead.
    """

    _stored = ("_sums", "_heard")

    def __init__(self, observation_size: int) -> None:
        # Of the observations: count, sum and sum of squares.
        self._sums = np.zeros((3, observation_size))
        # Events so far, and the latest reward.
        self._heard = np.zeros(2)

    @property
    def needed(self) -> bool:
        """Whether the critic is still not to be believed."""
        return bool(self._heard[0] < _EVENTS_NEEDED)

    def observe(
        self, observations: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
    ) -> None:
        if not self.needed:
            return
        before = np.append(self._heard[1] if self._sums[0, 0] else rewards[0], rewards[:-1])
        self._heard[:] = self._heard[0] + (terminated | (rewards != before)).sum(), rewards[-1]
        rows = observations.reshape(len(observations), -1).astype(np.float64)
        self._sums += [np.full(rows.shape[1], len(rows)), rows.sum(axis=0), (rows**2).sum(axis=0)]

    def guiding(self, network: Frozen) -> Frozen:
        if not self.needed:
            return network
        count = max(self._sums[0, 0], 1)
        _, mean, square = self._sums / count
        variance = square - mean**2
        # A feature that was never on is rarer than one that was on once.
        precision = 1 / np.where(variance > 1e-12, variance, 0.5 / count)

        def guide(observations: np.ndarray, legal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            offsets = observations.reshape(len(observations), -1) - mean
            # Below 0, so that a walker that has reached a goal is never outdone.
            values = -_SMALL / (1 + np.sqrt(offsets**2 @ precision))
            return network(observations, legal)[0], values

        return guide


class TaskActor(Stateful):
    """Plays ``n_envs`` episodes side by side, ``chunk_length`` decisions a round."""

    _stored = ("_episodes", "_totals", "_novelty", "_rng", "_value_error")
    _keys: ClassVar = {"_totals": "tally"}

    def __init__(self, tasks: Tasks, settings: TrainingSettings, seed: int) -> None:
        self._tasks, self.settings = tasks, settings
        self._rng = np.random.default_rng(seed)
        self._episodes = Episodes(tasks, settings.n_envs)
        self._totals = EpisodeTotals(settings.n_envs)
        self._searches: dict[int, GuidedSearch] = {}
        self._value_error = 0.0
        self._guide: Guide | None = None
        self._novelty = Novelty(math.prod(tasks.observation_shape))

    def play(self, network: Frozen, version: int, next_task: Callable[[], int]) -> Rollout:
        """Play one round. ``next_task`` is asked whenever an episode begins."""
        settings, episodes, rng = self.settings, self._episodes, self._rng
        guide = Guide(network, self._tasks.form)
        in_search = self._guide = self._guide or Guide(network, guide.form)
        block = RolloutBuffer(settings.chunk_length, settings.n_envs)
        for row in range(settings.chunk_length):
            for slot in np.flatnonzero(episodes.task_of < 0).tolist():
                episodes.start(slot, next_task(), int(rng.integers(_TEST_SEEDS, 2**31)))
            for task, slots, roots in episodes.groups():
                if task not in self._searches:
                    env = self._tasks.envs[task]
                    self._searches[task] = GuidedSearch(env, in_search, settings, self._tasks.dt)
                prior, values = guide(roots)
                guiding = self._novelty.guiding if self._novelty.needed else self._with_value_noise
                in_search.network = guiding(network)
                found = self._searches[task].plan(roots, prior, rng)
                block.write(row, slots, observation=roots.observs, legal=guide.form.legal(roots))
                block.write(row, slots, prior=prior, values=values, task=task, seat=0)
                actions = guide.form.play(found.target, settings.temperature, rng)
                reached, terminated, truncated = episodes.play(task, slots, roots, actions)
                block.write(row, slots, terminated=terminated, truncated=truncated)
                block.write(row, slots, rewards=reached.rewards, next_values=guide(reached)[1])
                block.write(row, slots, reached=reached.observs, **found._asdict())
                block.write(row, slots, then_legal=guide.form.legal(reached))
                self._novelty.observe(reached.observs, reached.rewards, terminated)
        return self._rollout(block, version)

    def _with_value_noise(self, network: Frozen) -> Frozen:
        """Return ``network`` with noise on its values, in proportion to their recent errors.

        Selection blows any difference up to full scale. With this, the swarm is decided only where
        the values are, and play stays varied enough to correct them elsewhere.
        """
        deviation = self.settings.value_noise * self._value_error

        def guide(observations: np.ndarray, legal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            policy, values = network(observations, legal)
            return policy, values + deviation * self._rng.standard_normal(len(values))

        return guide

    def _rollout(self, block: RolloutBuffer, version: int) -> Rollout:
        settings = self.settings
        steps = block.part("rewards", "next_values", "terminated", "truncated")
        returns = reward_to_go(**steps, gamma=settings.gamma, lam=settings.lam)
        whole = reward_to_go(**steps, gamma=settings.gamma, lam=1.0)
        measures = block.measures(self._tasks.form, whole, returns)
        self._value_error = float(np.abs(returns - block["values"]).mean())
        everywhere = np.ones(returns.shape, bool)
        finished = []
        for row, ended in enumerate(block["terminated"] | block["truncated"]):
            self._totals.add(block["rewards"][row], measures[row], everywhere[row])
            for slot in np.flatnonzero(ended).tolist():
                finished.append(self._totals.finish(slot, int(block["task"][row, slot])))
        chunk = block.part("terminated", "truncated", "rewards", "values", "sims", "n_leaves")
        names = ("rewards", "reached", "then_legal", "terminated", "truncated")
        transitions = Transitions(*(block[name][everywhere] for name in names))
        return Rollout(block.records(everywhere, returns, version), chunk, finished, transitions)

    def test(self, network: Frozen, n_episodes: int) -> np.ndarray:
        """Return the network's own returns, (n_tasks, n_episodes), always on the same seeds."""
        n_tasks, guide = len(self._tasks.envs), Guide(network, self._tasks.form)
        returns = np.zeros((n_tasks, n_episodes))
        for task in range(n_tasks):
            episodes = Episodes(self._tasks, n_episodes)
            for slot in range(n_episodes):
                episodes.start(slot, task, slot % _TEST_SEEDS)
            while group := next(episodes.groups(), None):
                _, slots, states = group
                actions = guide.form.mode(guide(states)[0])
                returns[task, slots] += episodes.play(task, slots, states, actions).reached.rewards
        return returns
