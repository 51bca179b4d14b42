"""Tuning by a race: each challenger plays the leader's seeds, and drops out once it trails."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.baselines.spaces import Space, past_edges

Setting = dict[str, Any]
Trials = list[tuple[Setting, list[float]]]

# These decide how far a planner sees and how soon it reacts, so they are changed most often.
_WEIGHTS = {"hold": 3.0, "horizon": 2.0, "rollout": 2.0, "loan_rate": 2.0, "sigma": 1.5}


def neighbour(setting: Setting, space: Space, n_changes: int, rng: np.random.Generator) -> Setting:
    """Return the setting with some options moved by one or two places in their sorted values."""
    names = [name for name, values in space.items() if len(values) > 1]
    weights = np.array([_WEIGHTS.get(name, 1.0) for name in names])
    changed = dict(setting)
    for name in rng.choice(names, min(n_changes, len(names)), False, weights / weights.sum()):
        values = sorted(space[name])
        place = np.argmin([abs(value - setting[name]) for value in values])
        near = [value for index, value in enumerate(values) if 0 < abs(index - place) <= 2]
        changed[str(name)] = near[rng.integers(len(near))]
    return changed


def race(
    score: Callable[[Setting, int], float],
    starts: Sequence[Setting],
    space: Space,
    n_changes: int,
    heats: Sequence[int],
    optimum: float | None = None,
) -> tuple[int, Trials]:
    """Race the starts, then changes to the leader. Return the winner's index, and every trial.

    A leader at the edge of the grid then meets the values beyond it, until they do no better.

    Args:
        score: Plays a setting on the seed of that index.
        starts: The first settings.
        space: The values that each option may take.
        n_changes: How many changed leaders to try. The changes get smaller as the race goes on.
        heats: Seeds played by the end of each heat.
        optimum: A mean score that cannot be beaten, and so ends the race.
    """
    rng, leader = np.random.default_rng(len(starts)), 0
    trials: Trials = []

    def challengers() -> Iterator[Setting]:
        yield from starts
        for turn in range(n_changes):
            most = 4 if 2 * turn < n_changes else 2
            yield neighbour(trials[leader][0], space, int(rng.integers(most)) + 1, rng)
        checked = None
        while checked != leader:
            checked = leader
            yield from past_edges(trials[leader][0], space)

    for setting in challengers():
        if any(setting == tried for tried, _ in trials):
            continue
        scores: list[float] = []
        trials.append((setting, scores))
        for n_seeds in heats:
            scores += [score(setting, index) for index in range(len(scores), n_seeds)]
            if sum(scores) < sum(trials[leader][1][:n_seeds]):
                break
        else:  # A tie changes the leader too, to cross a plateau, but not to drift to an edge.
            if sum(scores) > sum(trials[leader][1]) or not past_edges(setting, space):
                leader = len(trials) - 1
        if np.mean(trials[leader][1]) == optimum:
            break
    return leader, trials
