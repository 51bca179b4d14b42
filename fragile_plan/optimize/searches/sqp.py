"""Sequential quadratic programming: a descent that learns a quadratic model, under constraints.

It has Powell's damped BFGS update and exact penalty, as in Nocedal and Wright (Numerical
Optimization, 2006, chapter 18). SciPy's SLSQP cannot be paused or saved, and needs more calls.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import nnls

from fragile_plan.envs.constraints import EQUALITY_TOLERANCE, equalities, violations
from fragile_plan.optimize.searches.base import ROUNDING, STEPS_HOPED_FOR, Scene, Search
from fragile_plan.optimize.searches.evolution import FULL_UP_TO

# The dual's residual is under this only if the limits contradict each other.
_CONTRADICTION = 1e-13
# The relative step of a finite difference.
_DIFFERENCE = 3e-9
# BFGS soon corrects a curvature that is too low, and slowly one that is too high, so directions
# not yet explored are given this part of the first that is seen.
_UNEXPLORED = 1e-6
# A line search ends once the parabola promises less than this part of what it has gained.
_LINE_TOLERANCE = 0.1
_LONGEST_LINE = 10
# An open side counts as this far away.
_FAR = 1e100
# Steps towards the feasible side that may follow a descent, each aiming further inside.
_RESTORATIONS = 6
# With few axes descents are cheap, so one is finished if it may end among this many best minima.
_FEW_AXES, _GOOD_MINIMA = 5, 4
# Above this many axes a full curvature costs too much: without constraints, and with them.
_MOST_AXES = (FULL_UP_TO, 1000)


def best_step(
    hessian: np.ndarray, gradient: np.ndarray, rows: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Minimise g.p + p.H.p / 2 where ``rows`` @ p <= ``limits``. Return p and the multipliers.

    In the metric of H this is the nearest point of a polyhedron, whose dual is non-negative least
    squares (Lawson and Hanson, 1974). ``rows`` is (k, d). None means that there is no such point,
    or that ``hessian``, (d, d), is not positive definite.
    """
    factor, failed = dpotrf(hessian, lower=True)
    if failed:
        return None
    inverse = dtrtri(factor, lower=True)[0]
    free = -inverse.T @ (inverse @ gradient)
    excess, normals = rows @ free - limits, rows @ inverse.T
    norms = np.linalg.norm(normals, axis=1)
    if not np.isfinite(excess + norms).all() or (excess[norms == 0] > 0).any():
        return None
    if (excess <= 0).all():
        return free, np.zeros(len(rows))
    norms[norms == 0] = 1.0
    size = (excess / norms).max()
    dual = np.vstack([-normals.T, excess / size]) / norms
    target = np.append(np.zeros(len(free)), 1.0)
    try:
        weights = nnls(dual, target, maxiter=10 * len(rows))[0]
    except (RuntimeError, ValueError):  # It cycled or overflowed: the limits are all but parallel.
        return None
    residual = 1.0 - dual[-1] @ weights
    if residual < _CONTRADICTION:
        return None
    multipliers = weights * size / (residual * norms)
    step, active = free - inverse.T @ (normals.T @ multipliers), weights > 0
    # A long free step cancels in that sum, so land on the active limits again.
    sizes, shortfall = np.linalg.norm(rows[active], axis=1), (limits - rows @ step)[active]
    return step + np.linalg.lstsq(rows[active] / sizes[:, None], shortfall / sizes)[0], multipliers


