"""UCT's tree, as arrays: nodes are situations, and edges are actions with all their outcomes.

Every function takes ``nodes`` and ``edges``, arrays of the records below, ``actions``,
(capacity, n_axes), each edge's action, and ``rules``, one record. Index 0 means "none".
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.kernels.jit import kernel
from fragile_plan.kernels.random import below, normal, subkey, uniform


def _record(integers: str, floats: str) -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields)


# `edge` leads here, `outcome` tells apart its children, and `first` starts the node's own edges.
# `closed`: nothing below is left to simulate. `low` and `high` bound the returns seen from here.
NODE = _record("edge sibling first outcome step visits ended closed", "reward value low high")
# `total` sums the sampled returns. `value` assumes the best known play afterwards.
EDGE = _record("node sibling first visits closed", "total value")
# `guide` is the edge of an outdated tree whose action the next new edge repeats.
RULES = _record(
    "n_nodes n_edges guide key n_choices chance hold rollout max_steps",
    "discount death_penalty exploration greed widening persistence sigma",
)
GOING, FINISHED, DEAD = 0, 1, 2
# Counting references to the arrays would take longer than the search, which allocates nothing.
lean_kernel = kernel(_nrt=False)


@lean_kernel
def add_node(nodes: np.ndarray, rules: np.ndarray, step: int) -> int:
    """Return a new node, ``step`` steps into the episode."""
    rules[0].n_nodes += 1
    node = nodes[rules[0].n_nodes]
    node.step, node.low, node.high = step, np.inf, -np.inf
    return rules[0].n_nodes


@lean_kernel
def _is_tried(edges: np.ndarray, actions: np.ndarray, edge: int, choice: float) -> bool:
    while edge and actions[edge, 0] != choice:
        edge = edges[edge].sibling
    return edge != 0


@lean_kernel
def _add_edge(
    nodes: np.ndarray, edges: np.ndarray, actions: np.ndarray, rules: np.ndarray, index: int
) -> int:
    """Give a node an untried action, which tends to resemble the action that led there."""
    rule, node = rules[0], nodes[index]
    rule.n_edges += 1
    new, key = rule.n_edges, subkey(rule.key, rule.n_edges)
    if rule.guide:
        for axis in range(actions.shape[1]):
            actions[new, axis] = actions[rule.guide, axis]
        rule.guide = best_edge(nodes, edges, rules, edges[rule.guide].first)
    elif rule.n_choices:
        repeat = node.edge != 0 and uniform(key, 0) < rule.persistence
        choice, draw = actions[node.edge, 0] if repeat else below(key, 1, rule.n_choices), 1
        while _is_tried(edges, actions, node.first, choice):
            draw += 1
            choice = below(key, draw, rule.n_choices)
        actions[new, 0] = choice
    else:
        spread = rule.sigma * np.sqrt(1 - rule.persistence**2)
        for axis in range(actions.shape[1]):
            drawn = rule.persistence * actions[node.edge, axis] + spread * normal(key, axis)
            actions[new, axis] = min(1.0, max(-1.0, drawn))
    edges[new].node, edges[new].sibling, node.first = index, node.first, new
    return new


@lean_kernel
def _worth(edge: Any, greed: float) -> float:
    return greed * edge.value + (1 - greed) * edge.total / edge.visits


@lean_kernel
def select(
    nodes: np.ndarray, edges: np.ndarray, actions: np.ndarray, rules: np.ndarray, index: int
) -> int:
    """Descend from a node by UCB1, and return the first edge that has to be simulated."""
    rule = rules[0]
    while True:
        node = nodes[index]
        # Scaling by the returns seen from this node makes one constant suit any reward.
        scale = rule.exploration * (node.high - node.low if node.high > node.low else 1.0)
        best, best_score, n_edges, edge = 0, -np.inf, 0, node.first
        while edge:
            n_edges += 1
            if not edges[edge].closed:
                bonus = scale * np.sqrt(np.log(node.visits) / edges[edge].visits)
                score = _worth(edges[edge], rule.greed) + bonus
                if score > best_score:
                    best, best_score = edge, score
            edge = edges[edge].sibling
        may_widen = rule.n_choices == 0 or n_edges < rule.n_choices
        if may_widen and (best == 0 or n_edges < rule.widening * np.sqrt(node.visits)):
            return _add_edge(nodes, edges, actions, rules, index)
        if rule.chance:
            return best
        index = edges[best].first


@lean_kernel
def find_child(nodes: np.ndarray, edges: np.ndarray, edge: int, outcome: int) -> int:
    """Return the node that an edge led to with this outcome, or 0."""
    child = edges[edge].first
    while child and nodes[child].outcome != outcome:
        child = nodes[child].sibling
    return child


@lean_kernel
def arrive(
    nodes: np.ndarray,
    edges: np.ndarray,
    rules: np.ndarray,
    edge: int,
    outcome: int,
    reward: float,
    n_steps: int,
    ended: int,
) -> tuple[int, bool, bool]:
    """Record a simulated move. Return its node, whether it is new, and whether the line ends."""
    child = find_child(nodes, edges, edge, outcome)
    is_new = child == 0
    if is_new:
        child = add_node(nodes, rules, nodes[edges[edge].node].step + n_steps)
        node = nodes[child]
        node.edge, node.outcome = edge, outcome
        node.sibling, edges[edge].first = edges[edge].first, child
    node = nodes[child]
    node.reward += (reward - node.reward) / (node.visits + 1)
    node.ended = FINISHED if ended == GOING and node.step >= rules[0].max_steps else ended
    return child, is_new, node.ended != GOING


@lean_kernel
def _leaf_value(nodes: np.ndarray, edges: np.ndarray, rule: Any, leaf: Any) -> float:
    """Assume that the last half rollout's reward per step goes on to the episode's end.

    Counting nothing after a leaf would favour deep lines where living pays and shallow ones
    where it costs, and would put the values of a reused tree on different horizons.
    """
    if leaf.ended:
        return -rule.death_penalty if leaf.ended == DEAD else 0.0
    earned, node = 0.0, leaf
    while node.edge and 2 * (leaf.step - node.step) < rule.rollout:
        earned += node.reward
        node = nodes[edges[node.edge].node]
    left = rule.max_steps - leaf.step
    weight = left if rule.discount == 1 else (1 - rule.discount**left) / (1 - rule.discount)
    return weight * earned / (leaf.step - node.step)


@lean_kernel
def _discounted(rule: Any, parent: Any, child: Any, later: float) -> float:
    """Return the value of a move, with its reward spread evenly over its steps."""
    n_steps = child.step - parent.step
    decay = rule.discount**n_steps
    share = 1.0 if rule.discount == 1 else (1 - decay) / (1 - rule.discount) / n_steps
    return share * child.reward + decay * later


@lean_kernel
def back_up(nodes: np.ndarray, edges: np.ndarray, rules: np.ndarray, root: int, index: int) -> None:
    """Update the sampled means and the Bellman values from a leaf up to the root."""
    rule, node = rules[0], nodes[index]
    sampled = node.value if node.first else _leaf_value(nodes, edges, rule, node)
    node.value, node.closed = sampled, node.ended != GOING and not rule.chance
    node.visits += 1
    while index != root:
        edge = edges[node.edge]
        parent = nodes[edge.node]
        sampled = _discounted(rule, parent, node, sampled)
        edge.visits += 1
        edge.total += sampled
        edge.closed, edge.value, child = node.closed, 0.0, edge.first
        while child:
            later = _discounted(rule, parent, nodes[child], nodes[child].value)
            edge.value += later * (nodes[child].visits / edge.visits)
            child = nodes[child].sibling
        parent.visits += 1
        parent.low, parent.high = min(parent.low, sampled), max(parent.high, sampled)
        parent.value, n_closed, other = -np.inf, 0, parent.first
        while other:
            parent.value = max(parent.value, edges[other].value)
            n_closed += edges[other].closed
            other = edges[other].sibling
        parent.closed = 0 < rule.n_choices == n_closed
        index, node = edge.node, parent


@lean_kernel
def best_edge(nodes: np.ndarray, edges: np.ndarray, rules: np.ndarray, root: int) -> int:
    """Return the edge to play, or 0: the best line's, or under chance the most visited."""
    best, best_score, edge = 0, (-np.inf, -np.inf), nodes[root].first
    while edge:
        visits, worth = float(edges[edge].visits), _worth(edges[edge], rules[0].greed)
        score = (visits, worth) if rules[0].chance else (worth, visits)
        if score > best_score:
            best, best_score = edge, score
        edge = edges[edge].sibling
    return best


def search(
    nodes: np.ndarray,
    edges: np.ndarray,
    actions: np.ndarray,
    rules: np.ndarray,
    root: int,
    allowance: int,
    simulate: Callable[..., tuple[int, float, int, int]],
    simulator: Any,
) -> int:
    """Grow the tree and return the samples spent. It runs as Python, or compiled.

    ``simulate(simulator, edge)`` plays an edge and returns (outcome, reward, n_steps, ended).
    """
    rule = rules[0]
    hold, rollout = int(rule["hold"]), int(rule["rollout"])
    spent = 0
    while spent + max(hold, rollout) <= allowance and not nodes[root]["closed"]:
        node, new_steps, ends = root, 0, False
        while not ends and (new_steps < rollout or rule["guide"]) and spent + hold <= allowance:
            edge = select(nodes, edges, actions, rules, node)
            outcome, reward, n_steps, ended = simulate(simulator, edge)
            node, is_new, ends = arrive(nodes, edges, rules, edge, outcome, reward, n_steps, ended)
            spent += n_steps
            new_steps += n_steps * is_new
        rule["guide"] = 0
        back_up(nodes, edges, rules, root, node)
    return spent
