"""What a path is worth in one scenario, and a move over several."""

import numpy as np

from fragile_plan.planners.tree_parts.move_counts import LIFE_BONUS
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.receding import RecedingSearch

# Per move. Across futures, a sooner reward is also one that fewer mishaps can take away.
_DISCOUNT = 0.99
FEWEST_FUTURES = 8
MOST_FUTURES = 256


class ScenarioValues:
    """Discounted returns of a swarm's walkers, higher being better."""

    def __init__(self, swarm: RecedingSearch, settings: StepSettings) -> None:
        self._swarm = swarm
        self._settings = settings

    @property
    def discount(self) -> float:
        """For each move, whose length may be chosen only at the first decision."""
        settings = self._settings
        if settings.gamma is not None:
            return settings.gamma**self._swarm.longest_dt
        return _DISCOUNT if settings.prefer_sooner else 1.0

    @property
    def step_discount(self) -> float:
        """The same, for each simulator step."""
        return self.discount ** (1 / self._swarm.longest_dt)

    @property
    def _sums_the_tree(self) -> bool:
        is_appraised = self._settings.critic is not None or self._swarm.env.has_final_rewards
        return self._settings.accumulate_rewards and not is_appraised

    def of_walkers(self) -> np.ndarray:
        """Return each walker's value, (n,), with the critic's part."""
        walkers = self._swarm.walkers
        if not self._sums_the_tree:
            return walkers.sign * walkers.returns()
        _, returns = self._swarm.tree.trace(self.step_discount)
        return walkers.sign * returns[walkers.states.id_walkers]

    def of_leader(self) -> float:
        """Return the best walker's value as a plan's, whose first move counts in full."""
        value = float(self.of_walkers()[self._swarm.walkers.get_best_index()])
        return value / self.discount if self._sums_the_tree else value

    def of_each_swarm(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the value of each root's best walker, and whether its episode goes on."""
        self._swarm.admit_endings()
        walkers = self._swarm.walkers
        values = self.of_walkers().reshape(-1, walkers.group)
        alive = ~walkers.env_states.oobs.reshape(values.shape)
        eligible = alive | ~alive.any(axis=1, keepdims=True)
        best = np.where(eligible, values, -np.inf).argmax(axis=1)
        best += np.arange(0, walkers.n_walkers, walkers.group)
        return values.flat[best], alive.flat[best] & ~walkers.env_states.terminals[best]


def mean_over_futures(returns: np.ndarray, running: np.ndarray) -> np.ndarray:
    """Average (plans, futures) returns, crediting the paths still ``running`` with what life pays.

    That is taken to be as much again as such paths have earned, and never quite nothing.
    """
    counted = running & np.isfinite(returns)
    to_come = max(returns[counted].mean(), 0.0) if counted.any() else 0.0
    return (returns + running * (to_come + LIFE_BONUS)).mean(axis=1)