class Sqp(Search):
    """One descent at a time over the continuous axes. ``launch`` begins each.

    Points are the scene's, but slopes and curvature are in units of ``lengths``. A row of
    measurements, (1 + m,), holds the objective and then the constraints.
    """

    slopes: np.ndarray
    multipliers: np.ndarray
    stored: tuple[str, ...] = (
        *("phase", "runs", "lengths", "axes", "point", "row", "merit", "gradient", "slopes"),
        *("hessian", "multipliers", "weights", "moved", "radius", "signs", "steps"),
        *("gain", "bar", "restored", "step", "slope", "line", "leader", "trials"),
    )

    def __init__(self) -> None:
        self.phase, self.runs = "idle", 0

    def ready(self, scene: Scene) -> bool:
        return 0 < int(np.sum(scene.grain == 0)) <= _MOST_AXES[scene.n_constraints > 0]

    def finish(self, scene: Scene, converged: bool) -> None:
        self.phase, self.reached = "idle", min(self.reached, self.merit)
        scene.adopt(self.point, self.merit)
        if converged:
            scene.note_minimum(self.point, self.merit)

    def launch(
        self, scene: Scene, point: np.ndarray, lengths: np.ndarray, radius: float, bar: float
    ) -> None:
        """Begin at ``point``, with steps of ``radius`` x ``lengths``; give up short of ``bar``."""
        self.axes = np.flatnonzero(scene.grain == 0)
        self.point, self.lengths, self.radius, self.bar = point, lengths[self.axes], radius, bar
        self.phase, self.trials, self.runs = "start", point[None], self.runs + 1
        self.steps, self.restored, self.gain, self.signs = 0, 0, math.inf, np.ones(len(self.axes))
        self.moved: Any = None
        self.hessian: Any = None
        self.leader: Any = None
        self.merit = math.inf

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        return len(self.trials)

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        rows, gradient = scene.measured, None if gradients is None else gradients[0]
        arrival: list[Any] = [self.trials[0], rows[0], values.item(0), gradient]
        if self.phase == "slopes":
            self._differentiate(scene, rows)
        elif self.phase == "line":
            self._search_line(scene, arrival)
        elif not np.isfinite(rows).all():
            self.finish(scene, False)
        else:
            self.point, self.row, self.merit, self.gradient = arrival
            self._probe(scene) if self.phase == "start" else self._restore(scene)
        return self.phase == "idle"

    def _probe(self, scene: Scene) -> None:
        """Ask for the points whose differences give the slopes, if any are needed."""
        axes, here = self.axes, self.point[self.axes]
        if self.gradient is not None and len(self.row) == 1:
            return self._model(scene, self.gradient[None, axes] * self.lengths)
        unit = np.minimum(scene.unit[axes], 0.1 * self.lengths)
        size = self.signs * np.minimum(_DIFFERENCE * np.maximum(abs(here), unit), 0.25)
        size *= np.where((here + size > scene.high[axes]) | (here + size < scene.low[axes]), -1, 1)
        moves = np.zeros((len(axes), scene.d))
        moves[np.arange(len(axes)), axes] = size
        self.phase, self.trials = "slopes", scene.clip(self.point + moves)

    def _differentiate(self, scene: Scene, rows: np.ndarray) -> None:
        slopes = (rows - self.row).T / (self.trials - self.point).sum(axis=1) * self.lengths
        # A probe that fails is left out, and goes the other way next time.
        failed = ~np.isfinite(slopes).all(axis=0)
        self.signs[failed], slopes[:, failed] = -self.signs[failed], 0.0
        if self.gradient is not None:
            slopes[0] = self.gradient[self.axes] * self.lengths
        self._model(scene, slopes)

    def _model(self, scene: Scene, slopes: np.ndarray) -> None:
        """Learn the Lagrangian's curvature from new ``slopes``, (1 + m, d), and take a step."""
        if self.moved is not None:
            moved, change = self.moved, np.append(1.0, self.multipliers) @ (slopes - self.slopes)
            curvature = moved @ change
            if self.steps == 1 and curvature > 0:
                part = 1.0 if scene.n_constraints else _UNEXPLORED
                self.hessian = np.eye(len(moved)) * part * curvature / (moved @ moved)
            expected = self.hessian @ moved
            bend = moved @ expected
            if curvature < 0.2 * bend:
                change = expected + (change - expected) * 0.8 * bend / (bend - curvature)
            self.hessian += np.outer(change, change / (moved @ change))
            self.hessian -= np.outer(expected, expected / bend)
        self.slopes, self.moved = slopes, None
        found = None if self.hessian is None else self._solve(scene, slopes[0])
        if found is None:
            steepness = np.hypot.reduce(slopes[0]) or 1.0
            self.hessian = np.eye(slopes.shape[1]) * steepness / self.radius
            self.weights = np.zeros(len(slopes) - 1)
            found = self._solve(scene, slopes[0])
        if found is None:
            return self._restore(scene)
        self.step, self.multipliers = found
        least = 1.5 * self.multipliers
        self.weights = np.maximum(least, (self.weights + least) / 2)
        here = self._penalised(self.row)
        self.slope = self._penalised(self.row + slopes @ self.step) - here
        if not -self.slope > ROUNDING * abs(here) / 100:
            return self._restore(scene)
        self.line, self.leader = [[0.0, here]], None
        reach = 1.0 if scene.n_constraints else self.radius / np.linalg.norm(self.step)
        self._try(scene, "line", min(1.0, reach))

    def _solve(
        self, scene: Scene, gradient: np.ndarray, overshoot: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray] | None:
        columns, jacobian, here = self.row[1:], self.slopes[1:], self.point[self.axes]
        # Aim just inside an inequality, so that rounding does not leave the point outside.
        margin = 1e-15 * (np.abs(jacobian) @ np.abs(here / self.lengths))
        margin += overshoot * np.maximum(columns, margin)
        margin[equalities(columns) & equalities(jacobian.sum(axis=1))] = -EQUALITY_TOLERANCE / 1e4
        room = np.concatenate([scene.high[self.axes] - here, here - scene.low[self.axes]])
        room = np.minimum(room / np.tile(self.lengths, 2), _FAR)
        rows = np.vstack([jacobian, np.eye(len(here)), -np.eye(len(here))])
        # Where the linear limits cannot all be met, ask for part of the way.
        for part in (1.0, 0.5, 0.1, 0.01)[: 4 if len(columns) else 1]:
            limits = -(columns + margin) * np.where(columns + margin > 0, part, 1.0)
            limits = limits if part == 1 else np.where(columns > 0, limits, -columns)
            if found := best_step(self.hessian, gradient, rows, np.append(limits, room)):
                return found[0], found[1][: len(columns)]
        return None

    def _penalised(self, row: np.ndarray) -> float:
        value = float(row[0] + self.weights @ np.maximum(row[1:], 0.0))
        return value if math.isfinite(value) else math.inf

    def _try(self, scene: Scene, phase: str, length: float) -> None:
        trial = self.point.copy()
        trial[self.axes] += length * self.step * self.lengths
        self.phase, self.trials = phase, scene.clip(trial)[None]
        self.line.append([length, math.inf])

    def _search_line(self, scene: Scene, arrival: list) -> None:
        """Take one more value along the step. Slopes cost d values, so the line is worth a few."""
        value = self._penalised(arrival[1])
        if value < min(known for _, known in self.line):
            self.leader = arrival
        self.line[-1][1], here, bound = value, self.line[0][1], self.multipliers.any()
        further, promise = _next_length(self.line, self.slope)
        value = min(known for _, known in self.line)
        good = self.leader is not None and (bound or promise < _LINE_TOLERANCE * (here - value))
        futile = self.leader is None and -self.slope * further < ROUNDING * abs(here) / 100
        if not (good or futile or len(self.line) > _LONGEST_LINE):
            return self._try(scene, "line", further)
        if self.leader is None:
            return self._restore(scene)
        self.moved = (self.leader[0] - self.point)[self.axes] / self.lengths
        self.point, self.row, self.merit, self.gradient = self.leader
        self.radius = max(3 * np.linalg.norm(self.moved), self.radius / 2)
        self.gain = 0.7 * self.gain + 0.3 * (here - value) if self.steps else here - value
        self.steps += 1
        if self.steps > 3 and value - STEPS_HOPED_FOR * self.gain > self.bar:
            self.finish(scene, False)
        elif self.gain <= ROUNDING * abs(value):
            self._restore(scene)
        else:
            self._probe(scene)

    def _restore(self, scene: Scene) -> None:
        """End the descent, but first step to the feasible side if it stands just outside."""
        if violations(self.row[None, 1:])[0] and self.restored < _RESTORATIONS:
            self.hessian, self.line = np.eye(len(self.axes)), []
            overshoot, self.restored = 4.0**self.restored / 16, self.restored + 1
            if found := self._solve(scene, np.zeros(len(self.axes)), overshoot):
                self.step = found[0]
                return self._try(scene, "restore", 1.0)
        self.finish(scene, True)


