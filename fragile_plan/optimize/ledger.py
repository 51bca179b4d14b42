"""What a minimisation has spent, the answers that it has paid for, and the best of them."""

import itertools
import math
from hashlib import blake2b
from typing import Any

import numpy as np

from fragile_plan.envs.constraints import violations
from fragile_plan.errors import InvalidValueError
from fragile_plan.optimize.searches.base import INFEASIBLE, ROUNDING, Scene
from fragile_plan.optimize.trials import Answers

# More than the logarithm of any float's reciprocal, so that the sum is positive.
_LOG_OFFSET = 750.0
_STORED = ("n_samples", "n_nonfinite", "progress_at", "issued", "merit", "point", "measured")


def _as_bytes(rows: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel().tolist()


class Ledger:
    """Counts, ranks and remembers answers. Unless ``repeatable``, every try is a new question.

    Attributes:
        n_samples, n_nonfinite: Evaluations, and those that gave NaN or an infinity.
        progress_at: ``n_samples`` when there was last any progress.
        point, measured, merit: The best single answer, and the number that it ranks by.
        answers: By key, the bytes of a merit, a value, the constraints and any gradient.
    """

    def __init__(self, scene: Scene, start: np.ndarray, repeatable: bool) -> None:
        self._scene, self.repeatable, self.merit = scene, repeatable, math.inf
        self.point, self.measured = start.copy(), np.array([scene.sign * math.inf])
        self.n_samples = self.n_nonfinite = self.progress_at = self.issued = 0
        self.answers: dict[bytes, bytes] = {}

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
        if (rows := np.concatenate([merits[:, None], measured, *slopes], 1)).shape[
            1
        ] == self._width():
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
        """Return the counts, the best answer, and the keys and numbers of all that are kept."""
        keys, numbers = (b"".join(part) for part in (self.answers, self.answers.values()))
        memory = {"keys": np.frombuffer(keys, np.uint64), "numbers": np.frombuffer(numbers)}
        return {name: getattr(self, name) for name in _STORED} | memory

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo ``state_dict``, once the scene is loaded."""
        vars(self).update({name: state[name] for name in _STORED})
        keys, rows = state["keys"][:, None], state["numbers"].reshape(-1, self._width())
        self.answers = dict(zip(_as_bytes(keys), _as_bytes(rows), strict=True))
