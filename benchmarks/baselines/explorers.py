"""Two ways to explore without a swarm. Each returns its plan, as (action, dt), and its samples."""

import itertools
from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces

import fragile_plan as fp

Plan = list[tuple[Any, int]]
# Go-Explore's settings for Atari (Ecoffet and others, 2021).
_FRAMES, _MOVES, _REPEAT, _SHAPE, _GREYS = 4, 100, 0.95, (8, 11), 8


def _unwound(trail: Any) -> Plan:
    plan = []
    while trail:
        trail, move = trail
        plan.append(move)
    return plan[::-1]


def breadth_first(env: fp.Environment, seed: int, budget: int) -> tuple[Plan, int]:
    """Search until a goal or a gain, skipping observations already seen.

    A box of actions is tried at its corners, the middles of its sides and its centre.
    """
    space, root = env.action_space, env.reset(1, seed=seed)
    if isinstance(space, spaces.Discrete):
        every = space.start + np.arange(space.n)
    else:
        levels = np.linspace(space.low, space.high, 3).T
        every = np.array(list(itertools.product(*levels)), space.dtype)
    queue, seen, spent = deque([(root, None)]), {root.observs[0].tobytes()}, 0
    while queue and spent < budget:
        walker, trail = queue.popleft()
        actions = every[walker["action_masks"][0]] if "action_masks" in walker else every
        actions = actions[: budget - spent]
        after = env.step(fp.StatesModel(actions=actions), walker.take(np.zeros(len(actions))))
        for row, action in enumerate(actions):
            spent += 1
            ended = after.terminals[row]
            if after.rewards[row] > 0 or (ended and after.rewards[row] < 0):
                return _unwound((trail, (action, 1))), spent
            if not (ended or after.oobs[row] or after.observs[row].tobytes() in seen):
                seen.add(after.observs[row].tobytes())
                queue.append((after.take([row]), (trail, (action, 1))))
    return [], spent


def _coarse(screen: np.ndarray) -> bytes:
    rows, columns = (
        np.arange(n + 1) * size // n for n, size in zip(_SHAPE, screen.shape, strict=True)
    )
    sums = np.add.reduceat(np.add.reduceat(screen, rows[:-1], 0, np.int32), columns[:-1], 1)
    return (sums * _GREYS // (256 * np.outer(np.diff(rows), np.diff(columns)))).tobytes()


def plain_archive(env: fp.Environment, seed: int, budget: int) -> tuple[Plan, int]:
    """Go back to rare coarse screens, and act at random. ``env`` must show grey screens."""
    rng, root = np.random.default_rng(seed), env.reset(1, seed=seed)
    # For each cell: the score, less the steps, the walker and its trail; and the rollouts it saw.
    cells = {_coarse(root.observs[0]): (0.0, 0, root, None)}
    visits, best, spent = dict.fromkeys(cells, 0), (0.0, None), 0
    while spent + _FRAMES <= budget:
        weights = (np.array(list(visits.values())) + 1.0) ** -0.5
        start = list(visits)[rng.choice(len(visits), p=weights / weights.sum())]
        (score, haste, walker, trail), met = cells[start], {start}
        action = rng.integers(env.action_space.n)
        for _ in range(min(_MOVES, (budget - spent) // _FRAMES)):
            action = action if rng.random() < _REPEAT else rng.integers(env.action_space.n)
            walker = env.step(fp.StatesModel(actions=[action], dt=_FRAMES), walker)
            taken = int(walker["n_steps"][0])
            spent, score, haste = spent + taken, score + walker.rewards[0], haste - taken
            trail = trail, (action, taken)
            best = (score, trail) if score > best[0] else best
            if walker.oobs[0] or walker.terminals[0]:
                break
            met.add(cell := _coarse(walker.observs[0]))
            if cell not in cells or (score, haste) > cells[cell][:2]:
                cells[cell], visits[cell] = (score, haste, walker, trail), 0
        for cell in met:
            visits[cell] += 1
    return _unwound(best[1]), spent
