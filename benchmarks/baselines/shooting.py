"""Random shooting: try random action sequences and follow the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.baselines.sequences import SequencePlanner, coloured_noise, shifted
from fragile_plan.states import StatesEnv


@dataclass(kw_only=True)
class RandomShooting(SequencePlanner):
    """Draws every sequence afresh, except that the last best one may compete again.

    Attributes:
        sigma: Deviation of the normal actions, before they are clipped to [-1, 1].
        beta: Colour of the noise over time: 0 is white, 2 is red.
        keep_best: Whether the last best sequence competes.
    """

    sigma: float = 1.0
    beta: float = 0.0
    keep_best: bool = True

    def decide(self, root: StatesEnv, allowance: int) -> Any:
        if n := sum(self.batch_sizes(allowance)):
            noise = self.sigma * coloured_noise(self.rng, self.beta, (n, *self.plan.shape))
            sequences = noise if self.discrete else np.clip(noise, -1, 1)
            if self.keep_best:
                sequences[0] = self.plan
            returns = self.returns(root, sequences)
            if self.discrete and self.env.uses_chance:
                # The best sequence is only the luckiest, so judge first actions by their means.
                first = self.to_actions(sequences[:, 0]) - self.space.start
                returns = np.bincount(first, returns)[first] / np.bincount(first)[first]
            self.plan = sequences[returns.argmax() if np.ptp(returns) else -1]  # On a tie, wander.
        action = self.to_actions(self.plan[0])
        self.plan = shifted(self.plan)
        return action
