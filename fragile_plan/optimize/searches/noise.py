"""Minimising the mean of an objective that gives another value at each call."""

import math
from typing import Any

import numpy as np

from fragile_plan.envs.constraints import violations
from fragile_plan.optimize.searches.base import Scene
from fragile_plan.optimize.searches.evolution import Evolution, usual_size

# This part of a stage measures the point that the stage ends at, and at least this many calls.
_MEASURING, _FEWEST_REPEATS = 0.1, 4
# A stage has about this many generations for each root of an axis; the population does the rest.
_GENERATIONS = 25
_LARGEST_POPULATION = 2048
# A generation's variance should exceed the noise's by this much, over the root of its size.
_SIGNAL = 5.0


class NoisyEvolution(Evolution):
    """Evolves in stages that double in length, with a population that grows to outvote the noise.

    The lowest value seen is a lucky one. So each stage ends by evaluating, afresh and many times,
    the average of its later means, and only those values make ``scene.estimate``.
    """

    stored = (*Evolution.stored, "began", "ends", "total", "count", "candidate", "variance")

    def __init__(self) -> None:
        super().__init__()
        self.began = self.ends = self.count = self.variance = 0
        self.total: Any = 0.0
        self.candidate: np.ndarray | None = None

    def _population(self, scene: Scene) -> int:
        wanted = int((self.ends - self.began) / (_GENERATIONS * math.sqrt(scene.d)))
        return min(max(2 * usual_size(scene.d), wanted), _LARGEST_POPULATION)

    def _resize(self, scene: Scene, size: int) -> None:
        super()._resize(scene, size)
        self.rates[-2:] *= 0.3  # A covariance that follows noisy ranks soon loses an axis.

    def _over(self, scene: Scene, median: float) -> bool:
        return self._collapsed(scene)

    def _finish(self, scene: Scene) -> None:
        scene.adopt(self.best, self.best_value)

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        repeats = max(_FEWEST_REPEATS, int(_MEASURING * (self.ends - self.began)))
        if scene.spent + self._population(scene) + repeats <= self.ends:
            return super().plan(scene, rng)
        self.candidate = scene.clip(self.total / self.count if self.count else scene.best)
        return int(min(max(repeats, self.ends - scene.spent), scene.budget - scene.spent))

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        if self.candidate is None:
            return super().points(scene, first, last)
        return self.candidate[None].repeat(last - first, axis=0)

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        if self.candidate is not None:
            self._estimate(scene, scene.measured)
            self._begin_stage(scene)
            return True
        if 2 * scene.spent > self.began + self.ends:
            self.total, self.count = self.total + self.mean, self.count + 1
        # Steps whose effect is lost in the noise only wander, so they grow until it shows.
        if scene.measured[:, 0].var() < self.variance * (1 + _SIGNAL / math.sqrt(self.size)):
            self.sigma *= 1.1 if (self._deviations() < scene.width).all() else 1.0
        return super().learn(scene, values, gradients)

    def _estimate(self, scene: Scene, measured: np.ndarray) -> None:
        measured = measured[np.isfinite(measured).all(axis=1)]
        if len(measured) < _FEWEST_REPEATS and (scene.estimate or not len(measured)):
            return
        mean, self.variance = measured.mean(axis=0), measured[:, 0].var()
        # The latest point stands whatever its value, since a choice by value would bias it.
        held = scene.estimate[1] if scene.estimate else mean
        if violations(np.stack([mean[1:], held[1:]])).argmin() == 0:
            error = math.sqrt(self.variance / np.float64(len(measured) - 1))
            scene.estimate = [self.candidate, mean, error]

    def _begin_stage(self, scene: Scene) -> None:
        length, left = max(scene.spent, 20 * usual_size(scene.d)), scene.budget - scene.spent
        self.began = scene.spent
        self.ends = scene.spent + int(left if left < 2 * length else length)
        self.total, self.count, self.candidate = 0.0, 0, None
        if self.generation:
            self._resize(scene, self._population(scene))
