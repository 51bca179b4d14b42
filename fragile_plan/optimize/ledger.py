"""Getting a function's answers, and keeping count of them: their cost, and the best."""

import itertools
import math
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.constraints import violations
from fragile_plan.envs.function import Function, as_numbers
from fragile_plan.errors import InvalidValueError
from fragile_plan.optimize.searches.base import INFEASIBLE, ROUNDING, Scene
from fragile_plan.states import StatesEnv, StatesModel

# More than the logarithm of any float's reciprocal, so that the sum is positive.
_LOG_OFFSET = 750.0
_STORED = ("n_samples", "n_nonfinite", "progress_at", "issued", "merit", "point", "measured")


class Answers(NamedTuple):
    """What the function gives at some points, (n, D)."""

    points: np.ndarray
    # (n, 1 + m) the value, and then the constraints, which are met at or below 0.
    measured: np.ndarray
    gradients: np.ndarray | None = None  # (n, D), if the function has them.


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


def _as_bytes(rows: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel().tolist()


class Ledger:
    """Counts, ranks and remembers answers. Unless ``repeatable``, every try is a new question."""

    def __init__(self, scene: Scene, start: np.ndarray, repeatable: bool) -> None:
        self._scene, self.repeatable = scene, repeatable
        # The best single answer, and the number that it ranks by.
        self.point, self.measured = start.copy(), np.array([scene.sign * math.inf])
        self.merit = math.inf
        self.n_samples = self.n_nonfinite = self.issued = 0
        self.progress_at = 0  # `n_samples` when there was last any progress.
        self.answers: dict[bytes, bytes] = {}  # A merit, a value, the constraints and any gradient.

    def keys(self, points: np.ndarray) -> list[bytes]:
        """Return 8 bytes for each of ``points``, (n, D). Two share them with a chance of 2^-64."""
        if not self.repeatable:
            self.issued += len(points)
            return _as_bytes(np.arange(self.issued - len(points), self.issued)[:, None])
        rows = points.reshape(len(points), self.point.size) + 0.0  # Adding 0 makes -0 into 0.
        return [blake2b(row, digest_size=8).digest() for row in _as_bytes(rows)]

    def _width(self) -> int:
        return 2 + self._scene.n_constraints + self._scene.has_gradient * self.point.size

    def enter(self, told: Answers, keys: list[bytes], calls: int) -> np.ndarray:
        """Take answers that cost ``calls``. Return what to minimise, (n,), infinite if unknown.

        Feasible points rank by their value, and the others after them by their violation.
        """
        measured, merits = self._checked(told.measured), self._scene.sign * told.measured[:, 0]
        merits[failed := ~np.isfinite(merits)] = math.inf
        if self._scene.n_constraints:
            broken = (worst := violations(measured[:, 1:])) > 0
            merits[broken] = INFEASIBLE * (_LOG_OFFSET + np.log(worst[broken]))
        self.n_samples += calls
        self.n_nonfinite += min(calls, int(np.count_nonzero(failed)))
        if (merit := merits.item(row := merits.argmin())) < self.merit:
            if merit < self.merit - ROUNDING * abs(merit):
                self.progress_at = self.n_samples
            self.point, self.measured = told.points[row].copy(), measured[row].copy()
            self.merit = merit
        slopes = [] if told.gradients is None else [told.gradients.reshape(len(merits), -1)]
        rows = np.concatenate([merits[:, None], measured, *slopes], axis=1)
        if rows.shape[1] == self._width():
            self.answers.update(zip(keys, _as_bytes(rows), strict=True))
        return merits

    def _checked(self, measured: np.ndarray) -> np.ndarray:
        """Note how many constraints there are, and refuse answers with another number."""
        count, usual = measured.shape[1] - 1, self._scene.n_constraints
        if count == usual:
            return measured
        if not (count or np.isfinite(measured).any()):
            return measured.repeat(1 + usual, axis=1)
        if usual or self.merit < math.inf:
            raise InvalidValueError(
                f"These points have {count} constraint values each, and earlier ones had "
                f"{usual}: give as many every time."
            )
        self._scene.n_constraints, self.answers = count, {}
        return measured

    def recall(self, keys: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the merits, (n,), measurements, (n, 1 + m), and gradients. Unknown is infinite."""
        blank, end = np.float64(math.inf).tobytes() * self._width(), 2 + self._scene.n_constraints
        data = bytearray().join([self.answers.get(key, blank) for key in keys])
        rows = np.frombuffer(data).reshape(len(keys), -1)
        return rows[:, 0], rows[:, 1:end], rows[:, end:]

    def trim(self, n_points: int, n_numbers: int) -> None:
        """Forget all but the latest ``n_points``, or as many as fit in ``n_numbers``."""
        kept = min(n_points, n_numbers // self._width()) * self.repeatable
        if (count := len(self.answers)) > 1.25 * kept:
            self.answers = dict(itertools.islice(self.answers.items(), count - kept, None))

    def state_dict(self) -> dict[str, Any]:
        keys, numbers = (b"".join(part) for part in (self.answers, self.answers.values()))
        memory = {"keys": np.frombuffer(keys, np.uint64), "numbers": np.frombuffer(numbers)}
        return {name: getattr(self, name) for name in _STORED} | memory

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``, once the scene is loaded."""
        vars(self).update({name: state[name] for name in _STORED})
        keys, rows = state["keys"][:, None], state["numbers"].reshape(-1, self._width())
        self.answers = dict(zip(_as_bytes(keys), _as_bytes(rows), strict=True))
