"""The points of one epoch, from when they are proposed until all their values are known."""

import dataclasses
from typing import Any

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function, as_numbers
from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel


@dataclasses.dataclass
class Trials:
    """Points, (n, D), and what is known about them.

    Attributes:
        values: (n,), not finite where the function is not, or is not defined. None at first.
        gradients: (n, D), if the function has them.
        waiting: (n,) which have been asked for and not yet told. None unless ``ask`` is in use.
        n_evaluations: Calls of the function spent on them.
        n_refused: Those at which the function was not called.
    """

    points: np.ndarray
    values: Any = None
    gradients: np.ndarray | None = None
    waiting: np.ndarray | None = None
    n_evaluations: int = 0
    n_refused: int = 0

    def evaluate(self, env: Environment, walkers: StatesEnv, allowance: float) -> None:
        """Have ``env`` evaluate them, in at most ``allowance`` calls if it searches from each."""
        n = len(self.points)
        if isinstance(env, Function) and type(env).step is Function.step:
            # The same as below, without building containers.
            self.values, self.gradients, inside = env.probe(self.points)
            self.n_evaluations = int(np.count_nonzero(inside))
            self.n_refused = n - self.n_evaluations
            return
        origins = walkers.take(np.arange(n))
        moves = StatesModel(
            n,
            actions=self.points - origins.states,
            points=self.points,
            allowances=np.full(n, allowance / n),
        )
        outcome = env.step(moves, origins)
        counts = outcome.get("n_steps", np.ones(n, dtype=np.int64))
        outcome = env.checked(outcome, n)
        self.points = outcome.states
        self.values = np.where(outcome.oobs, np.nan, outcome.rewards)
        self.gradients = outcome.get("gradients")
        self.n_evaluations, self.n_refused = int(counts.sum()), int(np.sum(counts == 0))

    def unanswered(self, function: Function) -> np.ndarray:
        """Return a copy of the points inside the domain whose values have not been told."""
        if self.waiting is None:
            self.waiting = ~function.outside(self.points)
            self.values = np.full(len(self.points), np.nan)
            self.gradients = None if function.jac is None else np.zeros(self.points.shape)
            self.n_evaluations = int(np.count_nonzero(self.waiting))
            self.n_refused = len(self.points) - self.n_evaluations
        return self.points[self.waiting]

    def answer(self, told: "Trials") -> np.ndarray:
        """Take the values of points that were asked for. Return which, (m,), were not.

        Points may come back in any order and a few at a time. If just as many are left over as
        are awaited, they are taken for those, rounded or repaired.
        """
        if self.waiting is None:
            return np.ones(len(told.points), dtype=bool)
        awaited = np.flatnonzero(self.waiting)
        rows = awaited
        if not np.array_equal(self.points[awaited], told.points):
            places: dict[bytes, list[int]] = {}
            for row in awaited.tolist():
                places.setdefault(self.points[row].tobytes(), []).append(row)
            rows = np.array([(places.get(x.tobytes()) or [-1]).pop() for x in told.points], int)
            if len(rows) == len(awaited):
                rows[rows < 0] = np.setdiff1d(awaited, rows)
        known = rows >= 0
        rows = rows[known]
        self.points[rows], self.values[rows] = told.points[known], told.values[known]
        if self.gradients is not None and told.gradients is not None:
            self.gradients[rows] = told.gradients[known]
        self.waiting[rows] = False
        return ~known


def checked_trials(function: Function, points: Any, values: Any, gradients: Any = None) -> Trials:
    """Return the points and values that a caller gave, or say what is wrong with them."""
    try:
        array = np.array(points, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"points={points!r:.80}: pass an array of numbers.") from error
    if array.shape == function.shape:
        array = array[None]
    if array.shape[1:] != function.shape:
        raise InvalidValueError(
            f"points has shape {array.shape}: pass one row of shape {function.shape} for each."
        )
    # Rounding, to float32 for example, may have pushed a point just over a bound.
    inside = function.bounds.clip(array)
    if not (np.isfinite(array).all() and np.allclose(array, inside, rtol=1e-6, atol=0)):
        raise InvalidValueError(f"points={points!r:.80}: pass points within {function.bounds}.")
    trials = Trials(inside, as_numbers(values, (len(array),), "For its values, the caller"))
    if gradients is not None:
        trials.gradients = as_numbers(gradients, array.shape, "For its gradients, the caller")
    return trials
