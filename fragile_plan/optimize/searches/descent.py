"""Local descents by L-BFGS: from the best point, and from shaken walkers.

They are projected L-BFGS, many at once, each taking one evaluation a call. The direction is the
two-loop recursion of Nocedal and Wright (Numerical Optimization, 2006).
"""

import math
from abc import abstractmethod

import numpy as np

from fragile_plan.kernels.jit import Floats, kernel
from fragile_plan.optimize.searches.base import ROUNDING, STEPS_HOPED_FOR, Scene, Search
from fragile_plan.optimize.searches.evolution import FULL_UP_TO

# Rows of a descent's vectors.
POINT, GRADIENT, TRIAL = range(3)
# Columns of its numbers. GAIN is a running mean of what a step gains, and REACH limits the step.
VALUE, GAIN, REACH, SCALING, PAIRS, FAILURES, STEPS = range(7)
N_NUMBERS = 7
# The relative step of a finite difference.
_DIFFERENCE = 1e-8
_SIDE_BY_SIDE = 8


@kernel(fastmath={"reassoc"})
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _aim(vectors: Floats, numbers: Floats, pairs: Floats, low: Floats, high: Floats) -> None:
    """Write the next trial point: a quasi-Newton step along the axes that no bound holds."""
    point, gradient, step = vectors[POINT], vectors[GRADIENT], vectors[TRIAL]
    d, memory, count = len(point), len(pairs), int(numbers[PAIRS])
    free, alphas = np.empty(d), np.empty(memory)
    for i in range(d):
        held = point[i] <= low[i] if gradient[i] > 0 else point[i] >= high[i]
        free[i] = 0.0 if held else 1.0
        step[i] = -gradient[i] * free[i]
    oldest = max(0, count - memory)
    for age in range(count - 1, oldest - 1, -1):
        slot = age % memory
        alphas[slot] = _dot(pairs[slot, 0], step)
        for i in range(d):
            step[i] -= alphas[slot] * pairs[slot, 1, i] * free[i]
    for i in range(d):
        step[i] *= numbers[SCALING]
    for age in range(oldest, count):
        slot = age % memory
        change = alphas[slot] - _dot(pairs[slot, 1], step)
        for i in range(d):
            step[i] += change * pairs[slot, 0, i] * free[i]
    length = math.sqrt(_dot(step, step))
    shrink = numbers[REACH] / length if length > numbers[REACH] else 1.0
    for i in range(d):
        moved = point[i] + shrink * step[i]
        step[i] = min(max(moved, low[i]), high[i]) if math.isfinite(moved) else point[i]


@kernel
def descend(
    values: np.ndarray,
    gradients: np.ndarray,
    all_vectors: np.ndarray,
    all_numbers: np.ndarray,
    all_pairs: np.ndarray,
    low: Floats,
    high: Floats,
    patience: float,
) -> None:
    """Take each descent's value, (k,), and gradient, (k, d), at its trial, and write the next.

    ``all_vectors`` is (k, 3, d), ``all_numbers`` (k, N_NUMBERS) and ``all_pairs`` (k, memory, 2,
    d): steps and changes of gradient, scaled so that their product is 1. A descent that can go
    no further has infinite FAILURES. The scaling of unexplored directions falls in one step to
    no less than ``patience`` times what it was, which speeds up narrow valleys.
    """
    d = len(low)
    step, change = np.empty(d), np.empty(d)
    for k in range(len(values)):
        vectors, numbers, pairs = all_vectors[k], all_numbers[k], all_pairs[k]
        value, gradient = values[k], gradients[k]
        for i in range(d):
            step[i] = vectors[TRIAL, i] - vectors[POINT, i]
            change[i] = gradient[i] - vectors[GRADIENT, i]
        slope, length = _dot(vectors[GRADIENT], step), math.sqrt(_dot(step, step))
        gain, first = numbers[VALUE] - value, numbers[STEPS] == 0
        steepness = math.sqrt(_dot(gradient, gradient))
        if not (math.isfinite(value + steepness) and (first or gain > max(0.0, -1e-4 * slope))):
            # Back off to the minimum of the parabola through what is known.
            back = slope / (2 * (gain + slope))
            back = min(max(back, 0.1), 0.5) if math.isfinite(back) else 0.25
            numbers[FAILURES] += math.inf if first else 1
            numbers[REACH] = back * length
            for i in range(d):
                vectors[TRIAL, i] = vectors[POINT, i] + back * step[i]
            continue
        curvature = _dot(step, change)
        if first:
            if numbers[PAIRS] == 0:
                numbers[SCALING] = numbers[REACH] / steepness
        else:
            numbers[GAIN] = gain if numbers[STEPS] == 1 else 0.7 * numbers[GAIN] + 0.3 * gain
            numbers[REACH] = max(numbers[REACH], 4 * length)
            if curvature > -1e-8 * slope and curvature > 0:
                slot, norm = int(numbers[PAIRS]) % len(pairs), 1 / math.sqrt(curvature)
                for i in range(d):
                    pairs[slot, 0, i], pairs[slot, 1, i] = norm * step[i], norm * change[i]
                numbers[PAIRS] += 1
                lasting = patience * numbers[SCALING] if numbers[PAIRS] > 1 else 0.0
                numbers[SCALING] = max(curvature / _dot(change, change), lasting)
            else:
                numbers[SCALING] *= 4
        numbers[VALUE], numbers[FAILURES] = value, 0
        numbers[STEPS] += 1
        for i in range(d):
            vectors[POINT, i], vectors[GRADIENT, i] = vectors[TRIAL, i], gradient[i]
        for _ in range(2):
            _aim(vectors, numbers, pairs, low, high)
            for i in range(d):
                step[i] = vectors[TRIAL, i] - vectors[POINT, i]
            if _dot(gradient, step) < 0:
                break
            # A bound has turned the step uphill, so forget the curvature.
            numbers[PAIRS] = 0
        else:
            numbers[FAILURES] = math.inf


class Descents(Search):
    """Quasi-Newton descents side by side, with finite differences if there is no gradient.

    A subclass says where each starts and what becomes of its end. A descent is dropped once, at
    its present pace, it cannot get under its bar.
    """

    stored: tuple[str, ...] = ("idle", "checking", "vectors", "pairs", "numbers", "bars", "probes")

    def __init__(self) -> None:
        self.idle, self.checking = np.ones(0, dtype=bool), False

    def _count(self, scene: Scene) -> int:
        return min(scene.walkers.n, max(_SIDE_BY_SIDE, scene.batch)) if scene.has_gradient else 1

    @abstractmethod
    def _start(self, scene: Scene, k: int, rng: np.random.Generator) -> None:
        """Call ``_launch`` for descent k."""

    def _end(self, scene: Scene, k: int, point: np.ndarray, value: float) -> None:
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
