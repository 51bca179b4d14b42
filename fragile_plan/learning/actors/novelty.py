"""What a swarm seeks before any reward has told one state from another."""

from typing import ClassVar

import numpy as np

from fragile_plan.learning.frozen import Frozen
from fragile_plan.learning.stateful import Stateful

# Endings or changes of reward after which the network's values are believed.
_EVENTS_NEEDED = 32
# Novelty only breaks ties between returns, so it is kept well below any reward.
_SMALL = 1e-4


class Novelty(Stateful):
    """Stands in for the critic until the episodes have given it something to learn.

    While every step pays the same and none ends, the network's values differ only by noise, which
    a swarm would blow up to full scale. It seeks observations unlike those so far instead.
    """

    _state_keys: ClassVar = {"sums": "_sums", "heard": "_heard"}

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
        """Take in some steps of real episodes."""
        if not self.needed:
            return
        before = np.append(self._heard[1] if self._sums[0, 0] else rewards[0], rewards[:-1])
        self._heard[:] = self._heard[0] + (terminated | (rewards != before)).sum(), rewards[-1]
        rows = observations.reshape(len(observations), -1).astype(np.float64)
        self._sums += [np.full(rows.shape[1], len(rows)), rows.sum(axis=0), (rows**2).sum(axis=0)]

    def guiding(self, network: Frozen) -> Frozen:
        """Return ``network`` with novelty in place of its values, if that is still needed."""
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
