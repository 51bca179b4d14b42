"""Valuing actions by value iteration, on the odds counted over all of an episode's swarms.

A swarm that knows its future overrates risk, since it can always dodge. If a few observations
recur and are the whole state, counting where each move led gives the true odds instead.
"""

from typing import Any

import numpy as np

from fragile_plan.planners.tree_parts.drift import OddsWatch
from fragile_plan.states import StatesEnv

# With more observations than this, they are taken not to recur.
_MOST_STATES = 4096
# The counts are used once each outcome has been seen so many times on average.
_FEWEST_SIGHTINGS = 4
_SWEEPS = 200
# The number of the state that stands for every end of an episode.
_END = 0
# Staying alive must count for something even before any reward has been seen.
LIFE_BONUS = 1e-9


class MoveCounts:
    """Counts of (state, action, next state), with the rewards paid.

    Attributes:
        abandoned: Observations turned out not to recur, or to hide part of the state.
    """

    def __init__(self) -> None:
        self.abandoned = False
        self._states: dict[bytes, int] = {}
        # (state, action, next state) to [count, total reward]
        self._seen: dict[tuple[int, int, int], list[float]] = {}
        self._watch = OddsWatch()

    @property
    def are_ample(self) -> bool:
        """Whether there are counts enough to value actions by."""
        n_sightings = sum(count for count, _ in self._seen.values())
        n_outcomes = len(self._seen)
        return n_outcomes > 0 and n_sightings >= _FEWEST_SIGHTINGS * n_outcomes

    def _numbers_of(self, observs: np.ndarray) -> list[int]:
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
        has_ended = (after.oobs | after.terminals).tolist()
        moves = zip(futures.tolist(), self._numbers_of(before), actions.tolist(), strict=True)
        seen = self._numbers_of(after.observs)
        outcomes = zip(seen, has_ended, after.rewards.tolist(), strict=True)
        distinct: dict[tuple[int, int, int], tuple[int, bool, float]] = {}
        for move, outcome in zip(moves, outcomes, strict=True):
            if distinct.setdefault(move, outcome) != outcome:
                self._abandon()
                return
        for (_, state, action), (following, ends, reward) in distinct.items():
            tally = self._seen.setdefault((state, action, _END if ends else following), [0.0, 0.0])
            tally[0] += 1
            tally[1] += reward
            # Endings are left out of this, since a time limit is no change in the odds.
            self._watch.add((state, action), following, reward)

    def check_odds(self) -> None:
        """Give up if the odds of a move have changed: its observation is not the whole state."""
        if self._watch.have_changed():
            self._abandon()

    def _abandon(self) -> None:
        self.abandoned = True
        self._states = {}
        self._seen = {}
        self._watch = OddsWatch()

    def evidence(self, root: StatesEnv, actions: np.ndarray) -> float:
        """Return how often the least tried of ``actions`` has been counted from ``root``."""
        here = self._states.get(root.observs[0].tobytes())
        tries = dict.fromkeys(actions.tolist(), 0.0)
        for (state, action, _), (count, _) in self._seen.items():
            if state == here and action in tries:
                tries[action] += count
        return min(tries.values())

    def action_values(
        self, root: StatesEnv, actions: np.ndarray, sign: float, discount: float
    ) -> np.ndarray | None:
        """Return each action's value at ``root``, or None if the counts are too thin."""
        if not self.are_ample:
            return None
        triples = np.array(list(self._seen))
        counts, totals = np.array(list(self._seen.values())).T
        moves, values = _iterate_values(triples, counts, sign * totals, len(self._states), discount)
        (here,) = self._numbers_of(root.observs)
        from_here = moves[:, 0] == here
        by_action = dict(zip(moves[from_here, 1].tolist(), values[from_here], strict=True))
        return np.array([by_action[action] for action in actions.tolist()])

    def state_dict(self) -> dict[str, Any]:
        seen = [[*triple, *tally] for triple, tally in self._seen.items()]
        return {
            "abandoned": self.abandoned,
            "states": dict(self._states),
            "seen": np.array(seen),
            "watch": self._watch.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.abandoned = state["abandoned"]
        self._states = dict(state["states"])
        self._watch.load_state_dict(state["watch"])
        self._seen = {
            (int(before), int(action), int(after)): tally
            for before, action, after, *tally in state["seen"].tolist()
        }


def _iterate_values(
    triples: np.ndarray, counts: np.ndarray, totals: np.ndarray, n_states: int, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each move, (m, 2) as its state and action, and its value, (m,).

    Args:
        triples: (k, 3) a state, an action and a next state.
        counts, totals: (k,) how often each was seen, and the sum of its rewards.
    """
    moves, move_of = np.unique(triples[:, :2], axis=0, return_inverse=True)
    tries = np.bincount(move_of, counts)
    rewards = np.bincount(move_of, totals) / tries
    odds = counts / tries[move_of]
    known_states, first_moves = np.unique(moves[:, 0], return_index=True)
    # A state that no walker has left is taken to cost for ever what a typical move costs.
    state_values = np.full(n_states + 1, min(np.median(rewards), 0.0) * _SWEEPS)
    state_values[_END] = 0.0
    rewards = rewards + LIFE_BONUS
    for _ in range(_SWEEPS):
        expected = np.bincount(move_of, odds * state_values[triples[:, 2]])
        move_values = rewards + discount * expected
        state_values[known_states] = np.maximum.reduceat(move_values, first_moves)
    return moves, move_values
