"""Saving and restoring the data of a MuJoCo simulation."""

import copy
from typing import Any

import numpy as np

from fragile_plan.errors import import_extra

# Tasks such as Ant read positions that the last step left behind, which no MuJoCo state holds.
_LEFT_BEHIND = ("xpos", "xipos", "site_xpos")


class Physics:
    """The state is one vector: all that integration needs, then the positions left behind.

    With ``whole``, it is a copy of all the data: exact for any task, but far larger.
    """

    def __init__(self, simulator: Any, whole: bool) -> None:
        self._mujoco = import_extra("mujoco", "mujoco", "This environment")
        self._model, self._data, self._whole = simulator.model, simulator.data, whole
        self._parts = int(self._mujoco.mjtState.mjSTATE_INTEGRATION)
        self._buffer = np.empty(self._mujoco.mj_stateSize(self._model, self._parts))
        self._views = self._views_of(self._data)
        ends = np.cumsum([len(view) for view in self._views]).tolist()
        self._slices = [slice(a, b) for a, b in zip([0, *ends], ends, strict=False)]

    def _views_of(self, data: Any) -> list[np.ndarray]:
        arrays = [getattr(data, name).reshape(-1) for name in _LEFT_BEHIND]
        return [self._buffer] + [array for array in arrays if len(array)]

    def _state_of(self, data: Any, views: list[np.ndarray]) -> Any:
        if self._whole:
            return copy.copy(data)
        self._mujoco.mj_getState(self._model, data, self._buffer, self._parts)
        return np.concatenate(views)

    def save(self) -> Any:
        """Return the present state."""
        return self._state_of(self._data, self._views)

    def read(self, data: Any) -> Any:
        """Return the state of another simulation of the same model."""
        return self._state_of(data, self._views_of(data))

    def restore(self, state: Any) -> None:
        """Go back to a state."""
        if self._whole:
            self._mujoco.mj_copyData(self._data, self._model, state)
            return
        for view, part in zip(self._views, self._slices, strict=True):
            view[:] = state[part]
        self._mujoco.mj_setState(self._model, self._data, self._buffer, self._parts)
