"""Book-keeping around a step, and passes over the history tree."""

import numpy as np

from fragile_plan.kernels.jit import kernel
from fragile_plan.kernels.random import random_bits


@kernel
def allot_steps(
    wanted: np.ndarray,
    dead: np.ndarray,
    ended: np.ndarray,
    steps: np.ndarray,
    max_steps: int,
    dts: np.ndarray,
) -> int:
    """Write the steps that each walker may take of those ``wanted``, and return their sum."""
    total = 0
    for i in range(len(dts)):
        dts[i] = 0 if dead[i] | ended[i] else max(min(wanted[i], max_steps - steps[i]), 0)
        total += dts[i]
    return total


@kernel
def add_moves(
    rewards: np.ndarray,
    dts: np.ndarray,
    accumulate: bool,
    returns: np.ndarray,
    steps: np.ndarray,
    nodes: np.ndarray,
    size: int,
    node_parents: np.ndarray,
    node_dts: np.ndarray,
    node_rewards: np.ndarray,
) -> tuple[int, int, int, int]:
    """Credit each walker that moved, and give it a new node from index ``size`` of the tree.

    Returns:
        How many walkers moved, their steps in all, and how many gained and lost reward.
    """
    node = np.uint64(size)
    samples = gains = losses = 0
    for i in range(len(dts)):
        if dts[i] > 0:
            returns[i] = returns[i] + rewards[i] if accumulate else rewards[i]
            steps[i] += dts[i]
            node_parents[node], node_dts[node], node_rewards[node] = nodes[i], dts[i], rewards[i]
            nodes[i] = node
            node += np.uint64(1)
            samples += dts[i]
            gains += rewards[i] > 0.0
            losses += rewards[i] < 0.0
    return int(node) - size, samples, gains, losses


@kernel
def survey(
    returns: np.ndarray, sign: float, steps: np.ndarray, dead: np.ndarray, ended: np.ndarray
) -> tuple[int, int, int, int, int, bool]:
    """Find the leaders among the living. An index is -1 if there is no such walker.

    Returns:
        The number of dead and of ended walkers; the running one with the best return and with
        the best return per step; the best ended one; and whether any return is NaN.
    """
    n_dead = n_ended = n_nan = 0
    fewest, most = np.iinfo(np.int64).max, 0
    for i in range(len(returns)):
        n_dead += dead[i]
        n_ended += ended[i] & (not dead[i])
        n_nan += returns[i] != returns[i]
        fewest, most = min(fewest, steps[i]), max(most, steps[i])
    highest, top = -1, -np.inf
    for i in range(len(returns)):
        if top < sign * returns[i] < np.inf and not (dead[i] or ended[i]):
            highest, top = i, sign * returns[i]
    thriftiest, top = highest, -np.inf
    for i in range(len(returns) if fewest < most else 0):
        rate = sign * returns[i] / max(steps[i], 1)
        if top < rate < np.inf and not (dead[i] or ended[i]):
            thriftiest, top = i, rate
    finisher, top = -1, -np.inf
    for i in range(len(returns) if n_ended else 0):
        score = sign * returns[i]
        sooner = finisher >= 0 and score == top and steps[i] < steps[finisher]
        if ended[i] and not dead[i] and (top < score < np.inf or sooner):
            finisher, top = i, score
    return n_dead, n_ended, highest, thriftiest, finisher, n_nan > 0


@kernel
def find_twins(nodes: np.ndarray, actions: np.ndarray, dts: np.ndarray, twins: np.ndarray) -> int:
    """Find walkers about to make the same move from the same node as an earlier one.

    Each such walker gets that one's index in ``twins`` and a ``dts`` of 0; the others get their
    own index. All arrays are (n,) int64. Returns the steps saved.
    """
    mask = 1
    while mask < 2 * len(nodes):
        mask = 2 * mask + 1
    slots = np.full(mask + 1, -1, dtype=np.int32)
    saved = 0
    for i in range(len(nodes)):
        twins[i] = i
        if dts[i] == 0:
            continue
        slot = np.int64(random_bits(nodes[i], actions[i] * 65537 + dts[i]) & np.uint64(mask))
        while slots[slot] >= 0:
            j = slots[slot]
            if nodes[j] == nodes[i] and actions[j] == actions[i] and dts[j] == dts[i]:
                saved += dts[i]
                twins[i], dts[i] = j, 0
                break
            slot = (slot + 1) & mask
        else:
            slots[slot] = i
    return saved


@kernel
def surviving_nodes(
    parents: np.ndarray, leaves: np.ndarray, new_root: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the roots and the nodes on the way to ``leaves``. A parent precedes its children.

    With a ``new_root`` of 0 or more, only it and its descendants count.

    Returns:
        The kept nodes in order, and each old node's new index or -1. That array has one more
        entry at the end, so that -1 maps to itself.
    """
    size = len(parents)
    wanted = np.zeros(size + 1, dtype=np.bool_)
    for leaf in leaves:
        wanted[leaf] = True
    for node in range(size - 1, -1, -1):
        if wanted[node]:
            wanted[parents[node]] = True
    renamed = np.full(size + 1, -1, dtype=np.int64)
    kept = np.empty(size, dtype=np.int64)
    count = 0
    for node in range(size):
        if node == new_root or (wanted[node] and (new_root < 0 or renamed[parents[node]] >= 0)):
            renamed[node], kept[count] = count, node
            count += 1
    return kept[:count], renamed


@kernel
def trace_down(
    parents: np.ndarray, dts: np.ndarray, rewards: np.ndarray, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's ancestor just below the root (-1 for a root), and discounted return."""
    first_moves = np.full(len(parents), -1, dtype=np.int64)
    returns, weights = np.zeros(len(parents)), np.ones(len(parents))
    for node in range(len(parents)):
        parent = parents[node]
        if parent >= 0:
            first_moves[node] = node if parents[parent] < 0 else first_moves[parent]
            weights[node] = weights[parent] * (
                discount if dts[node] == 1 else discount ** dts[node]
            )
            returns[node] = returns[parent] + weights[node] * rewards[node]
    return first_moves, returns


@kernel
def path_to(parents: np.ndarray, node: int) -> np.ndarray:
    """Return the nodes from just below the root down to ``node``."""
    length, above = 0, node
    while parents[above] >= 0:
        length, above = length + 1, parents[above]
    path = np.empty(length, dtype=np.int64)
    for place in range(length - 1, -1, -1):
        path[place], node = node, parents[node]
    return path
