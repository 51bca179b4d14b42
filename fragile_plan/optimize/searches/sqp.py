"""Sequential quadratic programming: a descent that learns a quadratic model, under constraints.

It has Powell's damped BFGS update and exact penalty, as in Nocedal and Wright (Numerical
Optimization, 2006, chapter 18). SciPy's SLSQP cannot be paused or saved, and needs more calls.
"""

import math
from typing import Any

import numpy as np

from fragile_plan.envs.constraints import equalities
from fragile_plan.optimize.scene import ROUNDING, Scene
from fragile_plan.optimize.searches.base import (
    FULL_MATRIX_UP_TO,
    STEPS_BEFORE_JUDGING,
    STEPS_HOPED_FOR,
    Strategy,
)
from fragile_plan.optimize.searches.parabolas import best_step, damped_bfgs, next_length

# Nothing else meets an equality, so under constraints a full curvature is worth its cost longer.
_MOST_AXES_WITH_CONSTRAINTS = 1000
# The step of a finite difference: relative, and at most as a part of the box.
_DIFFERENCE = 3e-9
_LONGEST_DIFFERENCE = 0.25
# That step shrinks by this factor for the last digits.
_FINE_DIFFERENCE = 0.02
# BFGS soon corrects a curvature that is too low, and slowly one that is too high, so directions
# not yet explored are given this part of the first that is seen.
_UNEXPLORED = 1e-6
# The penalty for breaking a constraint is at least this many times its multiplier.
_PENALTY_MARGIN = 1.5
# A line search ends once the parabola promises less than this part of what it has gained.
_LINE_TOLERANCE = 0.1
_LONGEST_LINE = 10
# An open side counts as this far away.
_FAR = 1e100
# Where the linear limits cannot all be met, these parts of the way to them are asked for in turn.
_PARTS_OF_THE_WAY = (0.5, 0.1, 0.01)
# Steps towards the feasible side that may follow a descent, each aiming further inside.
_RESTORATIONS = 6
# A step aims at an equality within this part of its tolerance.
_GAP = 1e-4

Arrival = list[Any]
"""A point, (d,); its measurements, (1 + m,); its merit; and its gradient, if it was given."""


