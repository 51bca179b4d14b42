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
search = numba.njit(tree.search, _nrt=False)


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
def simulate_with(step: Any) -> Any:
    """Return a function that plays one edge with the ``step`` of a ``CompiledEnvironment``."""
    step = numba.njit(step, error_model="numpy", _nrt=False)

    @numba.njit(_nrt=False)
    def simulate(simulator: Any, edge: int) -> tuple[int, float, int, int]:
        nodes, edges, actions, rules, states, move, choices, box = simulator
        rule, node = rules[0], edges[edge].node
        for axis in range(move.size):
            if rule.n_choices:
                move.flat[axis] = choices[int(actions[edge, 0]), axis]
            else:
                move.flat[axis] = box[0, axis] + box[1, axis] * actions[edge, axis]
        state = states[rule.n_nodes + 1]  # The node about to be added.
        for column in range(len(state)):
            state[column] = states[node, column]
        total, taken, dead, done = 0.0, 0, False, False
        while taken < min(rule.hold, rule.max_steps - nodes[node].step) and not (dead or done):
            reward, dead, done = step(state[:-1], move[0])
            total, taken = total + reward, taken + 1
        state[-1] += taken  # A row of states ends with the steps played.
        return 0, total, taken, tree.DEAD if dead else int(done)

    return simulate
