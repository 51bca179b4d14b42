"""The user's axes, which may be whole, logarithmic or in any unit, as the searches see them."""

import math
from typing import Any

import numpy as np

from fragile_plan.bounds import Bounds
from fragile_plan.envs.function import start_box
from fragile_plan.errors import InvalidValueError

# An open logarithmic axis ends where a float would overflow.
_LARGEST_LOG = 700.0
# An axis has a scale of its own if that is under this part of its width.
_OWN_SCALE_UNDER = 1 / 32


def _per_axis(name: str, given: Any, shape: tuple[int, ...], flags: bool) -> np.ndarray:
    """Return an option that has one entry for each axis, or one for all, as (D,)."""
    try:
        array = np.broadcast_to(np.asarray(given), shape).ravel()
    except ValueError:
        array = np.array([None])
    if array.dtype.kind in "biuf":
        if flags and ((array == 0) | (array == 1)).all():
            return array != 0
        if not flags and ((array > 0) & (array < math.inf)).all():
            return array.astype(np.float64)
    wanted = "True or False" if flags else "a positive number"
    raise InvalidValueError(
        f"{name}={given!r:.80}: give {wanted} for each of the {math.prod(shape)} axes."
    )


class Space:
    """Converts between the user's points and coordinates in which the box is about 1 wide.

    Fixed axes are dropped, and each of the d others, or its logarithm, is divided by a power of two
    near its width. That is exact, so an optimum near zero in a huge box loses no digit. A whole
    number owns the interval that rounds to it.
    """

    def __init__(self, bounds: Bounds, x0: Any, integrality: Any, x_scale: Any, log: Any) -> None:
        self.shape = shape = bounds.shape
        integrality = bounds.whole if integrality is None else integrality
        self._whole = _per_axis("integrality", integrality, shape, True)
        self._log = _per_axis("log", False if log is None else log, shape, True)
        sizes = None if x_scale is None else _per_axis("x_scale", x_scale, shape, False)
        self._warped = bool(self._whole.any() or self._log.any())
        self.is_plain = (
            not self._warped and sizes is None
        )  # All axes are continuous, linear, unscaled.
        low, high = self._limits(bounds)
        if x0 is not None and (x0.ravel()[self._log] <= 0).any():
            raise InvalidValueError(f"x0={x0!r:.80}: log needs it to be positive on its axes.")
        centre = None if x0 is None else self._straighten(self.legal(x0.reshape(1, -1)))[0]
        straight = Bounds(low=low, high=high)
        box = start_box(straight, centre, sizes)
        if self._log.any():
            straight.low[self._log] = np.maximum(low[self._log], -_LARGEST_LOG)
            straight.high[self._log] = np.minimum(high[self._log], _LARGEST_LOG)
        self.fixed, width = box.low, box.high - box.low
        self.n_points = math.inf  # In the box: finite if all axes are whole or fixed.
        if (self._whole | (width == 0)).all():
            self.n_points = math.prod((self._high - self._low + 1).tolist())
        # A box that is a single point keeps one axis, so that no array is empty.
        self.free = np.flatnonzero(width) if width.any() else np.zeros(1, dtype=np.intp)
        width = np.where(width > 0, width, 1.0)[self.free]
        self.scale = 2.0 ** np.round(np.log2(width))
        self.d, self.width = len(width), width / self.scale
        with np.errstate(over="ignore"):
            self.low, self.high = np.stack([straight.low, straight.high])[:, self.free] / self.scale
        self.start_low = box.low[self.free] / self.scale  # With `width`, where searches start.
        self.start = None if centre is None else centre[self.free] / self.scale  # The user's x0.
        # A length that is small for the box, and at most 1 for the user.
        self.unit = np.minimum(0.1 * self.width, 1.0 / self.scale)
        # The distance to the next whole number, roughly if logarithmic; 0 if continuous.
        self.grain = self._whole[self.free] / self.scale
        if sizes is None:
            sizes = np.zeros(len(low)) if centre is None else np.abs(centre) * ~self._log
        near = np.maximum(sizes[self.free] / self.scale, self.grain) * 4
        own = (sizes[self.free] > 0) & (near < _OWN_SCALE_UNDER * self.width)
        self.near = np.where(own, near, self.width)  # A width that suits `x0` or `x_scale`.

    def _limits(self, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """Note the least and the greatest value of each axis, and return them straightened."""
        low, high, whole, log = bounds.low.ravel(), bounds.high.ravel(), self._whole, self._log
        self._low = np.where(whole, np.ceil(low), low)
        self._high = np.where(whole, np.floor(high), high)
        for wrong, fix in (
            (self._low > self._high, "integrality needs a whole number between them"),
            (log & ((high <= 0) | ((low <= 0) & (low > -math.inf))), "log needs positive ones"),
        ):
            for axis in np.flatnonzero(wrong):
                raise InvalidValueError(
                    f"Axis {axis} has the bounds ({low[axis]}, {high[axis]}): {fix}."
                )
        self._low[log] = np.maximum(self._low[log], whole[log])
        margin = 0.5 * (whole & (self._low < self._high))
        low, high = self._straighten(np.stack([self._low - margin, self._high + margin]))
        return low, high

    def _straighten(self, points: np.ndarray) -> np.ndarray:
        if not self._warped:
            return points
        with np.errstate(divide="ignore"):
            return np.log(points, out=points.copy(), where=self._log)

    def inward(self, points: np.ndarray) -> np.ndarray:
        """Convert the user's points, (n, *shape), to (n, d)."""
        straight = self._straighten(points.reshape(len(points), len(self.fixed)))
        return np.ascontiguousarray(straight[:, self.free]) / self.scale

    def outward(self, points: np.ndarray) -> np.ndarray:
        """Convert points, (n, d), to the user's, (n, *shape)."""
        full = points * self.scale
        if self.d < len(self.fixed):
            full, free = np.tile(self.fixed, (len(points), 1)), full
            full[:, self.free] = free
        if self._warped:
            # The exponential of a bound's logarithm may miss it by a digit.
            low, high = self._straighten(np.stack([self._low, self._high]))
            curved = np.exp(full, out=full.copy(), where=self._log)
            ends = np.select([full <= low, full >= high], [self._low, self._high], curved)
            full = self.legal(ends)
        return full.reshape(len(points), *self.shape)

    def legal(self, points: np.ndarray) -> np.ndarray:
        """Return the user's ``points``, (n, ...), rounded where they must be whole, and clipped."""
        flat = points.reshape(len(points), len(self._low))
        rounded = np.where(self._whole, np.round(flat) + 0.0, flat)
        return np.minimum(np.maximum(rounded, self._low), self._high).reshape(points.shape)

    def slopes(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Convert the user's ``gradients``, (n, *shape), at ``points``, (n, d), to (n, d)."""
        gradients = gradients.reshape(len(points), -1)
        if self._warped:
            stretch = np.where(self._log, self.outward(points).reshape(gradients.shape), 1.0)
            gradients = np.where(self._whole, 0.0, gradients * stretch)
        return gradients.take(self.free, axis=1) * self.scale

    def clip(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(points, self.low), self.high)

    def uniform(self, rng: np.random.Generator, count: int | None = None) -> np.ndarray:
        """Return a random point, (d,), of the starting box, or ``count`` of them."""
        shape = self.d if count is None else (count, self.d)
        return self.clip(self.start_low + self.width * rng.random(shape))

    def lengths(self, turn: int) -> np.ndarray:
        """Return ``near`` and ``width`` by turns. A small x0 may be a scale, or just near zero."""
        return self.width if turn % 2 else self.near
