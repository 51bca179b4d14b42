"""Ask and tell: the search's points go to evaluators that the caller runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.optimize.points import LONGEST_DROUGHT, PointSearch
from fragile_plan.optimize.trials import checked_answers

# An epoch stops waiting for a point once this many others have come back for each that is out.
# Its value is still welcome later.
_OVERDUE = 10


class AskingSearch(PointSearch):
    """A ``PointSearch`` that hands its points out. While an epoch waits, it gives spare ones."""

    def ask(self, count: int | None, run_step: Callable[[], None]) -> np.ndarray:
        """Return all the points that are awaited, or ``count`` that nobody has been given."""
        while self.propose(count or 0) == 0:
            if self.drought >= LONGEST_DROUGHT and not self.is_exhausted():
                raise InvalidValueError("No new point lies in the domain: widen it.")
            if self.is_exhausted():
                break
            run_step()
        given = {key: self.trials[row].copy() for key, row in self.awaited.items()}
        if count is not None:
            given = {
                key: given[key] for key in [key for key in given if key not in self.out][:count]
            }
            given |= self.fresh_points(count - len(given), self.awaited)
        self.out |= given
        return np.array(list(given.values())).reshape(len(given), *self.function.shape)

    def tell(self, points: Any, values: Any, gradients: Any, columns: Any) -> bool:
        """Take in answers. Return whether the epoch has now waited for all that it will get."""
        told = checked_answers(self.function, points, values, gradients, columns)
        if (gradients is None) != (self.function.jac is None):
            raise InvalidValueError("Tell gradients if, and only if, the Function has a jac.")
        if not len(told.points):
            return False
        waited = bool(self.awaited)
        self.take(told, self._keys_of(told.points), len(told.points))
        if self.out.keys() >= self.awaited.keys() and self.passed > _OVERDUE * (len(self.out) + 1):
            self.awaited.clear()
        return waited and not self.awaited

    def _keys_of(self, points: np.ndarray) -> list[bytes]:
        """Return the keys under which ``points``, (n, D), were given out, or else their own.

        A point may come back rounded, to float32 or to a few decimals of the box. And if just as
        many are left over as are out, they are taken for those, repaired.
        """
        keys, out = self.ledger.keys(points), self.out.copy()
        rows = [row for row, key in enumerate(keys) if out.pop(key, None) is None]
        if not (rows and out):
            return keys
        names, asked = list(out), np.array(list(out.values())).reshape(len(out), -1)
        box = self.scene.outward(self.scene.start_low + self.scene.width * [[0], [1]])
        allowed = 1e-6 * np.abs(asked) + 1e-4 * np.ptp(box, axis=0).ravel() + 1e-300
        free = np.ones(len(out), dtype=bool)
        for limit in (1.0, np.inf)[: 1 + (len(rows) == len(out))]:
            for row in rows.copy():
                gaps = np.where(free, (abs(asked - points[row].ravel()) / allowed).max(1), np.inf)
                if gaps[at := gaps.argmin()] < limit:
                    keys[row], free[at] = names[at], False
                    rows.remove(row)
        return keys
