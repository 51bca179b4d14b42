"""Local descents by L-BFGS: from the best point, and from shaken walkers."""

import math
from abc import abstractmethod

import numpy as np

from fragile_plan.optimize.searches.base import ROUNDING, STEPS_HOPED_FOR, Scene, Search
from fragile_plan.optimize.searches.evolution import FULL_UP_TO
from fragile_plan.optimize.searches.quasi_newton import (
    GAIN,
    N_NUMBERS,
    POINT,
    REACH,
    TRIAL,
    VALUE,
    descend,
)

# The relative step of a finite difference.
_DIFFERENCE = 1e-8
_SIDE_BY_SIDE = 8


class Descents(Search):
    """Quasi-Newton descents side by side, with finite differences if there is no gradient.

    A subclass says where each starts and what becomes of its end. A descent is dropped once, at
    its present pace, it cannot get under its bar.
    """

    stored: tuple[str, ...] = ("idle", "checking", "vectors", "pairs", "numbers", "bars", "probes")

    def __init__(self) -> None:
        self.idle, self.checking = np.ones(0, dtype=bool), False

    def _count(self, scene: Scene) -> int:
        """Return how many descents run at once."""
        return min(scene.walkers.n, max(_SIDE_BY_SIDE, scene.batch)) if scene.has_gradient else 1

    @abstractmethod
    def _start(self, scene: Scene, k: int, rng: np.random.Generator) -> None:
        """Call ``_launch`` for descent k."""

    def _end(self, scene: Scene, k: int, point: np.ndarray, value: float) -> None:
        """Take the end of descent k."""
        scene.adopt(point, value)
        if value <= self.bars[k]:
            scene.note_minimum(point, value)

    def _launch(self, k: int, point: np.ndarray, reach: float, bar: float) -> None:
        self.vectors[k, TRIAL] = self.vectors[k, POINT] = point
        self.numbers[k] = 0.0
        self.numbers[k, VALUE] = self.numbers[k, GAIN] = math.inf
        self.numbers[k, REACH], self.bars[k], self.idle[k] = reach, bar, False

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        if not len(self.idle):
            count, d = self._count(scene), scene.d
            memory = 8 if count > 1 else 20 if d > FULL_UP_TO else min(6 * d + 4, 100)
            self.vectors, self.pairs = np.zeros((count, 3, d)), np.zeros((count, memory, 2, d))
            self.numbers, self.bars = np.zeros((count, N_NUMBERS)), np.zeros(count)
            self.idle = np.ones(count, dtype=bool)
        for k in self.idle.nonzero()[0].tolist():
            self._start(scene, k, rng)
        if scene.has_gradient:
            return len(self.idle)
        if self.checking:
            return 1
        trial = self.vectors[0, TRIAL]
        size = np.minimum(_DIFFERENCE * np.maximum(abs(trial), scene.unit), 0.25)
        self.probes = scene.clip(trial + np.where(trial + size > scene.high, -size, size))
        return 1 + scene.d

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        if scene.has_gradient:
            return self.vectors[first:last, TRIAL]
        points = self.vectors[0, TRIAL][None].repeat(last - first, axis=0)
        probes = np.arange(max(first - 1, 0), last - 1)
        points[probes + (1 - first), probes] = self.probes[probes]
        return points

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        if self.checking:
            if values[0] < self.numbers[0, VALUE]:
                self.checking = False
                return False
            gradients = np.zeros((1, scene.d))
        elif gradients is None:
            slopes = (values[1:] - values[0]) / (self.probes - self.vectors[0, TRIAL])
            values, gradients = values[:1], np.where(np.isfinite(slopes), slopes, 0.0)[None]
        # Only a long memory can correct the steps that patience makes too long.
        patience = 0.9 if self.pairs.shape[1] > 2 * scene.d else 0.0
        state = (self.vectors, self.numbers, self.pairs)
        descend(values, gradients, *state, scene.low, scene.high, patience)
        ended = False
        for k, (value, gain, _, _, _, failures, steps) in enumerate(self.numbers.tolist()):
            stuck = failures >= 8 or gain <= ROUNDING * abs(value)
            if stuck or (steps > 3 and self._settled(scene, k, value, STEPS_HOPED_FOR * gain)):
                self.idle[k] = ended = True
                self.reached = min(self.reached, value)
                self._end(scene, k, self.vectors[k, POINT], value)
        # After a failed step, the next one's value is checked before its gradient is paid for.
        self.checking = not (scene.has_gradient or ended) and failures > 0
        return ended

    def _settled(self, scene: Scene, k: int, value: float, hope: float) -> bool:
        """Whether descent k, which may still gain about ``hope``, is not worth going on with."""
        return value - hope > self.bars[k]


