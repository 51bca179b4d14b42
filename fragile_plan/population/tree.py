"""The history of a swarm: every move on the way to a walker that still matters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fragile_plan.kernels import history
from fragile_plan.states import StatesWalkers

_COLUMNS = ("parents", "dts", "rewards", "actions")


class Tree:
    """Arrays with one row for each node. A node is a move, and comes after its parent.

    A walker's node is its ``id_walkers``. Pruning renumbers the nodes, so an id is good only
    until the swarm's next epoch.
    """

    def __init__(self, n_roots: int = 1) -> None:
        self._size = n_roots
        self._parents = np.full(n_roots, -1, dtype=np.int32)
        self._dts = np.zeros(n_roots, dtype=np.int32)
        self._rewards = np.zeros(n_roots)
        # Their shape and type are known only once a model has spoken.
        self._actions = np.zeros(n_roots, dtype=bool)

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"Tree({self._size} nodes)"

    @property
    def parents(self) -> np.ndarray:
        """(nodes,) each node's parent, or -1 for a root."""
        return self._parents[: self._size]

    @property
    def actions(self) -> np.ndarray:
        """(nodes, ...) the action that led to each node."""
        return self._actions[: self._size]

    @property
    def dts(self) -> np.ndarray:
        """(nodes,) the simulator steps for which it was held."""
        return self._dts[: self._size]

    @property
    def rewards(self) -> np.ndarray:
        """(nodes,) the reward that it earned."""
        return self._rewards[: self._size]

    def nodes_to(self, node: int) -> np.ndarray:
        """Return the nodes from just below the root down to ``node``."""
        if not 0 <= node < self._size:
            raise IndexError(f"node={node}: the tree has nodes 0 to {self._size - 1}.")
        return history.path_to(self.parents, int(node))

    def path(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions and ``dts`` that lead from the root to ``node``."""
        nodes = self.nodes_to(node)
        return self._actions[nodes], self._dts[nodes].astype(np.int64)

    def trace(self, discount: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's first move (a node; -1 for a root) and its discounted return."""
        return history.trace_down(self.parents, self.dts, self.rewards, discount)

    def roughness(self) -> np.ndarray:
        """Return how much the action changes, in all, on the way to each node: (nodes,)."""
        actions = self.actions.reshape(self._size, -1).astype(np.float64)
        changes = np.abs(actions - actions[self.parents]).sum(axis=1)
        changes[self.parents <= 0] = 0.0
        return history.trace_down(self.parents, self.dts, changes, 1.0)[1]

    def related(self, nodes: np.ndarray, leader: int, moves: int) -> np.ndarray:
        """Return which of ``nodes`` share the path to ``leader`` up to ``moves`` before its end."""
        path = self.nodes_to(leader)
        if len(path) <= moves:
            return np.ones(len(nodes), dtype=bool)
        fork, (lines, places) = path[-1 - moves], np.unique(nodes, return_inverse=True)
        history.climb(self._parents, lines, fork)
        return lines[places] == fork

    def has_room(self, n_nodes: int) -> bool:
        return self._size + n_nodes <= len(self._parents)

    def reserve(self, n_nodes: int) -> None:
        """Grow, if needed, so that pruning stays rare while epochs add ``n_nodes`` each."""
        if not self.has_room(2 * self._size + 4 * n_nodes):
            capacity = max(5 * self._size + 16 * n_nodes, 8192)
            for name in _COLUMNS:
                used = getattr(self, name)
                grown = np.zeros((capacity, *used.shape[1:]), dtype=used.dtype)
                grown[: self._size] = used
                setattr(self, f"_{name}", grown)

    def add_moves(
        self,
        walkers: StatesWalkers,
        actions: np.ndarray,
        dts: np.ndarray,
        rewards: np.ndarray,
        accumulate: bool,
    ) -> tuple[int, int, int, int]:
        """Add a node for each move whose ``dts`` is not 0, and credit its walker.

        The arrays may have a second axis: each walker's moves, in order. Return how many moves were
        made, their steps in all, and how many gained and lost reward.
        """
        n, size, held = len(dts), self._size, self._actions
        if size + dts.size > len(held):
            self.reserve(dts.size)
            held = self._actions
        made = actions.reshape(-1, *actions.shape[dts.ndim :]) if dts.ndim > 1 else actions
        wide = np.promote_types(held.dtype, made.dtype)
        if held.dtype != wide or held.shape[1:] != made.shape[1:]:
            self._actions = np.zeros((len(held), *made.shape[1:]), wide)
            if held.shape[1:] == made.shape[1:]:
                self._actions[:size] = held[:size]
        moves = rewards.reshape(n, -1), dts.reshape(n, -1)
        columns = self._parents, self._dts, self._rewards
        paths = walkers.cum_rewards, walkers.steps, walkers.id_walkers
        counts = history.add_moves(*moves, accumulate, *paths, size, *columns)
        self._size, whole = size + counts[0], counts[0] == dts.size
        self._actions[size : self._size] = made if whole else made.compress(dts.ravel(), 0)
        return counts

    def prune(self, holders: Sequence[np.ndarray], new_root: int = -1) -> None:
        """Drop the nodes that lead to no id in ``holders``, and renumber those ids in place.

        With a ``new_root``, all that does not descend from it goes too, and its ids become -1.
        """
        kept, renamed = history.surviving_nodes(self.parents, np.concatenate(holders), new_root)
        self._size = len(kept)
        for column in (self._dts, self._rewards, self._actions):
            column[: len(kept)] = column.take(kept, axis=0)
        for ids in holders:
            ids[...] = renamed[ids]

    def graft(self, other: dict[str, np.ndarray]) -> np.ndarray:
        """Add the ``state_dict`` of a tree with the same root. Return its nodes' new numbers."""
        ours = self.state_dict()
        renamed = np.arange(len(other["parents"]), dtype=np.int32) + (len(self) - 1)
        renamed[0] = 0
        if len(renamed) > 1:
            if len(self) == 1:  # A tree with no move does not know the shape of an action.
                ours["actions"] = other["actions"][:1]
            theirs = other | {"parents": renamed[other["parents"]]}
            self.load_state_dict({n: np.concatenate([ours[n], theirs[n][1:]]) for n in ours})
        return renamed

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).copy() for name in _COLUMNS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._size = size = len(state["parents"])
        for name in _COLUMNS:
            column = np.array(state[name])
            if name != "actions":
                column = column.astype(getattr(self, name).dtype).reshape(size)
            setattr(self, f"_{name}", column)
        if len(self._actions) != size:
            raise ValueError(f"the tree has {size} nodes, but {len(self._actions)} actions")
        # Kernels follow these without looking.
        if not size or ((self._parents < -1) | (self._parents >= np.arange(size))).any():
            raise ValueError("a node of the tree has no parent before it")