class Sqp(Strategy):
    """One descent at a time over the continuous axes. ``launch`` begins each.

    Points are the scene's, but slopes and curvature are in units of ``lengths``. A row of
    measurements, (1 + m,), holds the objective and then the constraints.

    Attributes:
        phase: What the trials are for: "start", "slopes", "line" or "restore"; or "idle".
        point, row, merit, gradient: The ``Arrival`` at which the descent stands.
        axes, signs: The continuous axes, (c,), and the side on which each is probed.
        slopes: Those of the measurements, (1 + m, c).
        multipliers, weights: For each constraint, (m,), its price and its penalty.
        step, slope: The direction of the line search, (c,), and the gain that it promises.
        line, leader: The [length, penalised value] pairs along it, and the best ``Arrival``.
        moved: The last step taken, (c,), until the curvature has learnt from it.
        radius: The length of a step that is thought safe.
        gain: A running mean of what a step gains.
        restored: Steps taken towards the feasible side.
        is_fine: Whether the finite differences have shrunk.
    """

    is_fine = False
    slopes: np.ndarray
    multipliers: np.ndarray
    stored: tuple[str, ...] = (
        *("phase", "runs", "lengths", "axes", "point", "row", "merit", "gradient", "slopes"),
        *("hessian", "multipliers", "weights", "moved", "radius", "signs", "steps"),
        *("gain", "bar", "restored", "step", "slope", "line", "leader", "trials", "is_fine"),
    )

    def __init__(self) -> None:
        self.phase = "idle"
        self.runs = 0

    def ready(self, scene: Scene) -> bool:
        return self.suits(scene)

    @staticmethod
    def suits(scene: Scene) -> bool:
        """Whether there are continuous axes, and few enough for a full curvature."""
        most = _MOST_AXES_WITH_CONSTRAINTS if scene.n_constraints else FULL_MATRIX_UP_TO
        return 0 < int(np.count_nonzero(scene.grain == 0)) <= most

    def launch(
        self, scene: Scene, point: np.ndarray, lengths: np.ndarray, radius: float, bar: float
    ) -> None:
        """Begin at ``point``, with steps of ``radius`` x ``lengths``; give up short of ``bar``."""
        self.runs += 1
        self.phase = "start"
        self.trials = point[None]
        self.point = point
        self.merit = math.inf
        self.axes = np.flatnonzero(scene.grain == 0)
        self.lengths = lengths[self.axes]
        self.signs = np.ones(len(self.axes))
        self.radius = radius
        self.bar = bar
        self.is_fine = False
        self.steps = 0
        self.restored = 0
        self.gain = math.inf
        self.moved: Any = None
        self.hessian: Any = None
        self.leader: Arrival | None = None

    def finish(self, scene: Scene, converged: bool) -> None:
        """End the descent where it stands."""
        self.phase = "idle"
        self.reached = min(self.reached, self.merit)
        scene.adopt(self.point, self.merit)
        if converged:
            scene.note_minimum(self.point, self.merit)

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        return len(self.trials)

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        rows = scene.measured
        gradient = None if gradients is None else gradients[0]
        arrival: Arrival = [self.trials[0], rows[0], values.item(0), gradient]
        if self.phase == "slopes":
            self._differentiate(scene, rows)
        elif self.phase == "line":
            self._search_line(scene, arrival)
        elif not np.isfinite(rows).all():
            self.finish(scene, converged=False)
        elif self.phase == "start":
            self._move_to(arrival)
            self.probe(scene)
        else:
            self._move_to(arrival)
            self.restore(scene)
        return self.phase == "idle"

    def _move_to(self, arrival: Arrival) -> None:
        self.point, self.row, self.merit, self.gradient = arrival

    def probe(self, scene: Scene) -> None:
        """Ask for the points whose differences give the slopes, if any are needed."""
        axes = self.axes
        if self.gradient is not None and not scene.n_constraints:
            self.take_slopes(scene, self.gradient[None, axes] * self.lengths)
            return
        here = self.point[axes]
        unit = np.minimum(scene.unit[axes], 0.1 * self.lengths)
        longest = _LONGEST_DIFFERENCE * (scene.high[axes] - scene.low[axes])
        sizes = np.minimum(_DIFFERENCE * np.maximum(abs(here), unit), longest)
        if self.is_fine:
            sizes *= _FINE_DIFFERENCE
        steps = self.signs * sizes
        leaves_the_box = (here + steps > scene.high[axes]) | (here + steps < scene.low[axes])
        moves = np.zeros((len(axes), scene.d))
        moves[np.arange(len(axes)), axes] = np.where(leaves_the_box, -steps, steps)
        self.phase = "slopes"
        self.trials = scene.clip(self.point + moves)

    def _differentiate(self, scene: Scene, rows: np.ndarray) -> None:
        steps = (self.trials - self.point).sum(axis=1)
        slopes = (rows - self.row).T / steps * self.lengths
        # A probe that fails is left out, and goes the other way next time.
        failed = ~np.isfinite(slopes).all(axis=0)
        slopes[:, failed] = 0.0
        self.signs[failed] = -self.signs[failed]
        if scene.n_constraints:
            scene.tolerances.measure(self.point, self.axes, slopes[1:] / self.lengths)
        if self.gradient is not None:
            slopes[0] = self.gradient[self.axes] * self.lengths
        self.take_slopes(scene, slopes)

    def take_slopes(self, scene: Scene, slopes: np.ndarray) -> None:
        """Learn from new ``slopes``, (1 + m, c), and start along the model's best step."""
        if self.moved is not None:
            self._learn_curvature(scene, slopes)
            self.moved = None
        self.slopes = slopes
        found = None
        if self.hessian is not None:
            found = self._solve(scene, slopes[0])
        if found is None:
            self._forget_curvature()
            found = self._solve(scene, slopes[0])
        if found is None:
            self.restore(scene)
        else:
            self.step, self.multipliers = found
            self._begin_line(scene)

    def _learn_curvature(self, scene: Scene, slopes: np.ndarray) -> None:
        """Update the Lagrangian's curvature by how the slopes changed over the last step."""
        moved = self.moved
        change = np.append(1.0, self.multipliers) @ (slopes - self.slopes)
        curvature = moved @ change
        if self.steps == 1 and curvature > 0:
            part = 1.0 if scene.n_constraints else _UNEXPLORED
            self.hessian = np.eye(len(moved)) * part * curvature / (moved @ moved)
        damped_bfgs(self.hessian, moved, change)

    def _forget_curvature(self) -> None:
        """Take the model whose best step goes ``radius`` straight downhill."""
        steepness = np.hypot.reduce(self.slopes[0]) or 1.0
        self.hessian = np.eye(len(self.axes)) * steepness / self.radius
        self.weights = np.zeros(len(self.slopes) - 1)

    def _solve(
        self, scene: Scene, gradient: np.ndarray, overshoot: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the model's best step within the box and the constraints, and their prices."""
        here = self.point[self.axes]
        room = np.concatenate([scene.high[self.axes] - here, here - scene.low[self.axes]])
        room = np.minimum(room / np.tile(self.lengths, 2), _FAR)
        rows = np.vstack([self.slopes[1:], np.eye(len(here)), -np.eye(len(here))])
        for limits in self._limits_to_try(scene, overshoot):
            found = best_step(self.hessian, gradient, rows, np.append(limits, room))
            if found is not None:
                step, multipliers = found
                return step, multipliers[: len(limits)]
        return None

    def _limits_to_try(self, scene: Scene, overshoot: float) -> list[np.ndarray]:
        """Return how much each constraint may rise in a step, (m,), the strictest choice first."""
        columns = self.row[1:]
        if len(columns) == 0:
            return [columns]
        jacobian = self.slopes[1:]
        # Aim just inside an inequality, so that rounding does not leave the point outside.
        rounding = 1e-15 * (np.abs(jacobian) @ np.abs(self.point[self.axes] / self.lengths))
        margin = rounding + overshoot * np.maximum(columns, rounding)
        # An equality's two halves would contradict each other, so they leave a narrow gap.
        gap = rounding
        if overshoot == 0:
            gap = np.maximum(gap, _GAP * scene.tolerances.at(self.point[None])[0])
        margin = np.where(equalities(columns) & equalities(jacobian.sum(axis=1)), -gap, margin)
        whole_way = -(columns + margin)
        part_ways = [
            np.where(columns > 0, whole_way * np.where(whole_way < 0, part, 1.0), -columns)
            for part in _PARTS_OF_THE_WAY
        ]
        return [whole_way, *part_ways]

    def _penalised(self, row: np.ndarray) -> float:
        value = float(row[0] + self.weights @ np.maximum(row[1:], 0.0))
        return value if math.isfinite(value) else math.inf

    def _begin_line(self, scene: Scene) -> None:
        least = _PENALTY_MARGIN * self.multipliers
        self.weights = np.maximum(least, (self.weights + least) / 2)
        here = self._penalised(self.row)
        self.slope = self._penalised(self.row + self.slopes @ self.step) - here
        if not -self.slope > _least_gain(here):
            self.restore(scene)
            return
        self.line = [[0.0, here]]
        self.leader = None
        reach = 1.0 if scene.n_constraints else self.radius / np.linalg.norm(self.step)
        self._try(scene, "line", min(1.0, reach))

    def _try(self, scene: Scene, phase: str, length: float) -> None:
        trial = self.point.copy()
        trial[self.axes] += length * self.step * self.lengths
        self.phase = phase
        self.trials = scene.clip(trial)[None]
        self.line.append([length, math.inf])

    def _search_line(self, scene: Scene, arrival: Arrival) -> None:
        """Take one more value along the step. Slopes cost d values, so the line is worth a few."""
        _, row, _, _ = arrival
        value = self._penalised(row)
        lowest = min(known for _, known in self.line)
        if value < lowest:
            self.leader = arrival
            lowest = value
        self.line[-1][1] = value
        here = self.line[0][1]
        length, promise = next_length(self.line, self.slope)
        if self.leader is None:
            is_done = -self.slope * length < _least_gain(here)
        else:
            # A step that a constraint holds back cannot be stretched.
            is_done = bool(self.multipliers.any()) or promise < _LINE_TOLERANCE * (here - lowest)
        if not is_done and len(self.line) <= _LONGEST_LINE:
            self._try(scene, "line", length)
        elif self.leader is None:
            self.restore(scene)
        else:
            self._take_step(scene, self.leader, lowest, gain=here - lowest)

    def _take_step(self, scene: Scene, arrival: Arrival, value: float, gain: float) -> None:
        previous_point = self.point
        self._move_to(arrival)
        self.moved = (self.point - previous_point)[self.axes] / self.lengths
        self.radius = max(3 * np.linalg.norm(self.moved), self.radius / 2)
        self.gain = 0.7 * self.gain + 0.3 * gain if self.steps > 0 else gain
        self.steps += 1
        if self.steps > STEPS_BEFORE_JUDGING and value - STEPS_HOPED_FOR * self.gain > self.bar:
            self.finish(scene, converged=False)
        elif self.gain <= ROUNDING * abs(value):
            self.restore(scene)
        else:
            self.probe(scene)

    def restore(self, scene: Scene) -> None:
        """End the descent, but first step to the feasible side if it stands just outside."""
        if self.merit >= scene.ceiling and self.restored < _RESTORATIONS:
            overshoot = 4.0**self.restored / 16
            self.restored += 1
            self.hessian = np.eye(len(self.axes))
            self.line = []
            found = self._solve(scene, np.zeros(len(self.axes)), overshoot)
            if found is not None:
                self.step = found[0]
                self._try(scene, "restore", 1.0)
                return
        self.finish(scene, converged=True)


def _least_gain(value: float) -> float:
    """Return the gain under which a step from ``value`` is lost in rounding."""
    return ROUNDING * abs(value) / 100
