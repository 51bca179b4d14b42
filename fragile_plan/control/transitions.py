"""Pooling what all swarms saw, where the same few observations come up again and again.

A swarm that knows its future overrates risk, since it can always dodge. If the observation is the
whole state, counting where each move led gives the true odds instead.
"""

from typing import Any

import numpy as np

from fragile_plan.states import StatesEnv

_MOST_STATES = 4096
_SWEEPS = 200
_END = 0


class Transitions:
    """Counts of (state, action, next state), with the rewards paid.

    Attributes:
        abandoned: Observations turned out not to recur, or to hide part of the state.
    """

    def __init__(self) -> None:
        self.abandoned = False
        self._states: dict[bytes, int] = {}
        # (state, action, next state) to [count, total reward]
        self._seen: dict[tuple[int, int, int], list[float]] = {}

    def _index(self, observs: np.ndarray) -> list[int]:
        states = self._states
        return [states.setdefault(row.tobytes(), len(states) + 1) for row in observs]

    def add(
        self, futures: np.ndarray, before: np.ndarray, actions: np.ndarray, after: StatesEnv
    ) -> None:
        """Count moves made at one moment. Those made in the same future are one piece of evidence.

        Args:
            futures: (n,) a number that walkers share if they draw the same random numbers.
            before, actions, after: Each walker's observation, action and outcome.
        """
        if self.abandoned or len(self._states) > _MOST_STATES or before.dtype.hasobject:
            self._abandon()
            return
        reached = np.where(after.oobs | after.terminals, _END, self._index(after.observs))
        moves = zip(futures.tolist(), self._index(before), actions.tolist(), strict=True)
        outcomes = zip(reached.tolist(), after.rewards.tolist(), strict=True)
        distinct: dict[tuple[int, int, int], tuple[int, float]] = {}
        for move, outcome in zip(moves, outcomes, strict=True):
            if distinct.setdefault(move, outcome) != outcome:
                self._abandon()
                return
        for (_, state, action), (following, reward) in distinct.items():
            tally = self._seen.setdefault((state, action, following), [0.0, 0.0])
            tally[0] += 1
            tally[1] += reward

    def _abandon(self) -> None:
        self.abandoned, self._states, self._seen = True, {}, {}

    def evidence(self, root: StatesEnv, actions: np.ndarray) -> float:
        """Return how often the least tried of ``actions`` has been counted from ``root``."""
        here = self._states.get(root.observs[0].tobytes())
        tried = dict.fromkeys(actions.tolist(), 0.0)
        for (state, action, _), (count, _) in self._seen.items():
            if state == here and action in tried:
                tried[action] += count
        return min(tried.values())

    def action_values(
        self, root: StatesEnv, actions: np.ndarray, sign: float, discount: float
    ) -> np.ndarray | None:
        """Return each action's value by value iteration, or None if the counts are too thin."""
        if self.abandoned or not self._seen:
            return None
        triples = np.array(list(self._seen))
        counts, totals = np.array(list(self._seen.values())).T
        if counts.sum() < 4 * len(counts):
            return None
        moves, move_of = np.unique(triples[:, :2], axis=0, return_inverse=True)
        tried = np.bincount(move_of, counts)
        rewards, odds = sign * np.bincount(move_of, totals) / tried, counts / tried[move_of]
        known, first_move = np.unique(moves[:, 0], return_index=True)
        # A state that no walker has left is taken to cost for ever what a typical move costs.
        values = np.full(len(self._states) + 1, min(np.median(rewards), 0.0) * _SWEEPS)
        values[_END] = 0.0
        # Staying alive must count for something even before any reward has been seen.
        rewards = rewards + 1e-9
        for _ in range(_SWEEPS):
            worth = rewards + discount * np.bincount(move_of, odds * values[triples[:, 2]])
            values[known] = np.maximum.reduceat(worth, first_move)
        here = moves[:, 0] == self._index(root.observs)[0]
        by_action = dict(zip(moves[here, 1].tolist(), worth[here], strict=True))
        return np.array([by_action[action] for action in actions.tolist()])

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the counts."""
        seen = [[*triple, *tally] for triple, tally in self._seen.items()]
        return {"abandoned": self.abandoned, "states": dict(self._states), "seen": np.array(seen)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``."""
        self.abandoned, self._states = state["abandoned"], dict(state["states"])
        self._seen = {(int(a), int(b), int(c)): tally for a, b, c, *tally in state["seen"].tolist()}
