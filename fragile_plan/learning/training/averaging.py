"""A running average of a network's parameters, which plays more steadily than the newest ones.

Once a task is mastered, nothing in the replay says which of two safe actions is the better, and
the newest policy drifts until it fails again. The average keeps what the rounds agree on.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fragile_plan.checks import check_int
from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.frozen import Frozen, Params, frozen_params
from fragile_plan.learning.stateful import Commit, Stateful

# Round n has the weight 8 / n, so the average is mostly of the last eighth of the rounds.
_RECENCY = 8


class RunningAverage(Stateful):
    """The polynomial-decay average of Shamir and Zhang (2013)."""

    def __init__(self, params: Params, freeze: Callable[[Params], Frozen]) -> None:
        self._freeze = freeze
        self._set(params, 0)

    @functools.cached_property
    def network(self) -> Frozen:
        """The network with the averaged parameters."""
        return self._freeze(self._params)

    def add(self, params: Params) -> None:
        """Take in the parameters after one more round."""
        count = self._count + 1
        if count > _RECENCY:
            params = {
                name: np.asarray(old + _RECENCY / count * (params[name] - old), old.dtype)
                if _is_averaged(old)
                else params[name]
                for name, old in self._params.items()
            }
        self._set(params, count)

    def _set(self, params: Params, count: int) -> None:
        self._params, self._count = params, count
        vars(self).pop("network", None)

    def _export(self) -> dict[str, Any]:
        return {"params": frozen_params(self._params), "count": self._count}

    def _stage(self, state: Mapping[str, Any]) -> Commit:
        params, count = frozen_params(state["params"]), check_int("count", state["count"], 0)
        if _shapes(params) != _shapes(self._params):
            raise InvalidValueError(
                f"The averaged parameters, {_shapes(params)}, do not fit the network. Pass the "
                "network that was saved."
            )
        return functools.partial(self._set, params, count)


def _is_averaged(value: Any) -> bool:
    """Counters, and masks of infinities, have no meaningful mean."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and bool(np.isfinite(value).all())


def _shapes(params: Params) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(value) for name, value in params.items()}
