"""Getting the function's answers at some points, from an environment or from the caller."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function, as_numbers
from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel


class Answers(NamedTuple):
    """What the function gives at some points, (n, D).

    Attributes:
        measured: (n, 1 + m) the value, and then the constraints, which are met at or below 0.
        gradients: (n, D), if the function has them.
    """

    points: np.ndarray
    measured: np.ndarray
    gradients: np.ndarray | None = None


def evaluate(
    env: Environment, points: np.ndarray, walkers: StatesEnv, allowance: float
) -> tuple[Answers, int]:
    """Return what ``env`` gives at ``points``, and its calls, at most ``allowance``."""
    n = len(points)
    if isinstance(env, Function) and type(env).step is Function.step:
        # The same as below, without building containers.
        values, gradients = env.evaluate(points)
        return Answers(points, env.constraints.beside(values, points), gradients), n
    origins = walkers.take(np.arange(n) % walkers.n)
    moves = StatesModel(
        n, actions=points - origins.states, points=points, allowances=np.full(n, allowance / n)
    )
    outcome = env.step(moves, origins)
    calls = int(outcome.get("n_steps", np.ones(n)).sum())
    outcome = env.checked(outcome, n)
    measured = outcome.get("measured", np.where(outcome.oobs, np.nan, outcome.rewards)[:, None])
    return Answers(outcome.states, measured, outcome.get("gradients")), calls


def checked_answers(
    function: Function, points: Any, values: Any, gradients: Any = None, columns: Any = None
) -> Answers:
    """Return what a caller gave, with the function's own constraints, or say what is wrong."""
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
    inside, n = function.bounds.clip(array), len(array)
    if not (np.isfinite(array).all() and np.allclose(array, inside, rtol=1e-6, atol=0)):
        raise InvalidValueError(f"points={points!r:.80}: pass points within {function.bounds}.")
    values = as_numbers(values, (n,), "For its values, the caller")
    measured = function.constraints.beside(values, inside)
    if gradients is not None:
        gradients = as_numbers(gradients, array.shape, "For its gradients, the caller")
    if columns is not None and n and (size := np.array(columns, dtype=object).size):
        columns = as_numbers(columns, (n, size // n or 1), "For its constraint_values, the caller")
        measured = np.hstack([measured, columns])
    return Answers(inside, measured, gradients)
