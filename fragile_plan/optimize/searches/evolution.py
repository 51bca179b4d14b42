"""Evolution strategies with restarts.

The update is active CMA-ES as in Hansen's tutorial (arXiv:1604.00772), with a Cholesky factor in
place of the eigendecomposition (Krause, Arbonès and Igel, 2016). The diagonal form is that of Ros
and Hansen (2008), and restarts with a growing population are Auger and Hansen's (2005).
"""

import math
from typing import Any

import numpy as np

from fragile_plan.envs.constraints import violations
from fragile_plan.kernels.jit import kernel
from fragile_plan.optimize.searches.base import ROUNDING, Scene, Search

# Above this many axes a full covariance costs too much to hold, and too many samples to learn.
FULL_UP_TO = 100
_LARGEST_POPULATION = 2048
# The deviation of a whole number stays above this many steps, so that some samples change it.
_LEAST_DEVIATION = 0.2
# This part of a stage measures the point that the stage ends at, and at least this many calls.
_MEASURING, _FEWEST_REPEATS = 0.1, 4
# A stage has about this many generations for each root of an axis; the population does the rest.
_GENERATIONS = 25
# A generation's variance should exceed the noise's by this much, over the root of its size.
_SIGNAL = 5.0


@kernel
def _factorise(covariance: np.ndarray, factor: np.ndarray) -> bool:
    """Write the Cholesky factor, or return False if there is none. NumPy's call costs more."""
    for i in range(len(covariance)):
        for j in range(i + 1):
            rest = covariance[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if i == j and not rest > 1e-15 * covariance[i, i]:
                return False
            factor[i, j] = math.sqrt(rest) if i == j else rest / factor[j, j]
    return True


@kernel
def _adapt(
    order: np.ndarray,
    normals: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    rates: np.ndarray,
    paths: np.ndarray,
    covariance: np.ndarray,
    shift: np.ndarray,
) -> float:
    """Update the paths and the covariance, write the mean step, and return the step size's factor.

    ``normals`` and ``steps`` are (n, d), before and after shaping; ``order`` ranks them, best
    first. ``covariance`` is (d, d), of which the lower half is used, or (1, d) for a diagonal.
    """
    n, d = steps.shape
    mass, c_sigma, damping, c_path, c_one, c_mu = (
        rates[0], rates[1], rates[2], rates[3], rates[4], rates[5]
    )  # fmt: skip
    length = 0.0
    for i in range(d):
        normal, shift[i] = 0.0, 0.0
        for rank in range(n // 2):
            normal += weights[rank] * normals[order[rank], i]
            shift[i] += weights[rank] * steps[order[rank], i]
        paths[0, i] += math.sqrt(c_sigma * (2 - c_sigma) * mass) * normal - c_sigma * paths[0, i]
        length += paths[0, i] ** 2
    # While the step size is growing fast, the covariance must not grow with it.
    steady = length / d < 2 + 4 / (d + 1)
    gain = math.sqrt(c_path * (2 - c_path) * mass) if steady else 0.0
    for i in range(d):
        paths[1, i] += gain * shift[i] - c_path * paths[1, i]
    kept = 1 - c_one
    for rank in range(n):
        kept -= c_mu * weights[rank]
    for i in range(len(covariance)):
        for j in range(d):
            covariance[i, j] *= kept
    for rank in range(n + 1):
        step, weight = paths[1], c_one
        if rank < n:
            step, weight = steps[order[rank]], c_mu * weights[rank]
        if weight < 0:
            square = 0.0
            for i in range(d):
                square += normals[order[rank], i] ** 2
            weight *= d / square
        if len(covariance) == 1:
            for i in range(d):
                covariance[0, i] += weight * step[i] ** 2
        else:
            for i in range(d):
                for j in range(i + 1):
                    covariance[i, j] += weight * step[i] * step[j]
    expected = math.sqrt(d) * (1 - 1 / (4 * d) + 1 / (21 * d * d))
    return math.exp(min(1.0, c_sigma / damping * (math.sqrt(length) / expected - 1)))


def usual_size(d: int) -> int:
    return 4 + int(3 * math.log(d))


def _strategy(n: int, d: int, shape: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of n ranks, and the rates that ``_adapt`` takes."""
    weights = math.log((n + 1) / 2) - np.log(np.arange(1, n + 1))
    good, bad = weights[: n // 2], weights[n // 2 :]
    mass, bad_mass = good.sum() ** 2 / (good @ good), bad.sum() ** 2 / (bad @ bad)
    c_sigma = (mass + 2) / (d + mass + 3)
    damping = 1 + 2 * max(0.0, math.sqrt((mass - 1) / (d + 1)) - 1) + c_sigma
    c_path = (4 + mass / d) / (d + 4 + 2 * mass / d)
    # A full covariance is learnt a little faster than usual, since budgets are rarely generous.
    speed = {"full": 1.4, "diagonal": (d + 2) / 3, "round": 0.0}[shape]
    c_one = speed * 2 / ((d + 1.3) ** 2 + mass)
    c_mu = min(1 - c_one, speed * 2 * (mass - 1.75 + 1 / mass) / ((d + 2) ** 2 + mass))
    good /= good.sum()
    if c_mu:
        limits = [1 + c_one / c_mu, 1 + 2 * bad_mass / (mass + 2)]
        limits += [(1 - c_one - c_mu) / (d * c_mu)]
        bad *= min(limits) / -bad.sum()
    return weights, np.array([mass, c_sigma, damping, c_path, c_one, c_mu])


class Evolution(Search):
    """Samples a Gaussian, and moves and shapes it towards the better samples.

    Without ``covariance`` it learns a step size alone. If ``local``, each run starts small and at
    the best point, not wide with a larger population.
    """

    stored: tuple[str, ...] = (
        *("runs", "generation", "size", "first_size", "cost", "shape", "weights", "rates", "mean"),
        *("sigma", "factor", "covariance", "paths", "leaders", "best", "best_value", "to_beat"),
        *("best_typical", "progress_at", "normals", "steps", "samples", "excess"),
    )

    def __init__(self, *, covariance: bool = True, local: bool = False) -> None:
        self.learns_covariance, self.local = covariance, local
        self.runs, self.generation, self.size, self.cost = 0, 0, 0, 0

    def _population(self, scene: Scene) -> int:
        usual = usual_size(scene.d)
        if self.local or (scene.has_gradient and not self.runs):
            return usual
        if not self.runs:
            # About as many as can still converge: a large population sees through local minima.
            means = min(scene.budget / (2000 * scene.d), 1) if scene.budget < math.inf else 0.25
            return max(usual, int(usual * min(8, 2.5 + 0.75 * scene.d) * means))
        growth = min(2.0, 0.8 * (scene.budget - scene.spent) / self.cost)
        return max(usual, min(int(self.first_size * growth), _LARGEST_POPULATION))

    def _origin(
        self, scene: Scene, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Return a run's first mean, (d,), and its step size as a part of some lengths, (d,)."""
        if self.local:
            mean, sigma = scene.best.copy(), 10 ** rng.uniform(-2.5, -1)
        else:
            # Recombine walkers, so that the start lies among good points, and in their domain.
            rows = rng.integers(scene.walkers.n, size=4)
            mean, sigma = scene.positions()[rows].mean(axis=0), 0.16
        # An open side has no width to go by, but a start far outside the first box has its size.
        lengths = np.maximum(scene.width, np.minimum(np.abs(mean), scene.high - scene.low))
        # Bounds that the user gave are searched before x0's scale is.
        closed = not self.local and np.isfinite(scene.high - scene.low).all()
        own = scene.lengths(self.runs + closed) < scene.width
        if own.any() and scene.start is not None and not self.local:
            mean = np.where(own, scene.start, mean)
        return mean, sigma, np.where(own, scene.near, lengths)

    def _resize(self, scene: Scene, size: int) -> None:
        self.size = -(-size // scene.batch) * scene.batch
        self.weights, self.rates = _strategy(self.size, scene.d, self.shape)

    def _restart(self, scene: Scene, rng: np.random.Generator) -> None:
        d = scene.d
        shape = "round" if not self.learns_covariance else "diagonal" if d > FULL_UP_TO else "full"
        self.shape = shape
        self._resize(scene, self._population(scene))
        self.mean, self.sigma, spread = self._origin(scene, rng)
        self.first_size = self.size
        self.factor = np.diag(spread) if shape == "full" else spread[None].copy()
        self.covariance, self.paths = self.factor**2, np.zeros((2, d))
        self.leaders = np.full(10 + 10 * d // self.size, math.inf)
        self.best, self.best_value, self.to_beat = self.mean.copy(), math.inf, scene.best_value
        self.best_typical, self.progress_at = math.inf, 0
        self.runs, self.cost = self.runs + 1, 0

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        if not self.generation:
            self._restart(scene, rng)
        elif self.best_value > self.to_beat and self.generation % 4 == 0:
            # A run that has narrowed to one basin and still trails needs speed more than breadth.
            size = 3 * usual_size(scene.d)
            if size < self.size and (self._deviations() / scene.width).max() < 0.02:
                self._resize(scene, size)
        self.normals = rng.standard_normal((self.size, scene.d))
        full = len(self.factor) > 1
        self.steps = self.normals @ self.factor.T if full else self.normals * self.factor
        wanted = self.mean + self.sigma * self.steps
        self.samples = scene.clip(wanted)
        self.excess = wanted - self.samples
        return self.size

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        return self.samples[first:last]

    def _deviations(self) -> np.ndarray:
        full = len(self.covariance) > 1
        return self.sigma * np.sqrt(self.covariance.diagonal() if full else self.covariance[0])

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        if values[row := values.argmin()] < self.best_value:
            self.best, self.best_value = self.samples[row].copy(), values.item(row)
        order = values.argsort(kind="stable")
        leader, median = float(values[order[0]]), float(values[order[self.size // 2]])
        if np.count_nonzero(self.excess):
            # A sample is evaluated at the nearest point of the box, and pays for the distance.
            spread = median - leader if leader < median < math.inf else abs(leader) * ROUNDING
            distance = np.square(self.excess / self._deviations()).sum(axis=1)
            price = min(max(spread, 1e-300), 1e300) / scene.d
            order = (values + price * distance).argsort(kind="stable")
        shift = np.empty(scene.d)
        growth = _adapt(
            order, self.normals, self.steps, self.weights, self.rates, self.paths,
            self.covariance, shift,
        )  # fmt: skip
        self.mean += self.sigma * shift
        self.sigma *= growth
        if scene.grain.any():
            lacking = (_LEAST_DEVIATION * scene.grain) ** 2 - self._deviations() ** 2
            lacking = np.maximum(lacking, 0.0) / self.sigma**2
            self.covariance += np.diag(lacking) if len(self.factor) > 1 else lacking
        if len(self.factor) > 1:
            sound = _factorise(self.covariance, self.factor)
        elif sound := self.covariance.min() > 0:
            self.factor = np.sqrt(self.covariance)
        self.leaders[self.generation % len(self.leaders)] = leader
        self.generation, self.cost = self.generation + 1, self.cost + self.size
        if sound and (self.generation % 4 or not self._over(scene, median)):
            # Descents must not wait for a whole run where they are cheap, or it may never end.
            shared = scene.has_gradient or (scene.n_constraints and scene.grain.any())
            return bool(shared) and self.generation % 8 == 0
        self.generation, self.reached = 0, min(self.reached, self.best_value)
        self._finish(scene)
        return True

    def _finish(self, scene: Scene) -> None:
        scene.adopt(self.best, self.best_value)
        if self.best_value <= scene.best_value:
            scene.note_minimum(self.best, self.best_value)

    def _collapsed(self, scene: Scene) -> bool:
        deviations, sizes = self._deviations(), abs(self.mean) + np.minimum(scene.unit, scene.near)
        return bool(deviations.max() > 1e50 or np.all(deviations < 1e-14 * sizes))

    def _over(self, scene: Scene, median: float) -> bool:
        """Whether the run has converged, stalled, or can no longer beat the best point."""
        if self._collapsed(scene):
            return True
        if median < self.best_typical:
            self.best_typical, self.progress_at = median, self.generation
        if self.generation - self.progress_at > 4 * len(self.leaders):
            return True
        if self.best_value == math.inf:
            return True
        recent = self.leaders[: self.generation]
        spread = max(float(recent.max()), median) - float(recent.min())
        gap = self.best_value - scene.best_value if self.generation >= len(self.leaders) else 0.0
        return spread <= ROUNDING * abs(median) < math.inf or 2 * spread < gap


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
