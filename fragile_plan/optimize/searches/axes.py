"""A global line search along every axis at once.

Each line is searched by STEP (Swarzberg, Seront and Bersini, 1994) with parabolic steps, and the
lines are interleaved, as in Baudiš and Pošík (2015).
"""

import math

import numpy as np

from fragile_plan.kernels.jit import Floats, kernel
from fragile_plan.optimize.searches.base import Scene, Search

_LONGEST = 200
_FIRST_CHECK = 6
_SMALL_BUDGET = 500


@kernel
def _choose(places: np.ndarray, rises: np.ndarray, count: int, chosen: np.ndarray) -> None:
    """Write the next place to try on each line, given ``count`` sorted samples, (d, longest)."""
    for axis in range(len(places)):
        x, f = places[axis], rises[axis]
        lowest, highest = 0.0, 0.0
        for i in range(count):
            lowest = min(lowest, f[i])
            highest = max(highest, f[i]) if f[i] < math.inf else highest
        goal = lowest - 1e-9 * (highest - lowest) - 1e-300
        # STEP halves the interval in which the gentlest parabola would reach the goal.
        easiest, promised = math.inf, goal
        chosen[axis] = x[0]
        for i in range(count - 1):
            left, right = min(f[i], highest) - goal, min(f[i + 1], highest) - goal
            difficulty = (math.sqrt(left) + math.sqrt(right)) / (x[i + 1] - x[i])
            if difficulty < easiest and x[i + 1] - x[i] > 2e-4:
                easiest, chosen[axis] = difficulty, 0.5 * (x[i] + x[i + 1])
        if count % 4 == 0:
            continue
        for i in range(1, count - 1):
            if f[i] <= f[i - 1] and f[i] <= f[i + 1]:
                before = (f[i] - f[i - 1]) / (x[i] - x[i - 1])
                after = (f[i + 1] - f[i]) / (x[i + 1] - x[i])
                bend = (after - before) / (x[i + 1] - x[i - 1])
                offset = -(before + bend * (x[i] - x[i - 1])) / (2 * bend)
                if f[i] - bend * offset**2 < promised:
                    promised, chosen[axis] = f[i] - bend * offset**2, x[i] + offset


@kernel
def _insert(places: Floats, rises: Floats, count: int, chosen: Floats, values: Floats) -> None:
    for axis in range(len(places)):
        i = count
        while i and places[axis, i - 1] > chosen[axis]:
            places[axis, i], rises[axis, i] = places[axis, i - 1], rises[axis, i - 1]
            i -= 1
        places[axis, i], rises[axis, i] = chosen[axis], values[axis]


class Axes(Search):
    """Moves the best point along one axis at a time, then combines the moves that gained.

    It goes on for as long as the effects of the moves add up, which solves a separable function.
    """

    stored = (
        *("count", "check_at", "exhausted", "base", "base_value", "places", "rises", "chosen"),
        *("combined", "test", "expected", "size"),
    )

    def __init__(self) -> None:
        self.count, self.check_at, self.exhausted = 0, 0, math.inf

    def ready(self, scene: Scene) -> bool:
        return self.count > 0 or scene.best_value < self.exhausted

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        d = scene.d
        if not self.count:
            self.base, self.base_value = scene.best.copy(), scene.best_value
            self.places, self.rises = np.zeros((d, _LONGEST)), np.zeros((d, _LONGEST))
            self.places[:, 0], self.count, self.check_at = self.base, 1, _FIRST_CHECK
        if self.count == self.check_at:
            self.combined = self._combinations(scene)
            return len(self.combined)
        if self.count < 3:
            side = scene.start_low + scene.width * (self.count - 1)
            self.chosen = scene.clip(side)
        elif self.count == 3:
            self.chosen = scene.uniform(rng)
        else:
            _choose(self.places, self.rises, self.count, self.chosen)
        return d

    def _combinations(self, scene: Scene) -> np.ndarray:
        """Return the latest move on all axes, then the best move on all, on half, and so on."""
        picks = self.rises[:, : self.count].argmin(axis=1)
        lines = np.arange(scene.d)
        ranks = self.rises[lines, picks].argsort(kind="stable").argsort()
        gainers = max(1, int(np.count_nonzero(self.rises[lines, picks])))
        counts = gainers >> np.arange(max(1, gainers.bit_length() - 1))
        moved = np.where(ranks < counts[:, None], self.places[lines, picks], self.base)
        return np.concatenate([self.test[None], moved])

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        if self.count == self.check_at:
            return self.combined[first:last]
        points, axes = self.base[None].repeat(last - first, axis=0), np.arange(first, last)
        points[axes - first, axes] = self.chosen[axes]
        return points

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        if self.count < self.check_at:
            rises = values - self.base_value
            if self.count == 3:
                self.test, self.expected = self.chosen.copy(), float(rises.sum())
                self.size = float(np.abs(rises).sum())
            _insert(self.places, self.rises, self.count, self.chosen, rises)
            self.count += 1
            return False
        error = abs(float(values[0]) - self.base_value - self.expected)
        separable = error < 1e-3 * self.size
        gained = float(values[1:].min()) < self.base_value
        # Moves that gain but do not add up are followed for a while, if the budget is not small.
        patient = gained and scene.budget > _SMALL_BUDGET * scene.d
        if self.count < (_LONGEST if separable else 24 if patient else 0):
            self.check_at = min(2 * self.count, _LONGEST)
            return False
        if scene.best_value < self.base_value:
            self.reached = scene.best_value
            scene.adopt(scene.best, scene.best_value)
        self.count = 0
        self.exhausted = scene.best_value if separable or not gained else math.inf
        return True
