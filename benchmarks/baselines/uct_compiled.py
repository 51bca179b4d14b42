"""UCT's search with no Python in the loop, for simulators that are compiled themselves.

It is the same search and spends the same samples. Only the time differs, which
is what makes a full sweep of UCT affordable.
"""

from functools import cache
from typing import Any

import numba

from benchmarks.baselines import uct_tree as tree
from benchmarks.baselines.tabular import draw_transition
from fragile_plan.kernels.jit import kernel
from fragile_plan.kernels.random import subkey

# Numba cannot cache a function that takes a function.
search = numba.njit(tree.search)


@kernel
def simulate_table(simulator: Any, edge: int) -> tuple[int, float, int, int]:
    """Play one edge on a transition table."""
    table, edges, actions, cursor = simulator
    root, root_state, state, key = cursor
    if edges[edge].node == root:
        state = root_state
    drawn = draw_transition(table, state, int(actions[edge, 0]), key)
    cursor[2], cursor[3] = drawn.state, subkey(key, 1)
    return drawn.state, drawn.reward, 1, drawn.ended


@cache
def simulate_with(advance: Any) -> Any:
    """Return a function that plays one edge with a ``CompiledEnvironment``'s own kernel."""

    @numba.njit
    def simulate(simulator: Any, edge: int) -> tuple[int, float, int, int]:
        nodes, edges, actions, rules, states, walker, move, dts, limit, choices, box = simulator
        observs, rewards, oobs, terminals = walker
        rule, node = rules[0], edges[edge].node
        for axis in range(move.size):
            if rule.n_choices:
                move.flat[axis] = choices[int(actions[edge, 0]), axis]
            else:
                move.flat[axis] = box[0, axis] + box[1, axis] * actions[edge, axis]
        state = states[rule.n_nodes + 1 : rule.n_nodes + 2]  # The node about to be added.
        for column in range(states.shape[1]):
            state[0, column] = states[node, column]
        dts[0] = min(rule.hold, rule.max_steps - nodes[node].step)
        if advance(state, observs, rewards, oobs, terminals, move, dts, limit):
            raise RuntimeError("The simulator refused an action, or gave no finite reward.")
        return 0, rewards[0], dts[0], tree.DEAD if oobs[0] else int(terminals[0])

    return simulate
