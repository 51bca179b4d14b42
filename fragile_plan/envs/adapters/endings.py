"""Telling a goal from death. Gymnasium calls both ``terminated``, so the rewards must decide."""

from typing import NamedTuple, Self

import numpy as np


class Endings(NamedTuple):
    """What ordinary steps pay, as seen in episodes with fixed seeds."""

    usual: float  # Their median reward.
    spread: float  # How far from that nine in ten of them stay.
    living_costs: bool  # None of them paid, and most cost.

    @classmethod
    def from_rewards(cls, rewards: list[float]) -> Self:
        ordinary = np.array(rewards or [0.0])
        usual = float(np.median(ordinary))
        spread = float(np.quantile(np.abs(ordinary - usual), 0.9, method="lower"))
        paying = float(np.mean(ordinary > 0))
        # One step in twenty may pay, as a pickup on the way does.
        has_rare_pickups = spread == 0 and paying < 0.05
        living_costs = usual < 0 and (paying == 0 or has_rare_pickups)
        return cls(usual, spread, living_costs)

    def is_goal(self, reward: float, reward_before: float) -> bool:
        if self.living_costs:
            return reward >= self.usual
        # A runner earns far more than the random steps measured, yet its fall is no jump in pay.
        if self.spread > 0 and reward <= 2 * reward_before:
            return False
        return reward > self.usual + max(10 * self.spread, 2 * abs(self.usual))
