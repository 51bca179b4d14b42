"""The improved cross-entropy method, iCEM (Pinneri et al., 2020)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.baselines.sequences import SequencePlanner, coloured_noise, shifted
from fragile_plan.states import StatesEnv


@dataclass(kw_only=True)
class ICEM(SequencePlanner):
    """Refits a normal distribution to the best sequences, and plays the best one found.

    It has coloured noise, elites kept between iterations and shifted between decisions, and the
    mean as a candidate in the last iteration. Batches are of equal size: at these budgets the
    paper's shrinking population would leave too few sequences.

    Attributes:
        sigma: Deviation at the start of each decision.
        beta: Colour of the noise over time.
        elite_share: Share of a batch to which the distribution is fitted, at least two.
        keep_share: Share of the elites that are carried over, at least one.
        momentum: Weight of the old distribution in the new.
    """

    iterations: int = 3
    sigma: float = 0.5
    beta: float = 2.0
    elite_share: float = 0.1
    keep_share: float = 0.3
    momentum: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kept = self.plan[None].copy()  # (n_kept, n_moves, n_axes), the best first.

    def decide(self, root: StatesEnv, allowance: int) -> Any:
        deviation = np.full_like(self.plan, self.sigma)
        sizes = self.batch_sizes(allowance, smallest=4)
        kept_returns = np.empty(0)
        for iteration, n in enumerate(sizes):
            if iteration % self.iterations == 0:
                deviation[:] = self.sigma  # Borrowed samples restart the search, not narrow it.
            noise = coloured_noise(self.rng, self.beta, (n, *self.plan.shape))
            sequences = np.clip(self.plan + deviation * noise, -1, 1)
            if iteration == len(sizes) - 1:
                sequences[-1] = self.plan
            if iteration == 0:  # Shifted elites start from a new state, so they are run again.
                carried = self.kept[: n // 2]
                sequences[: len(carried)] = carried
            returns = self.returns(root, sequences)
            if iteration > 0:
                sequences = np.concatenate([self.kept, sequences])
                returns = np.concatenate([kept_returns, returns])
            elites = np.argsort(-returns, kind="stable")[: max(2, round(self.elite_share * n))]
            kept = elites[: max(1, round(self.keep_share * len(elites)))]
            self.kept, kept_returns = sequences[kept], returns[kept]
            if returns.max() > returns.min():
                self.plan += (1 - self.momentum) * (sequences[elites].mean(axis=0) - self.plan)
                deviation += (1 - self.momentum) * (sequences[elites].std(axis=0) - deviation)
            else:  # Where nothing can be told apart, wander.
                self.kept, kept_returns = sequences[-2:-1], returns[:1]
                self.plan = self.kept[0].copy()
        action = self.to_actions(self.kept[0, 0])
        self.plan, self.kept = shifted(self.plan), shifted(self.kept)
        return action
