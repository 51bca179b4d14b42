"""Going back to living ancestors when the whole swarm dies."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.walkers import Population, Walkers

# Epochs between snapshots.
_SPACING = 2
# The first way back from a wall, in epochs, and the factor by which it and the caution then grow.
_GROWTH = 4
_FIRST_CAUTION, MOST_CAUTION = 24, 96
# Caution halves each time the swarm gets this many epochs further from the last wall.
_CALM = 32


class Backtracker:
    """Snapshots of the population, fewer the older they are, so their number is logarithmic.

    Each death at the same wall goes four times as far back as the last. When a retry from the root
    dies too, the search is over. A depth is a number of epochs from the start.

    Attributes:
        caution: The fewest simulator steps between selections. A swarm that died was probably led
            there by its rewards, and would be again, so for a while survival counts for more.
        reach: The most epochs to go back from the wall. If more are needed, the search is over.
    """

    def __init__(self, root: Population, depth: int = 0) -> None:
        self.caution, self.reach = 0, math.inf
        self._snapshots = {depth: root}
        self._root_depth = depth
        # The deepest death so far, and the population that met it.
        self._wall = 0
        self._furthest: Population | None = None
        self._retreat = 1
        self._last_try = False

    def note(self, walkers: Walkers, depth: int) -> None:
        """Remember the walkers, some of whom live, if a snapshot is due."""
        if depth > self._wall and (depth - self._wall) % _CALM == 0:
            self.caution //= 2
        if depth % _SPACING:
            return
        if self._furthest is not None and depth > self._wall + self._retreat // 2:
            self._furthest, self._retreat, self._last_try = None, 1, False
        self._snapshots = {
            at: population
            for at, population in self._snapshots.items()
            # at & -at is the largest power of two that divides it.
            if at == self._root_depth or depth - at < 2 * (at & -at)
        }
        self._snapshots[depth] = walkers.population.copy()

    def go_back(self, walkers: Walkers, depth: int, key: int) -> int:
        """Replace dead walkers by ancestors. Return their depth.

        If no hope is left, they are replaced by those who got furthest before they died.
        """
        self.caution = min(max(_GROWTH * self.caution, _FIRST_CAUTION), MOST_CAUTION)
        if self._furthest is None or depth > self._wall:
            self._wall, self._furthest = depth, walkers.population
        if not self._last_try:
            self._retreat *= _GROWTH
            at, usable = self._snapshot_before(depth - self._retreat)
            if self._wall - at <= self.reach:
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
            usable = ~(env_states.oobs | env_states.terminals) & (states.id_walkers >= 0)
            if at == self._root_depth or (at <= depth and usable.any()):
                break
            del self._snapshots[at]
        return at, usable

    def move_root(self, root: Population, depth: int) -> None:
        """Start from a later root, once the tree has been pruned to it."""
        later = {at: population for at, population in self._snapshots.items() if at > depth}
        self._snapshots, self._root_depth = {depth: root} | later, depth
        if self._furthest is not None:
            rows = np.flatnonzero(self._furthest.states.id_walkers > 0)
            self._furthest = self._furthest.take(rows) if len(rows) else None
            self._last_try &= self._furthest is not None

    def populations(self) -> list[Population]:
        """Return all that is remembered. The tree must keep their nodes."""
        return [*self._snapshots.values(), *filter(None, [self._furthest])]

    def state_dict(self, pack: Callable[[Population], Any]) -> dict[str, Any]:
        """Return the snapshots as plain values."""
        return {
            "snapshots": {at: pack(population) for at, population in self._snapshots.items()},
            "furthest": self._furthest and pack(self._furthest),
            "counters": [self._root_depth, self._wall, self._retreat, self._last_try],
            "caution": self.caution,
        }

    def load_state_dict(self, state: dict[str, Any], unpack: Callable[[Any], Population]) -> None:
        """Undo ``state_dict``."""
        self._snapshots = {at: unpack(packed) for at, packed in state["snapshots"].items()}
        self._furthest = state["furthest"] and unpack(state["furthest"])
        self._root_depth, self._wall, self._retreat, self._last_try = state["counters"]
        self.caution = state["caution"]
