"""Between a plan's numbers, which run from -1 to 1, and the actions of any space."""

from typing import Any

import numpy as np

from fragile_plan.core import Array, proposals
from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.array_kinds import ArrayKind

# A range as wide as this is a way to say that there is no limit.
_OPEN = 1e30
# The preference by which the resting move favours the first choice.
_SLIGHT = 0.01
# The epsilon of float32.
_SINGLE_PRECISION = 2.0**-23


class ActionCoding:
    """Writes a move as d numbers, so that noise and means suit every kind of action.

    An axis with limits is scaled to run from -1 to 1, and an open one keeps its own scale. Whole
    numbers are rounded. A ``Discrete`` action is the largest of one preference for each choice,
    unless the choices are ``ordered``: then it is one number, rounded, as suits a force.

    Attributes:
        by_preference: Whether a move is one preference for each choice.
        n_choices, first_choice: Those of a ``Discrete`` space, and otherwise 0.
        dtype, shape: Those of an action.
        rest: (d,) in NumPy, the move whose action is nearest to 0. Of choices, the first.
        low, high: The limits of a move's numbers, in ``kind``'s arrays: (d,), or (1,) if all the
            axes share them.
    """

    def __init__(
        self, form: ActionFormat, ordered: bool, kind: ArrayKind, precision: float | None = None
    ) -> None:
        """``precision`` is the epsilon of a float type, if actions will be cast to it."""
        self._form = form
        self._kind = kind
        self.dtype = form.dtype
        self.shape = form.shape
        self._precision = max(precision or 0.0, _SINGLE_PRECISION)
        self.by_preference = form.is_discrete and not ordered
        self.n_choices = int(form.space.n) if form.is_discrete else 0
        self.first_choice = int(form.low) if form.is_discrete else 0
        if self.by_preference:
            high = np.ones(self.n_choices)
            low = -high
            whole = np.zeros(len(high), bool)
        else:
            low = form.low.astype(np.float64).ravel()
            high = form.high.astype(np.float64).ravel()
            whole = form.whole
        self.n_axes = len(low)
        self._any_whole = bool(whole.any())
        self._whole = kind.put(whole)
        margin = 0.5 * whole  # So that the first and last whole numbers get as wide a share.
        self._centre, self._radius = _centre_and_radius(low - margin, high + margin)
        ends = np.stack([low - margin, high + margin])
        self.low, self.high = _put_pair(kind, (ends - self._centre) / self._radius)
        if precision is not None:
            low = np.where(whole, low, _round_up(low, precision))
            high = np.where(whole, high, -_round_up(-high, precision))
        self.rest = (np.clip(0.0, low, high) - self._centre) / self._radius
        if self.by_preference:  # In a tie, the least rounding error would choose.
            self.rest[0] = _SLIGHT
        self._scaling = _put_pair(kind, np.stack([self._centre, self._radius]))
        self._limits = _put_pair(kind, np.stack([low, high]))

    def decode(self, moves: Array) -> Array:
        """Return the actions, (..., *the shape of one), of ``moves``, (..., d)."""
        xp = self._kind.xp
        if self.by_preference:
            return xp.argmax(moves, axis=-1) + self.first_choice
        centre, radius = self._scaling
        actions = radius * moves
        actions += centre
        if self._any_whole:
            actions = xp.where(self._whole, xp.round(actions), actions)
        actions = proposals.clip(xp, actions, *self._limits)
        return actions.reshape((*moves.shape[:-1], *self.shape))

    def to_moves(self, actions: Array) -> Array:
        """Undo ``decode`` in ``kind``'s arrays, for actions that are not preferences."""
        centre, radius = self._scaling
        leading = actions.shape[: actions.ndim - len(self.shape)]
        return (actions.reshape(*leading, self.n_axes) - centre) / radius

    def rate_in_moves(self, max_rate: Any) -> np.ndarray:
        """Return (d,) the most that a move may change, less what rounding an action could add."""
        rate = np.broadcast_to(max_rate, self.shape).ravel() / self._radius
        rounding = 4 * self._precision * (1 + np.abs(self._centre) / self._radius)
        return np.maximum(rate - rounding, rate / 2)

    def encode(self, actions: Any) -> np.ndarray:
        """Return the moves, (k, d) in NumPy, that decode to k NumPy ``actions``."""
        rows = np.asarray(actions, np.float64).reshape(len(actions), -1)
        if self.by_preference:
            choices = np.arange(self.n_axes) + self.first_choice
            return np.where(rows == choices, 0.5, -0.5)
        return (rows - self._centre) / self._radius


def _put_pair(kind: ArrayKind, pair: np.ndarray) -> list[Array]:
    """Return the rows of ``pair``, (2, d), in ``kind``'s arrays, as (1,) if all axes are alike.

    NumPy applies one number several times as quickly as a short row.
    """
    shared = pair[:, :1]
    rows = shared if (pair == shared).all() else pair
    return [kind.put(row, kind.real) for row in rows]


def _centre_and_radius(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle and the half-range of each axis. An open one has 1, around its zero."""
    half_range = high / 2 - low / 2
    closed = half_range < _OPEN
    centre = np.clip(0.0, low, high)
    centre[closed] = low[closed] + half_range[closed]
    return centre, np.where(closed & (half_range > 0), half_range, 1.0)


def _round_up(values: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the least numbers of a float type with that ``epsilon`` that are at least as large."""
    mantissas, exponents = np.frexp(values)
    spacing = epsilon / 2
    return np.ldexp(np.ceil(mantissas / spacing) * spacing, exponents)
