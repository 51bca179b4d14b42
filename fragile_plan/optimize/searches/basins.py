"""Finding every minimum: a swarm spreads over the basins, and each new basin is descended once.

The test for a hill between two points is Ursem's (1999). Descending by small evolution strategies
from the points that pass it is as in HillVallEA (Maree, Alderliesten and Bosman, 2019).
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

from fragile_plan.models.base import draw_key
from fragile_plan.optimize.scene import ROUNDING, Scene
from fragile_plan.optimize.searches.base import Strategy
from fragile_plan.optimize.searches.into_basins import Funnel, SingleDescent
from fragile_plan.optimize.searches.sqp import Sqp
from fragile_plan.population.selection import Contest, Fractal
from fragile_plan.runs.settings import Settings
from fragile_plan.states import StatesWalkers

# Each swarm is this many times as large as the last.
_SWARM_GROWTH = 1.5
_LARGEST_SWARM = 1024
# Moves, each after a cloning, between scattering the swarm and descending from it.
_MOVES = 3
# Draws of which the best is a walker's companion, so that deep regions fill quickly.
_COMPANIONS = 4
# A walker's step, as a part of the way to the nearest better place.
_STEP = 0.5
# A start is tested against this many better places, at these parts of the way to each.
_RIVALS = 3
_STATIONS = np.array([0.25, 0.5, 0.75])
# Descents may cost this many times what spreading the swarm did, before it is scattered again.
_DESCENDING = 3
# A descent that has come this much nearer to a known minimum is on its way there.
_HOMING = 0.1
# The two ways into a basin are a descent and a funnel. Each is charged, beforehand, this many
# evaluations for each axis.
_ENTRY_FEES = np.array([0, 500])
_BY_DESCENT = 0


class Basins(Strategy):
    """Scatters a swarm, lets it clone and move, and descends from its fittest walkers.

    A walker's virtual reward is its rank times its distance to the nearest better walker or known
    minimum. So the swarm leaves the basins that are done, and crowds where none is yet known.

    Attributes:
        phase: "scatter", "move", "choose", "test", or the name of the part that is descending.
        cycles, moves: Swarms scattered so far, and the moves that the present one has made.
        places, heights: Its walkers, (n, d), and their values.
        queue, deadline: The walkers still to descend from, and the points spent at which to stop.
        walker: The one that is being tested or descended from.
        levels, gap: The values of the better places nearest to it, and the way to the nearest.
        kind: The way by which it descends.
        spent, found: For each way, the points spent and the new deepest minima found.
        n_deepest: The deepest minima known when this descent began.
    """

    stored = (
        *("phase", "cycles", "moves", "places", "heights", "queue", "trials", "deadline"),
        *("walker", "levels", "gap", "spent", "found", "kind", "n_deepest"),
    )

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._descent = SingleDescent()
        self._sqp = Sqp()
        self._funnel = Funnel()
        self.parts = {"descent": self._descent, "sqp": self._sqp, "funnel": self._funnel}
        self.phase = "scatter"
        self.cycles = 0
        self.spent = np.zeros(2)
        self.found = np.zeros(2)

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        # A phase that needs no points passes straight to the next.
        if self.phase == "move":
            self._select(scene, rng)
        if self.phase == "choose":
            self._choose(scene)
        if self.phase == "scatter":
            self._scatter(scene, rng)
        if self.phase in self.parts:
            return self.parts[self.phase].plan(scene, rng)
        return len(self.trials)

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        if self.phase in self.parts:
            return self.parts[self.phase].points(scene, first, last)
        return self.trials[first:last]

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        if self.phase == "scatter":
            self.phase = "move"
            self.places = self.trials
            self.heights = values
            self.moves = 0
        elif self.phase == "move":
            better = values < self.heights
            self.places[better] = self.trials[better]
            self.heights[better] = values[better]
            self.moves += 1
        elif self.phase == "test":
            self._judge(scene, values)
        else:
            self._follow(scene, values, gradients)
        return True

    def _scatter(self, scene: Scene, rng: np.random.Generator) -> None:
        wanted = 8 * (scene.d + 1) * _SWARM_GROWTH ** min(self.cycles, 20)
        affordable = scene.left / ((1 + _MOVES) * (1 + _DESCENDING))
        size = int(min(wanted, _LARGEST_SWARM, affordable))
        self.trials = scene.uniform(rng, max(2, size))
        if self.cycles == 0:
            self.trials[0] = scene.best if scene.start is None else scene.start
        self.cycles += 1

    def _known(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """Return the known minima and then the walkers, (k + n, d), with their values."""
        return np.vstack([scene.minima, self.places]), np.append(scene.depths, self.heights)

    def _ways_to_better(self, scene: Scene, walkers: np.ndarray) -> np.ndarray:
        """Return the distances from ``walkers`` to all that is known, infinite unless better."""
        places, values = self._known(scene)
        distances = cdist(self.places[walkers] / scene.width, places / scene.width)
        ranks = _ranks(values)
        own_ranks = ranks[len(scene.depths) + walkers, None]
        distances[ranks >= own_ranks] = math.inf
        return distances

    def _select(self, scene: Scene, rng: np.random.Generator) -> None:
        """Score the swarm. Clone and move it, or after the last move line it up to descend."""
        everyone = np.arange(len(self.places))
        gaps = self._ways_to_better(scene, everyone).min(axis=1, keepdims=True)
        gaps = np.minimum(gaps, gaps[gaps < math.inf].max(initial=0.1))
        ancestors, fitness = self._compete(gaps, rng)
        if self.moves == _MOVES:
            self._line_up(scene, fitness)
            return
        if self._settings.cloning:
            self.places = self.places[ancestors]
            self.heights = self.heights[ancestors]
            gaps = gaps[ancestors]
        steps = rng.standard_normal(self.places.shape) * scene.width / math.sqrt(scene.d)
        self.trials = scene.clip(self.places + _STEP * gaps * steps)

    def _compete(self, gaps: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each walker's ancestor and its virtual reward, given its gap, (n, 1)."""
        record = StatesWalkers(len(gaps))
        contest = Contest(
            key=draw_key(rng),
            group=len(gaps),
            merits=-np.log1p(_ranks(self.heights)),
            observs=gaps,
            spent=np.isinf(self.heights),
            reward_scale=self._settings.reward_scale,
            distance_scale=self._settings.distance_scale,
            living_costs=False,
            valued=False,
            record=record,
        )
        rule = Fractal(n_rivals=_COMPANIONS, distance_function=_own_gap)
        ancestors = rule.select(contest)
        return ancestors, record.virtual_rewards

    def _line_up(self, scene: Scene, fitness: np.ndarray) -> None:
        """Queue the fittest quarter of the swarm."""
        n_walkers = len(fitness)
        order = np.argsort(-fitness, kind="stable")
        order = order[~np.isinf(self.heights[order])]
        self.queue = order[: n_walkers // 4 + 1].tolist()
        self.deadline = scene.spent + _DESCENDING * n_walkers * (1 + self.moves)
        self.phase = "choose"

    def _choose(self, scene: Scene) -> None:
        """Take the next walker, and look for hills between it and the nearest better places."""
        if not self.queue or scene.spent > self.deadline:
            self.phase = "scatter"
            return
        self.walker = self.queue.pop(0)
        start = self.places[self.walker]
        places, values = self._known(scene)
        distances = self._ways_to_better(scene, np.array([self.walker]))[0]
        n_rivals = min(_RIVALS, np.isfinite(distances).sum())
        rivals = distances.argsort(kind="stable")[:n_rivals]
        self.levels = values[rivals]
        self.gap = min(distances.min(), 0.25 * math.sqrt(scene.d))
        ways = (places[rivals] - start)[:, None] * _STATIONS[:, None]
        self.phase = "test"
        self.trials = start + ways.reshape(-1, scene.d)
        if n_rivals == 0:
            self._judge(scene, np.empty(0))

    def _judge(self, scene: Scene, values: np.ndarray) -> None:
        """Descend from the walker, unless it shares a basin with a better place."""
        ways = np.column_stack([values.reshape(-1, len(_STATIONS)), self.levels])
        if not _crosses_a_hill(self.heights[self.walker], ways).all():
            self.phase = "choose"
            return
        # Each way of descending has a share that grows with the deepest minima that it has found.
        leads = (self.spent + _ENTRY_FEES * scene.d) / (2 + self.found)
        self.kind = int(leads.argmin())
        self.n_deepest = len(self._deepest(scene))
        start = self.places[self.walker]
        if self.kind == _BY_DESCENT and not scene.grain.all():
            self._descend(scene, start, 0.1 * self.gap)
        else:
            self.phase = "funnel"
            self._funnel.begin(start, 0.3 * self.gap)

    def _descend(self, scene: Scene, point: np.ndarray, reach: float) -> None:
        if scene.grain.all():
            self.phase = "choose"
        elif (scene.n_constraints or not scene.is_plain) and self._sqp.ready(scene):
            self.phase = "sqp"
            self._sqp.launch(scene, point.copy(), scene.near, reach, bar=math.inf)
        else:
            self.phase = "descent"
            self._descent.begin(point, reach)

    def _deepest(self, scene: Scene) -> np.ndarray:
        """Return the minima, (k, d), that are as deep as any, given the range of the swarm."""
        margin = 1e-6 * (np.median(self.heights) - scene.best_value)
        return scene.minima[scene.depths <= scene.best_value + margin]

    def _follow(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> None:
        """Pass a round to the descent, and cut that short if it is heading for a known minimum."""
        part = self.parts[self.phase]
        lowest = int(values.argmin())
        place = part.points(scene, lowest, lowest + 1)[0].copy()
        self.spent[self.kind] += len(values)
        ended = part.learn(scene, values, gradients)
        if part is self._funnel:
            if self._funnel.generation == 0:
                self._descend(scene, self._funnel.best, reach=1e-4)
            elif self._is_homing(scene, place, self._deepest(scene)):
                self.phase = "choose"
        elif ended:
            self.phase = "choose"
            if len(self._deepest(scene)) > self.n_deepest:
                self.found[self.kind] += 1
        elif self._is_homing(scene, place, scene.minima[scene.depths <= values[lowest]]):
            self.phase = "choose"

    def _is_homing(self, scene: Scene, place: np.ndarray, minima: np.ndarray) -> bool:
        """Whether a descent that has come to ``place``, (d,), heads for one of ``minima``."""
        if len(minima) == 0:
            return False
        ends = np.stack([place, self.places[self.walker]])
        now, at_first = cdist(ends / scene.width, minima / scene.width)
        return now.min() < _HOMING * min(at_first[now.argmin()], self.gap)


def _ranks(values: np.ndarray) -> np.ndarray:
    return values.argsort(kind="stable").argsort()


def _own_gap(own: np.ndarray, companions: np.ndarray) -> np.ndarray:
    """Return distances, (n,), where a walker's observation, (1,), is already its distance."""
    return own[:, 0]


def _crosses_a_hill(start: float, ways: np.ndarray) -> np.ndarray:
    """Return which ``ways``, (k, stations), from the value ``start`` go up and then down: (k,)."""
    lowest_before = np.minimum.accumulate(np.minimum(ways, start), axis=1)
    lowest_after = np.minimum.accumulate(ways[:, ::-1], axis=1)[:, ::-1]
    heights = ways - np.maximum(lowest_before, lowest_after)
    return (heights > ROUNDING * abs(start)).any(axis=1)
