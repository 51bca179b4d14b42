"""UCT (Kocsis and Szepesvári, 2006), with its tree kept from one decision to the next."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.baselines import uct_compiled
from benchmarks.baselines import uct_tree as tree
from benchmarks.baselines.planner import LOAN, Planner
from benchmarks.baselines.tabular import TableEnv
from fragile_plan.envs.adapters import dynamics
from fragile_plan.envs.compiled import CompiledEnvironment
from fragile_plan.states import StatesEnv, StatesModel

COMPILED_STEPS = {
    "Pendulum-v1": dynamics.pendulum,
    "MountainCar-v0": dynamics.mountain_car,
    "Acrobot-v1": dynamics.acrobot,
    "MountainCarContinuous-v0": dynamics.continuous_mountain_car,
    "CartPole-v1": dynamics.cartpole,
}


@dataclass(kw_only=True)
class UCT(Planner):
    """Tree search by upper confidence bounds, one simulation at a time.

    Rollouts stay in the tree, so a good line is never lost. Without chance, nodes hold their
    states and no move is simulated twice. With chance, every simulation starts at the root with
    a new random future, and an action's outcomes are told apart by observation. When
    reality departs from a deterministic simulator, a new tree starts with the old one's best line.

    Attributes:
        rollout: New steps in each simulation.
        exploration: UCB1's constant, in units of the range of returns seen from a node.
        greed: Weight of the Bellman value against the mean return. Plain UCT has 0.
        widening: A node has up to ``widening * sqrt(visits)`` actions.
        persistence: Chance that a new discrete action repeats the one before it, or the
            correlation of a new continuous action with that one.
        sigma: Deviation of continuous actions, before they are clipped to [-1, 1].
        levels: If not 0, continuous actions come from a grid with this many values an axis.
        compile_search: Whether to compile the whole search where the simulator is compiled.
    """

    discount: float = 0.99
    rollout: int = 16
    exploration: float = 0.5
    greed: float = 0.0
    widening: float = 2.0
    persistence: float = 0.0
    sigma: float = 1.0
    levels: int = 0
    compile_search: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_axes = 1 if self.discrete else int(np.prod(self.space.shape))
        self.n_choices = int(self.space.n if self.discrete else self.levels**self.n_axes)
        self.choices = [self._choice(index) for index in range(self.n_choices)]
        # A sample adds at most one node and one edge. Untouched pages take no memory.
        loan = LOAN * self.hold if self.loan is None else self.loan
        capacity = (self.samples_per_step + 1) * (self.max_steps + 1 + loan)
        self.nodes, self.edges = np.zeros(capacity, tree.NODE), np.zeros(capacity, tree.EDGE)
        self.actions = np.zeros((capacity, 1 if self.n_choices else self.n_axes))
        self.rules = np.zeros(1, tree.RULES)
        for name in set(tree.RULES.names or ()) & set(vars(self)):
            self.rules[name] = getattr(self, name)
        self.rules["key"] = self.rng.integers(2**62)
        self.played_edge = 0
        self.chance = False
        self.saved: dict[int, list[tuple[str, np.ndarray]]] = {}
        self.states = np.zeros((0, 0))  # What a compiled search has in place of `saved`.
        self.moves = StatesModel(1, actions=np.asarray(self._action(0))[None].copy())
        self.dts = np.zeros(1, dtype=np.int64)
        self.edge_nodes, self.node_steps = self.edges["node"], self.nodes["step"]

    def decide(self, root: StatesEnv, allowance: int) -> Any:
        self._move_root(root)
        arguments = (self.nodes, self.edges, self.actions, self.rules, self.root, allowance)
        fast = self._compiled_simulator(root) if self.compile_search else None
        if fast:
            self.n_samples += uct_compiled.search(*arguments, *fast)
        else:
            self.n_samples += tree.search(*arguments, UCT._simulate, self)
        best = tree.best_edge(self.nodes, self.edges, self.rules, self.root)
        self.played_edge = best or int(self.rules["guide"][0])  # With no samples, keep to the line.
        return self._action(self.played_edge)

    def _compiled_simulator(self, root: StatesEnv) -> tuple[Any, Any] | None:
        """Return the last two arguments of a compiled search, if the environment allows one."""
        env = self.env
        if isinstance(env, TableEnv) and self.hold == 1:
            cursor = np.array([self.root, root.states[0, 0], 0, self.rng.integers(2**62)])
            return uct_compiled.simulate_table, (env.table, self.edges, self.actions, cursor)
        if not isinstance(env, CompiledEnvironment) or env.name not in COMPILED_STEPS:
            return None
        if not len(self.states):
            self.states = np.zeros((len(self.nodes), root.states.shape[1]))
        self.states[self.root] = root.states[0]
        move = self.moves.actions
        choices = np.array(self.choices, float).reshape(-1, move.size)
        low, high = (0, 0) if self.discrete else (self.space.low, self.space.high)
        box = np.array([(high + low) / 2, (high - low) / 2], float).reshape(2, -1)
        arrays = (self.nodes, self.edges, self.actions, self.rules, self.states, move)
        return uct_compiled.simulate_with(COMPILED_STEPS[env.name]), (*arrays, choices, box)

    def _move_root(self, root: StatesEnv) -> None:
        """Keep the subtree of what really happened, if the search had seen it."""
        step = self.max_steps - self.steps_left
        self.root = 0
        if self.played_edge and self.chance == self.env.uses_chance:
            outcome = self._outcome(root)
            self.root = tree.find_child(self.nodes, self.edges, self.played_edge, outcome)
        self.rules["guide"] = 0
        if self.root and self._has_departed(root):
            self.rules["guide"] = tree.best_edge(self.nodes, self.edges, self.rules, self.root)
            self.root = 0
        if not self.root or self.nodes[self.root]["ended"] or self.node_steps[self.root] != step:
            self.root = tree.add_node(self.nodes, self.rules, step)
        self.chance = self.rules["chance"] = self.env.uses_chance
        # Nodes are numbered in order of birth, so none below the root can descend from it.
        self.saved = {node: fields for node, fields in self.saved.items() if node > self.root}
        self.root_state, self.walker, self.walker_node = root, root.copy(), self.root
        self._save(self.root)

    def _has_departed(self, root: StatesEnv) -> bool:
        """Return whether a state of numbers differs from the one that its node holds."""
        if self.chance or root.states.dtype.kind != "f":
            return False
        if len(self.states):
            return not np.array_equal(self.states[self.root], root.states[0])
        return not np.array_equal(
            dict(self.saved.get(self.root, ())).get("states", ()), root.states
        )

    def _simulate(self, edge: int) -> tuple[int, float, int, int]:
        """Play one edge on the environment, as ``uct_tree.search`` asks."""
        node = int(self.edge_nodes[edge])
        if self.chance:
            if node == self.root:
                self.walker = self.with_new_futures(self.root_state.copy())
        elif node != self.walker_node:
            for name, value in self.saved[node]:
                self.walker[name][:] = value
            self.walker.oobs[0] = self.walker.terminals[0] = False
        walker = self.walker
        self.moves.actions[0] = self._action(edge)
        self.dts[0] = min(self.hold, self.max_steps - self.node_steps[node])
        self.env.advance(self.moves, walker, self.dts)
        if not self.chance:
            self.walker_node = int(self.rules["n_nodes"][0]) + 1  # The node about to be added.
            self._save(self.walker_node)
        ended = tree.DEAD if walker.oobs[0] else int(walker.terminals[0])
        return self._outcome(walker), float(walker.rewards[0]), int(self.dts[0]), ended

    def _save(self, node: int) -> None:
        self.saved[node] = [
            (name, array.copy())
            for name, array in self.walker.items()
            if name not in ("rewards", "oobs", "terminals")
        ]

    def _outcome(self, walker: StatesEnv) -> int:
        """Return a number that tells apart the outcomes of one action."""
        if not self.chance:
            return 0
        if isinstance(self.env, TableEnv):
            return int(walker.observs[0, 0])
        return 2 * zlib.crc32(walker.observs.tobytes()) + int(walker.oobs[0] | walker.terminals[0])

    def _choice(self, index: int) -> Any:
        if self.discrete:
            return self.space.start + index
        digits = np.unravel_index(index, (self.levels,) * self.n_axes)
        return self.to_box(np.linspace(-1, 1, self.levels)[list(digits)])

    def _action(self, edge: int) -> Any:
        if self.n_choices:
            return self.choices[int(self.actions[edge, 0])]
        return self.to_box(self.actions[edge])
