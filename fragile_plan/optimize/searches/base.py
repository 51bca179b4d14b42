"""What every search sees, and the three calls that it answers."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fragile_plan.bounds import Bounds
from fragile_plan.envs.function import start_box
from fragile_plan.states import StatesEnv

# Values that agree to this fraction of their size differ only by rounding.
ROUNDING = 2e-13
_SAME_PLACE = 1e-3
_MINIMA_KEPT = 64
_CHANGING = ("best", "best_value", "spent", "moved", "minima", "depths")


class Scene:
    """The problem and the swarm, in the coordinates in which searches work.

    Fixed axes are dropped, and each of the d others is divided by a power of two near its width.
    That is exact, so an optimum near zero in a huge box loses no digit.

    Attributes:
        low, high: (d,) the bounds.
        start_low, width: (d,) the finite box in which searches start.
        unit: (d,) a length that is small for the box, and at most 1 for the user.
        best, best_value: The best point so far, (d,), and its value.
        spent, budget: Points tried so far, and in all if that is known.
        batch: Populations are a multiple of this.
        start: (d,) the point that the user started from, if any.
        walkers: The swarm, whose rewards times ``sign`` are the values to minimise.
        moved: Walkers moved since the swarm last cloned.
        minima, depths: The best distinct minima reached, (k, d), and their values, best first.
    """

    walkers: StatesEnv

    def __init__(
        self, bounds: Bounds, start: np.ndarray | None, has_gradient: bool, sign: float = 1.0
    ) -> None:
        box = start_box(bounds, start)
        self.shape, self.has_gradient, self.sign = bounds.shape, has_gradient, sign
        self.fixed = box.low.ravel()
        width = (box.high - box.low).ravel()
        # A box that is a single point keeps one axis, so that no array is empty.
        self.free = np.flatnonzero(width) if width.any() else np.zeros(1, dtype=np.intp)
        self.is_point = not width.any()
        width = np.where(width > 0, width, 1.0)[self.free]
        self.scale = 2.0 ** np.round(np.log2(width))
        self.d, self.width = len(width), width / self.scale
        with np.errstate(over="ignore"):
            self.low, self.high = self.inward(np.stack([bounds.low, bounds.high]))
        self.start_low = self.inward(box.low[None])[0]
        self.unit = np.minimum(0.1 * self.width, 1.0 / self.scale)
        self.best, self.best_value = self.start_low + 0.5 * self.width, math.inf
        self.spent, self.budget, self.batch, self.moved = 0, math.inf, 1, 0
        self.start = None if start is None else self.inward(start[None])[0]
        self.minima, self.depths = np.empty((0, self.d)), np.empty(0)

    @property
    def values(self) -> np.ndarray:
        """The walkers' values, (n,), infinite for those that have none."""
        return self.sign * self.walkers.rewards

    def inward(self, points: np.ndarray) -> np.ndarray:
        """Convert the user's points, (n, *shape), to (n, d)."""
        return np.ascontiguousarray(points.reshape(len(points), -1)[:, self.free]) / self.scale

    def outward(self, points: np.ndarray) -> np.ndarray:
        """Convert points, (n, d), to the user's, (n, *shape)."""
        if self.d == len(self.fixed):
            return (points * self.scale).reshape(len(points), *self.shape)
        full = np.tile(self.fixed, (len(points), 1))
        full[:, self.free] = points * self.scale
        return full.reshape(len(points), *self.shape)

    def clip(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest points within the bounds."""
        return np.minimum(np.maximum(points, self.low), self.high)

    def uniform(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random point, (d,), of the starting box."""
        return self.clip(self.start_low + self.width * rng.random(self.d))

    def positions(self) -> np.ndarray:
        """Return where the walkers are, (n, d)."""
        return self.inward(self.walkers.states)

    def move(self, rows: np.ndarray, points: np.ndarray, values: Any) -> None:
        """Put the walkers ``rows`` at ``points``, (len(rows), d), which have ``values``."""
        self.walkers.states[rows] = self.walkers.observs[rows] = self.outward(points)
        self.walkers.rewards[rows] = self.sign * values
        self.walkers.oobs[rows] = False
        self.moved += len(rows)

    def adopt(self, point: np.ndarray, value: float) -> None:
        """Hand ``point``, (d,), to the walker that is already there, or else to the worst one."""
        gaps, values = np.abs(self.positions() - point).max(axis=1), self.values
        row = gaps.argmin() if gaps.min() < _SAME_PLACE else values.argmax()
        if value < values[row]:
            self.move(np.array([row]), point[None], value)

    def note_minimum(self, point: np.ndarray, value: float) -> None:
        """Remember that a search converged at ``point``, (d,)."""
        near = np.abs(self.minima - point).max(axis=1) < _SAME_PLACE
        if value < self.depths[near].min(initial=math.inf):
            depths = np.append(self.depths[~near], value)
            order = depths.argsort(kind="stable")[:_MINIMA_KEPT]
            self.minima, self.depths = np.vstack([self.minima[~near], point])[order], depths[order]

    def state_dict(self) -> dict[str, Any]:
        """Return what changes during a run, apart from the walkers."""
        return {name: getattr(self, name) for name in _CHANGING}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``."""
        vars(self).update({name: state[name] for name in _CHANGING})


class Search(ABC):
    """A way of searching. It plans a round of points, and learns from their values.

    A round may be longer than an epoch, so its points are asked for piece by piece. All state is
    held in attributes that are numbers or arrays, which makes a checkpoint a copy of them.

    Attributes:
        reached: The best value that this search has reached by its own moves.
    """

    reached = math.inf

    def ready(self, scene: Scene) -> bool:
        """Whether there is anything to try."""
        return True

    @abstractmethod
    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        """Prepare the next round, and return its number of points."""

    @abstractmethod
    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        """Return the points ``first`` to ``last`` of the round, (last - first, d)."""

    @abstractmethod
    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        """Take the round's values, infinite where unknown. Return whether to give way."""

    def state_dict(self) -> dict[str, Any]:
        """Return all that the search has learnt."""
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``."""
        vars(self).update(state)
