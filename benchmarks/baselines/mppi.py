"""Model predictive path integral control (Williams et al., 2017, algorithm 2)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.baselines.sequences import SequencePlanner, coloured_noise, shifted
from fragile_plan.states import StatesEnv


def mppi_update(
    plan: np.ndarray,
    sequences: np.ndarray,
    returns: np.ndarray,
    temperature: float,
    precision: float,
) -> np.ndarray:
    """Return the next plan: the mean of the sequences, weighted by exp(-cost / temperature).

    Args:
        plan: (n_moves, n_axes) the plan that the sequences were drawn around.
        sequences: (n, n_moves, n_axes) after clipping.
        returns: (n,) their returns.
        temperature: The paper's lambda.
        precision: 1 / sigma^2 for the paper's control cost, or 0 to leave that cost out.
    """
    noise = sequences - plan
    logits = returns / temperature - precision * (plan * noise).sum(axis=(1, 2))
    weights = np.exp(logits - logits.max())
    return plan + np.tensordot(weights / weights.sum(), noise, axes=1)


@dataclass(kw_only=True)
class MPPI(SequencePlanner):
    """Moves one plan towards its better perturbations. The plan itself is always among them.

    Attributes:
        sigma: Deviation of the noise.
        beta: Colour of the noise over time. The paper's is white, 0.
        temperature: Lambda, in deviations of the batch's returns, so that it suits any reward.
        control_cost: Weight of the paper's control cost, which pulls the plan towards zero.
    """

    sigma: float = 0.5
    beta: float = 0.0
    temperature: float = 0.1
    control_cost: float = 0.0

    def decide(self, root: StatesEnv, allowance: int) -> Any:
        for n in self.batch_sizes(allowance):
            noise = self.sigma * coloured_noise(self.rng, self.beta, (n, *self.plan.shape))
            noise[0] = 0
            sequences = np.clip(self.plan + noise, -1, 1)
            returns = self.returns(root, sequences)
            if returns.max() > returns.min():
                temperature = self.temperature * returns.std()
                precision = self.control_cost / self.sigma**2
                self.plan = mppi_update(self.plan, sequences, returns, temperature, precision)
            else:
                self.plan = sequences[-1]  # Where nothing can be told apart, wander.
        action = self.to_actions(self.plan[0])
        self.plan = shifted(self.plan)
        return action
