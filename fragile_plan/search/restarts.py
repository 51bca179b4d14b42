"""Restarts watch the walkers, and offer living ancestors to go back to when all have died."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.population.walkers import Population, Walkers

# Epochs between snapshots.
_SPACING = 2
# The first way back from a wall, in epochs.
_FIRST_RETREAT = 4
# The factor by which it and the caution grow at each death there.
_GROWTH = 4
# Where no reward lured the swarm, it died of bad luck, and more tries near the wall pay better.
_UNLURED_GROWTH = 2
# Simulator steps between selections: after a first death, and at the most.
_FIRST_CAUTION = 24
MOST_CAUTION = 96
# Wages that differ by a smaller share are the same.
_SAME_WAGE = 1e-9
# Caution halves each time the swarm gets this many epochs further from the last wall.
_CALM = 32


class Restarts:
    """The base of all rules for going back. It remembers nothing, and so never does.

    A depth is a number of epochs from the start. A rule is built from one walker at the start of
    the search, and the ``caution`` to begin with.
    """

    def __init__(self, root: Population, caution: int = 0) -> None:
        self.caution = 0  # The fewest simulator steps that the search leaves between selections.

    def note(self, walkers: Walkers, depth: int) -> None:
        """See the walkers, some of whom live, before they are selected."""

    def go_back(self, walkers: Walkers, depth: int, key: int, reach: float) -> int:
        """Replace walkers who all died by ones at most ``reach`` epochs back. Return the depth."""
        return depth

    def move_root(self, root: Population, depth: int) -> None:
        """Start from a later root, once the tree has been pruned to it."""

    def populations(self) -> list[Population]:
        """Return all that is remembered. The tree must keep their nodes."""
        return []

    def state_dict(self, pack: Callable[[Population], Any]) -> dict[str, Any] | None:
        return None

    def load_state_dict(self, state: Any, unpack: Callable[[Any], Population]) -> None:
        """Undo ``state_dict``."""


def _paid_alike(population: Population) -> bool:
    """Return whether the living all earn the same on each step, and have done so far."""
    states, env_states, moves = population
    living = ~(env_states.oobs | env_states.terminals) & (states.steps > 0)
    lately = env_states.rewards[living] / moves.dt[living]
    wages = np.concatenate([lately, states.cum_rewards[living] / states.steps[living]])
    return len(wages) > 0 and np.allclose(wages, wages[0], rtol=_SAME_WAGE, atol=0)


def _lifetime(depth: int) -> int:
    """Return the epochs for which a snapshot is kept: twice the largest power of 2 in its depth."""
    return 2 * (depth & -depth)


class Backtracker(Restarts):
    """Snapshots of the population, fewer the older they are, so their number is logarithmic.

    Each death at the same wall goes further back than the last. When a retry from the root
    dies too, the search is over.

    A swarm that died was probably led there by its rewards, and would be again, so for a while
    ``caution`` makes survival count for more.
    """

    def __init__(self, root: Population, caution: int = 0) -> None:
        self.caution = caution
        self._snapshots = {0: root}  # By depth.
        self._root_depth = 0
        self._wall = 0  # The depth of the deepest death so far.
        self._furthest: Population | None = None  # The population that met it.
        self._retreat = 1  # The epochs by which the search last went back.
        self._last_try = False

    def note(self, walkers: Walkers, depth: int) -> None:
        """Remember the walkers, some of whom live, if a snapshot is due."""
        past_wall = depth - self._wall
        if past_wall > 0 and past_wall % _CALM == 0:
            self.caution //= 2
        if depth % _SPACING:
            return
        if self._furthest is not None and past_wall > self._retreat // 2:
            self._forget_wall()
        self._snapshots = {
            at: population
            for at, population in self._snapshots.items()
            if at == self._root_depth or depth - at < _lifetime(at)
        }
        self._snapshots[depth] = walkers.population.copy()

    def _forget_wall(self) -> None:
        self._furthest = None
        self._retreat = 1
        self._last_try = False

    def go_back(self, walkers: Walkers, depth: int, key: int, reach: float) -> int:
        """If no hope is left, the walkers become those who got furthest before they died."""
        # If all gain alike, the task is only to survive, and caution would stop the selection by
        # distance that helps with that.
        latest = self._snapshots[max(self._snapshots)]
        was_lured = not (walkers.traits.always_paid and _paid_alike(latest))
        if was_lured:
            self.caution = min(max(_GROWTH * self.caution, _FIRST_CAUTION), MOST_CAUTION)
        if self._furthest is None or depth > self._wall:
            self._wall = depth
            self._furthest = walkers.population
        if not self._last_try:
            growth = _GROWTH if was_lured else _UNLURED_GROWTH
            self._retreat = max(self._retreat * growth, _FIRST_RETREAT)
            at, usable = self._snapshot_before(depth - self._retreat)
            if self._wall - at <= reach:
                self._last_try = at == self._root_depth
                rows = np.random.default_rng(key).permutation(np.flatnonzero(usable))
                walkers.clone_from(self._snapshots[at].take(np.resize(rows, walkers.n_walkers)))
                return at
        self._last_try = True
        walkers.set_population(self._furthest.copy())
        return self._wall

    def _snapshot_before(self, depth: int) -> tuple[int, np.ndarray]:
        """Drop the later snapshots. Return the last one's depth, and who in it can go on."""
        for at in sorted(self._snapshots, reverse=True):
            states, env_states, _ = self._snapshots[at]
            is_in_tree = states.id_walkers >= 0
            usable = is_in_tree & ~(env_states.oobs | env_states.terminals)
            if at == self._root_depth or (at <= depth and usable.any()):
                break
            del self._snapshots[at]
        return at, usable

    def move_root(self, root: Population, depth: int) -> None:
        later = {at: population for at, population in self._snapshots.items() if at > depth}
        self._snapshots = {depth: root} | later
        self._root_depth = depth
        if self._furthest is None:
            return
        beyond_root = np.flatnonzero(self._furthest.states.id_walkers > 0)
        if len(beyond_root):
            self._furthest = self._furthest.take(beyond_root)
        else:
            self._furthest = None
            self._last_try = False

    def populations(self) -> list[Population]:
        remembered = list(self._snapshots.values())
        if self._furthest is not None:
            remembered.append(self._furthest)
        return remembered

    def state_dict(self, pack: Callable[[Population], Any]) -> dict[str, Any]:
        return {
            "snapshots": {at: pack(population) for at, population in self._snapshots.items()},
            "furthest": pack(self._furthest) if self._furthest else None,
            "counters": [self._root_depth, self._wall, self._retreat, self._last_try],
            "caution": self.caution,
        }

    def load_state_dict(self, state: dict[str, Any], unpack: Callable[[Any], Population]) -> None:
        self._snapshots = {at: unpack(packed) for at, packed in state["snapshots"].items()}
        self._furthest = unpack(state["furthest"]) if state["furthest"] else None
        self._root_depth, self._wall, self._retreat, self._last_try = state["counters"]
        self.caution = state["caution"]
