"""What every search sees, and the three calls that it answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from fragile_plan.optimize.space import Space
from fragile_plan.states import StatesEnv

# Values that agree to this fraction of their size differ only by rounding.
ROUNDING = 2e-13
# A point that breaks a constraint counts as at least this high, whatever the objective says, so
# that one number ranks all points. Its square is still finite.
INFEASIBLE = 1e140
# Minima that differ on every axis by less than this part of the box are one.
SAME_PLACE = 1e-3
# A descent is taken to have this many more steps of its recent gain in it.
STEPS_HOPED_FOR = 12
_STORED = ("best", "best_value", "spent", "moved", "minima", "depths", "n_constraints", "estimate")


class Scene(Space):
    """The problem and the swarm, in the coordinates in which searches work.

    ``axes`` are the arguments of ``Space``, and ``kept`` is the most minima to remember.
    """

    walkers: StatesEnv  # Their rewards times `sign` are the values to minimise.

    def __init__(self, *axes: Any, sign: float, has_gradient: bool, batch: int, kept: int) -> None:
        super().__init__(*axes)
        self.sign, self.has_gradient, self._minima_kept = sign, has_gradient, kept
        self.batch = batch  # Populations are a multiple of this.
        self.best, self.best_value = self.start_low + 0.5 * self.width, math.inf
        self.spent, self.budget = 0, math.inf  # Points tried so far, and in all if that is known.
        self.moved = 0  # Walkers moved since the swarm last cloned.
        # The best distinct minima reached, (k, d), and their values, best first.
        self.minima, self.depths = np.empty((0, self.d)), np.empty(0)
        self.n_constraints = 0  # The constraints' columns, once any have been seen.
        self.measured = np.empty((0, 1))  # The objective and those columns in the last round.
        # Under noise, the best point, (d,), its mean measurements and their error.
        self.estimate: list[Any] | None = None

    @property
    def values(self) -> np.ndarray:
        """The walkers' values, (n,), infinite for those that have none."""
        return self.sign * self.walkers.rewards

    @property
    def ceiling(self) -> float:
        """The value under which a point is feasible and has a finite objective."""
        return INFEASIBLE if self.n_constraints else math.inf

    def positions(self) -> np.ndarray:
        """Return where the walkers are, (n, d)."""
        return self.inward(self.walkers.states)

    def move(self, rows: np.ndarray, points: np.ndarray, values: Any) -> None:
        self.walkers.states[rows] = self.walkers.observs[rows] = self.outward(points)
        self.walkers.rewards[rows] = self.sign * values
        self.walkers.oobs[rows] = False
        self.moved += len(rows)

    def adopt(self, point: np.ndarray, value: float) -> None:
        """Hand ``point``, (d,), to the walker that is already there, or else to the worst one."""
        gaps, values = np.abs(self.positions() - point).max(axis=1), self.values
        row = gaps.argmin() if gaps.min() < SAME_PLACE else values.argmax()
        if value < values[row]:
            self.move(np.array([row]), point[None], value)

    def note_minimum(self, point: np.ndarray, value: float) -> None:
        """Remember that a search converged at ``point``, (d,), if it is feasible."""
        if self.grain.any():
            point = self.inward(self.outward(point[None]))[0]
        near = np.abs(self.minima - point).max(axis=1) < SAME_PLACE
        if value < self.depths[near].min(initial=self.ceiling):
            depths = np.append(self.depths[~near], value)
            order = depths.argsort(kind="stable")[: self._minima_kept]
            self.minima, self.depths = np.vstack([self.minima[~near], point])[order], depths[order]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STORED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _STORED})


class Search(ABC):
    """A way of searching. It plans a round of points, and learns from their values.

    A round may be longer than an epoch, so its points are asked for piece by piece.
    """

    reached = math.inf  # The best value that this search has reached by its own moves.
    trials: np.ndarray  # (n, d) the round, unless ``points`` builds it piece by piece.
    # The keys of its checkpoint, each read from the attribute of that name once that is set. They
    # are part of the file format: to rename one takes a migration.
    stored: tuple[str, ...] = ()
    parts: Mapping[str, "Search"] = {}  # The searches that it is made of, by their stored names.

    def ready(self, scene: Scene) -> bool:
        return True

    @abstractmethod
    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        """Prepare the next round, and return its number of points."""

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        """Return the points ``first`` to ``last`` of the round, (last - first, d)."""
        return self.trials[first:last]

    @abstractmethod
    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        """Take the round's values, infinite where unknown. Return whether to give way."""

    def state_dict(self) -> dict[str, Any]:
        state = {key: getattr(self, key) for key in ("reached", *self.stored) if hasattr(self, key)}
        return state | {"searches": {name: part.state_dict() for name, part in self.parts.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``, on a new search. What ``state`` lacks has not begun."""
        for key in state.keys() & {"reached", *self.stored}:
            setattr(self, key, state[key])
        for name, part in state.get("searches", {}).items():
            self.parts[name].load_state_dict(part)
