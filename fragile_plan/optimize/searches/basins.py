"""Finding every minimum: a swarm spreads over the basins, and each new basin is descended once.

The test for a hill between two points is Ursem's (1999). Descending by small evolution strategies
from the points that pass it is as in HillVallEA (Maree, Alderliesten and Bosman, 2019).
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

from fragile_plan.optimize.searches.base import ROUNDING, Scene, Search
from fragile_plan.optimize.searches.descent import Descents
from fragile_plan.optimize.searches.evolution import Evolution, usual_size
from fragile_plan.optimize.searches.sqp import Sqp
from fragile_plan.population.selection import Contest, Fractal
from fragile_plan.runs.settings import Settings
from fragile_plan.states import StatesWalkers

_LARGEST_SWARM = 1024
# Moves, each after a cloning, between scattering the swarm and descending from it.
_MOVES = 3
# Draws of which the best is a walker's companion, so that deep regions fill quickly.
_COMPANIONS = 4
# A walker's step, as a part of the way to the nearest better place.
_STEP = 0.5
# A start is tested against this many better places, at these parts of the way to each.
_RIVALS, _STATIONS = 3, np.array([0.25, 0.5, 0.75])
# Descents may cost this many times what spreading the swarm did, before it is scattered again.
_DESCENDING = 3
# A descent that has come this much nearer to a known minimum is on its way there.
_HOMING = 0.1
# Evaluations for each axis that a plain descent and a funnel are charged before the first.
_ENTRY = np.array([0, 500])


class _Descent(Descents):
    """One L-BFGS descent, from the ``start`` and the first step that it is given."""

    stored = (*Descents.stored, "start")

    def _count(self, scene: Scene) -> int:
        return 1

    def begin(self, point: np.ndarray, reach: float) -> None:
        self.start, self.checking, self.idle[:] = (point, reach), False, True

    def _start(self, scene: Scene, k: int, rng: np.random.Generator) -> None:
        self._launch(k, *self.start, math.inf)


class _Funnel(Evolution):
    """One run of CMA-ES, which sees through small minima to the bottom of their funnel."""

    stored = (*Evolution.stored, "start")

    def begin(self, point: np.ndarray, reach: float) -> None:
        self.start, self.generation = (point.copy(), reach / math.sqrt(len(point))), 0

    def _population(self, scene: Scene) -> int:
        # What is still unknown late in a run is likely to be rugged.
        return int(usual_size(scene.d) * min(1.5 + scene.spent / (1e4 * scene.d), 8))

    def _origin(self, scene: Scene, rng: np.random.Generator) -> tuple:
        return *self.start, scene.width

    def _finish(self, scene: Scene) -> None:
        if scene.grain.all():  # Elsewhere a descent follows, since a run that trails ends early.
            scene.note_minimum(self.best, self.best_value)


class Basins(Search):
    """Scatters a swarm, lets it clone and move, and descends from its fittest walkers.

    A walker's virtual reward is its rank times its distance to the nearest better walker or known
    minimum. So the swarm leaves the basins that are done, and crowds where none is yet known.
    """

    stored = (
        *("phase", "cycles", "moves", "places", "heights", "queue", "trials", "deadline"),
        *("walker", "levels", "gap", "spent", "found", "kind", "n_deepest"),
    )

    def __init__(self, settings: Settings) -> None:
        self._cloning = settings.cloning
        self._powers = settings.reward_scale, settings.distance_scale
        self._descent, self._sqp, self._funnel = _Descent(), Sqp(), _Funnel()
        self.parts = {"descent": self._descent, "sqp": self._sqp, "funnel": self._funnel}
        self.phase, self.cycles = "scatter", 0
        # For plain descents and for funnels: the points spent, and the new deepest minima found.
        self.spent, self.found = np.zeros(2), np.zeros(2)

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        if self.phase == "move":
            self._select(scene, rng)
        if self.phase == "choose":
            self._choose(scene)
        if self.phase in self.parts:
            return self.parts[self.phase].plan(scene, rng)
        if self.phase == "scatter":
            size = min(8 * (scene.d + 1) * 1.5 ** min(self.cycles, 20), _LARGEST_SWARM)
            size = min(size, (scene.budget - scene.spent) / ((1 + _MOVES) * (1 + _DESCENDING)))
            self.trials, self.cycles = scene.uniform(rng, max(2, int(size))), self.cycles + 1
            if self.cycles == 1:
                self.trials[0] = scene.best if scene.start is None else scene.start
        return len(self.trials)

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        if self.phase in self.parts:
            return self.parts[self.phase].points(scene, first, last)
        return self.trials[first:last]

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        if self.phase == "scatter":
            self.phase, self.places, self.heights, self.moves = "move", self.trials, values, 0
        elif self.phase == "move":
            better, self.moves = values < self.heights, self.moves + 1
            self.places[better], self.heights[better] = self.trials[better], values[better]
        elif self.phase == "test":
            self._judge(scene, values)
        else:
            self._follow(scene, values, gradients)
        return True

    def _better(self, scene: Scene, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return minima and walkers, their values, and the way from ``rows`` to the better."""
        others = np.vstack([scene.minima, self.places])
        levels = np.append(scene.depths, self.heights)
        distances = cdist(self.places[rows] / scene.width, others / scene.width)
        ranks = levels.argsort(kind="stable").argsort()
        distances[ranks >= ranks[len(scene.depths) + rows, None]] = math.inf
        return others, levels, distances

    def _select(self, scene: Scene, rng: np.random.Generator) -> None:
        """Score the swarm. Clone and move it, or after the last move line it up to descend."""
        n, record, lost = len(self.places), StatesWalkers(len(self.places)), np.isinf(self.heights)
        gaps = self._better(scene, np.arange(n))[2].min(axis=1, keepdims=True)
        gaps = np.minimum(gaps, gaps[gaps < math.inf].max(initial=0.1))
        merits, key = -np.log1p(self.heights.argsort(kind="stable").argsort()), rng.integers(2**63)
        contest = Contest(int(key), n, merits, gaps, lost, *self._powers, False, False, record)
        ancestors = Fractal(_COMPANIONS, False, lambda own, _: own[:, 0]).select(contest)
        if self.moves == _MOVES:
            order = np.argsort(-record.virtual_rewards, kind="stable")
            self.phase, self.queue = "choose", order[~lost[order]][: n // 4 + 1].tolist()
            self.deadline = scene.spent + _DESCENDING * n * (1 + self.moves)
            return
        if self._cloning:
            self.places, self.heights = self.places[ancestors], self.heights[ancestors]
            gaps = gaps[ancestors]
        steps = rng.standard_normal(self.places.shape) * scene.width / math.sqrt(scene.d)
        self.trials = scene.clip(self.places + _STEP * gaps * steps)

    def _choose(self, scene: Scene) -> None:
        """Take the next walker, and look for hills between it and the nearest better places."""
        if not self.queue or scene.spent > self.deadline:
            self.phase = "scatter"
            return
        self.walker = self.queue.pop(0)
        others, levels, (distances,) = self._better(scene, np.array([self.walker]))
        nearest = distances.argsort(kind="stable")[: min(_RIVALS, np.isfinite(distances).sum())]
        self.levels, self.gap = levels[nearest], min(distances.min(), 0.25 * math.sqrt(scene.d))
        ways = (others[nearest] - self.places[self.walker])[:, None] * _STATIONS[:, None]
        self.phase, self.trials = "test", self.places[self.walker] + ways.reshape(-1, scene.d)
        if not len(nearest):
            self._judge(scene, np.empty(0))

    def _judge(self, scene: Scene, values: np.ndarray) -> None:
        """Descend from the walker, unless it shares a basin with a better place."""
        start, height = self.places[self.walker], self.heights[self.walker]
        ways = np.column_stack([values.reshape(-1, len(_STATIONS)), self.levels])
        # A hill is higher than some place before it, and than some place after it.
        before = np.minimum.accumulate(np.minimum(ways, height), axis=1)
        after = np.minimum.accumulate(ways[:, ::-1], axis=1)[:, ::-1]
        if not (ways - np.maximum(before, after) > ROUNDING * abs(height)).any(axis=1).all():
            self.phase = "choose"
            return
        # Each way of descending has a share that grows with the deepest minima that it has found.
        self.kind = int(((self.spent + _ENTRY * scene.d) / (2 + self.found)).argmin())
        self.n_deepest = len(self._deepest(scene))
        if self.kind or scene.grain.all():
            self.phase = "funnel"
            self._funnel.begin(start, 0.3 * self.gap)
        else:
            self._descend(scene, start, 0.1 * self.gap)

    def _descend(self, scene: Scene, point: np.ndarray, reach: float) -> None:
        if scene.grain.all():
            self.phase = "choose"
        elif (scene.n_constraints or not scene.is_plain) and self._sqp.ready(scene):
            self.phase = "sqp"
            self._sqp.launch(scene, point.copy(), scene.near, reach, math.inf)
        else:
            self.phase = "descent"
            self._descent.begin(point, reach)

    def _deepest(self, scene: Scene) -> np.ndarray:
        """Return the minima, (k, d), that are as deep as any, given the range of the swarm."""
        margin = 1e-6 * (np.median(self.heights) - scene.best_value)
        return scene.minima[scene.depths <= scene.best_value + margin]

    def _follow(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> None:
        """Pass a round to the descent, and cut that short if it is heading for a known minimum."""
        method, at, funnel = self.parts[self.phase], int(values.argmin()), self.phase == "funnel"
        place = method.points(scene, at, at + 1)[0].copy()
        self.spent[self.kind] += len(values)
        ended = method.learn(scene, values, gradients)
        known = self._deepest(scene) if funnel else scene.minima[scene.depths <= values[at]]
        if funnel and not self._funnel.generation:
            self._descend(scene, self._funnel.best, 1e-4)
        elif ended and not funnel:
            self.phase = "choose"
            self.found[self.kind] += len(self._deepest(scene)) > self.n_deepest
        elif len(known):
            ends = np.stack([place, self.places[self.walker]])
            now, before = cdist(ends / scene.width, known / scene.width)
            if now.min() < _HOMING * min(before[now.argmin()], self.gap):
                self.phase = "choose"