class Polish(Descents):
    """Descends from the best point, whenever another search has found a new one."""

    stored = (*Descents.stored, "polished", "paused_at", "turn", "from_best")

    def __init__(self) -> None:
        super().__init__()
        self.polished, self.paused_at, self.turn = math.inf, math.inf, 0

    def _count(self, scene: Scene) -> int:
        return 1

    def ready(self, scene: Scene) -> bool:
        return not self.idle.all() or scene.best_value < self.polished

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        if self.paused_at > scene.best_value:
            self.idle[:], self.checking = True, False
        return super().plan(scene, rng)

    def _start(self, scene: Scene, k: int, rng: np.random.Generator) -> None:
        # The user's x0 may lie in the right basin even if a random point is lower.
        start = scene.best if self.turn or scene.start is None else scene.start
        self.from_best = np.array_equal(start, scene.best)
        self._launch(k, start, 0.1 if self.polished == math.inf else 1e-3, math.inf)

    def _end(self, scene: Scene, k: int, point: np.ndarray, value: float) -> None:
        if self.from_best or value <= scene.best_value:
            self.polished = scene.best_value
        super()._end(scene, k, point, value)

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        super().learn(scene, values, gradients)
        self.turn, self.paused_at = self.turn + 1, scene.best_value
        return bool(self.idle[0]) or self.turn % 20 == 0


class Hops(Descents):
    """Basin hopping (Wales and Doye, 1997): shake a walker, descend, and perhaps move it there.

    The size of a shake and the temperature are learnt, so neither has a unit to get wrong.
    """

    stored = (*Descents.stored, "shake", "uphill", "rows", "origins", "shaken")

    def __init__(self) -> None:
        super().__init__()
        # A shake, as a part of the box, and the usual rise of a hop that is refused.
        self.shake, self.uphill = 0.05, 0.0

    def _count(self, scene: Scene) -> int:
        count = super()._count(scene)
        self.rows, self.origins = np.arange(count), np.zeros(count)
        self.shaken = np.zeros(count, dtype=bool)
        return count

    def _start(self, scene: Scene, k: int, rng: np.random.Generator) -> None:
        values = scene.values
        if not scene.has_gradient:
            # Hops are too dear for long walks, so each starts from one of the better walkers.
            rows = rng.integers(len(values), size=3)
            self.rows[k] = rows[values[rows].argmin()]
        self.origins[k] = values[self.rows[k]]
        point = scene.inward(scene.walkers.states[self.rows[k]][None])[0]
        self.shaken[k] = rng.random() < 0.7
        if self.shaken[k]:
            point = scene.clip(point + self.shake * scene.width * rng.uniform(-1, 1, scene.d))
        else:
            # Neighbouring axes often describe one part, which is thrown anywhere as a whole.
            first = rng.integers(scene.d)
            point[first : first + 3] = scene.uniform(rng)[first : first + 3]
        bar = self.origins[k] + 0.13 * self.uphill * rng.exponential()
        self._launch(k, point, self.shake, bar)

    def _settled(self, scene: Scene, k: int, value: float, hope: float) -> bool:
        return hope < 0.02 * self.uphill or value - hope > self.bars[k]

    def _end(self, scene: Scene, k: int, point: np.ndarray, value: float) -> None:
        rise, accepted = value - float(self.origins[k]), value < self.bars[k]
        if 0 < rise < math.inf and not accepted:
            # A running median: one enormous rise must not heat the walk for long.
            self.uphill = self.uphill * (1.1 if rise > self.uphill else 1 / 1.1) or rise
        if self.shaken[k]:
            self.shake = min(0.5, max(1e-9, self.shake * math.exp(0.1 * (accepted - 0.4))))
        # A walker that has been cloned meanwhile gives up its new place only for a better one.
        held = scene.values[self.rows[k]]
        if accepted and (held == self.origins[k] or value < held):
            scene.move(self.rows[k : k + 1], point[None], value)
            scene.note_minimum(point, value)