def _next_length(line: list[list[float]], slope: float) -> tuple[float, float]:
    """Return where a parabola through the best (length, value) pairs is lowest, and its gain.

    ``slope`` is that at length 0, and stands in for a third pair.
    """
    line = sorted(line)
    best = min(range(len(line)), key=lambda at: line[at][1])
    if best == 0 or len(line) == 2:
        (x0, f0), (x1, f1) = line[:2]
        bend = np.float64(f1 - f0 - slope * x1) / (x1 * x1)
    else:
        first = min(best - 1, len(line) - 3)
        (x0, f0), (x1, f1), (x2, f2) = np.array(line[first : first + 3])
        bend = ((f2 - f1) / (x2 - x1) - (f1 - f0) / (x1 - x0)) / (x2 - x0)
        slope = (f1 - f0) / (x1 - x0) - bend * (x1 - x0)
    if not bend < math.inf:
        return 0.25 * x1, 0.0
    at = x0 - slope / (2 * bend) if bend > 0 else math.inf
    at = min(max(at, 0.02 * x1), 0.5 * x1) if best == 0 else min(at, 4 * line[-1][0])
    return float(at), float(line[best][1] - f0 - (at - x0) * (slope + bend * (at - x0)))


class SqpPolish(Sqp):
    """Descends from ``x0``, and then from the best point whenever another search finds one."""

    stored = (*Sqp.stored, "polished", "paused_at", "turn", "scales_left", "from_best")

    def __init__(self) -> None:
        super().__init__()
        self.polished, self.paused_at, self.turn, self.scales_left = math.inf, math.inf, 0, 0

    def ready(self, scene: Scene) -> bool:
        unfinished = self.phase != "idle" or self.scales_left > 0
        return super().ready(scene) and (unfinished or scene.best_value < self.polished)

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        if self.phase == "idle" or self.paused_at > scene.best_value:
            # The user's x0 may lie in the right basin, however small, even if it is not the best.
            point, radius = scene.best, 0.1 if self.runs < 2 else 1e-2
            if not self.runs and scene.start is not None:
                point, radius = scene.start, 1e-2
            self.scales_left = int((self.scales_left or 1 + (scene.near < scene.width).any()) - 1)
            self.from_best = point is scene.best
            self.launch(scene, point.copy(), scene.lengths(self.runs), radius, math.inf)
        return len(self.trials)

    def finish(self, scene: Scene, converged: bool) -> None:
        if self.from_best or self.merit <= scene.best_value:
            self.polished = scene.best_value
        super().finish(scene, converged)

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        ended = super().learn(scene, values, gradients)
        self.turn, self.paused_at = self.turn + 1, scene.best_value
        return ended or self.turn % 60 == 0


class SqpRestarts(Sqp):
    """Descends from random points, or with ``hop`` from the best point shaken on a few axes."""

    def __init__(self, *, hop: bool = False) -> None:
        super().__init__()
        self._hop = hop

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        if self.phase == "idle":
            lengths, point = scene.lengths(self.runs), scene.uniform(rng)
            if self._hop:
                # A whole axis, if there is one, is sure to move: to its next number.
                moves = lengths * 10 ** rng.uniform(-2, -0.5) * rng.standard_normal(scene.d)
                moves = np.where(scene.grain > 0, np.sign(moves) * scene.grain, moves)
                shaken = rng.random(scene.d) < rng.random()
                shaken[(rng.random(scene.d) + (scene.grain > 0)).argmax()] = True
                point = scene.clip(scene.best + shaken * moves)
            wide = not self._hop and scene.d <= _FEW_AXES
            bars = [*scene.depths[_GOOD_MINIMA - 1 :], math.inf] if wide else [scene.best_value]
            self.launch(scene, point, lengths, 0.1, bars[0])
        return len(self.trials)
