"""Keeping the value targets of one-player tasks up to date, and in sensible units."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fragile_plan.learning.actors.rollouts import Transitions
from fragile_plan.learning.arrays import check_array
from fragile_plan.learning.frozen import Frozen
from fragile_plan.learning.replay.memory import RecordRing, ReplayMemory
from fragile_plan.learning.returns import reward_to_go
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.learning.stateful import Commit, Stateful, assign

# Targets are recomputed whenever this share of the replay is new, so the cost of that for each
# decision does not depend on the capacity.
_NEW_SHARE = 1 / 16
_ROWS_AT_ONCE = 2048


class ValueTargets(Stateful):
    """Recomputes the replay's returns from the episodes played, with the newest values.

    A return that was cut off leans on the network of its time. Left so, states that were visited
    at different times would seem to differ in value, and swarms would chase that difference.
    """

    _stored = ("_transitions", "_n_new")
    _keys: ClassVar = {"_transitions": "consequences"}

    def __init__(self, replay: RecordRing, settings: TrainingSettings) -> None:
        self._replay, self.settings = replay, settings
        # Row for row beside the replay.
        self._transitions = ReplayMemory(replay.capacity, seed=0)
        self._n_new = 0
        self.mean, self.spread = 0.0, 1.0  # Of the targets, as last computed.

    def add(self, transitions: Transitions) -> None:
        """Take what followed the decisions that were just pushed: rows of ``n_envs`` each."""
        if not len(self._transitions):
            # The one value that, were it every state's, the returns would confirm.
            going_on = self.settings.gamma * (1 - transitions.terminated.mean())
            self.mean = float(transitions.reward.mean() / max(1 - going_on, 1e-3))
        self._transitions.extend(transitions)
        self._n_new += len(transitions.reward)

    def refresh(self, network: Frozen) -> None:
        """Rewrite the replay's value targets, if enough of it is new."""
        size, width = len(self._replay), self.settings.n_envs
        if self._n_new < _NEW_SHARE * size:
            return
        self._n_new = 0
        seen, after = self._replay.column("observation"), self._transitions.records()
        parts = (after[start : start + _ROWS_AT_ONCE] for start in range(0, size, _ROWS_AT_ONCE))
        values = np.concatenate([network(part.observation, part.legal)[1] for part in parts])
        # The next row may be another actor's, and then does not continue this one.
        cut = after.truncated
        differs = after.observation[:-width] != seen[width:]
        cut[:-width] |= differs.any(axis=tuple(range(1, differs.ndim)))
        steps = (after.reward, values, after.terminated, cut)
        grids = (np.pad(array, (-size % width, 0)).reshape(-1, width) for array in steps)
        returns = reward_to_go(*grids, self.settings.gamma, self.settings.lam).ravel()[-size:]  # type: ignore[call-arg, arg-type]
        self._replay.rewrite("value_target", returns)
        self.mean = float(returns.mean())
        spread = max(float(returns.std()), 0.01 * abs(self.mean))
        self.spread = spread if spread > 1e-9 else self.spread

    def _export(self) -> dict[str, Any]:
        return {"units": [self.mean, self.spread]}

    def _stage(self, state: Mapping[str, Any]) -> Commit:
        mean, spread = check_array("units", state["units"], (2,)).tolist()
        return assign(self, mean=mean, spread=spread)
