"""Saving and restoring MuJoCo simulations: their data, and whatever changes in their models."""

import copy
import ctypes
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.freezing import CannotFreezeError
from fragile_plan.envs.adapters.layers import comes_from, field_names

# What a task may read before it steps: results of the step before, which no MuJoCo state holds.
# Files of version 1 have only the first three.
_LEFT_BEHIND = """
    xpos xipos site_xpos xquat xmat site_xmat geom_xpos geom_xmat subtree_com cdof cvel cfrc_ext
    sensordata qacc qfrc_bias qfrc_actuator actuator_force
    """.split()  # noqa: SIM905
_UNEDITED: Any = [], [], {}
_ASSETS = ("mesh_", "tex_", "skin_", "bvh_", "oct_", "name")


def structures_in(values: Iterable[Any], kind: str) -> list[Any]:
    found = {}
    for value in values:
        if comes_from(value, "dm_control.mujoco.engine"):
            value = value.model.ptr if kind == "MjModel" else value.data.ptr
        if type(value).__name__ == kind and comes_from(value, "mujoco"):
            found[id(value)] = value
    return list(found.values())


class _Words:
    """Some arrays of one structure as a vector of 8-byte words, to copy them all in one call.

    MuJoCo keeps them in one buffer, each at a multiple of 64 bytes.
    """

    def __init__(self, structure: Any, names: Iterable[str]) -> None:
        fields = {name: getattr(structure, name) for name in names}
        arrays = {k: v for k, v in fields.items() if isinstance(v, np.ndarray) and v.size}
        starts = np.array([array.ctypes.data // 8 for array in arrays.values()])
        sizes = np.array([-(-array.nbytes // 8) for array in arrays.values()])
        self.names = np.repeat(np.array(list(arrays), object), sizes)
        self._index = np.repeat(starts - starts.min() - sizes.cumsum() + sizes, sizes)
        self._index += np.arange(len(self._index))
        block: Any = ctypes.c_int64 * int(self._index.max() + 1)
        self._memory = np.frombuffer(block.from_address(8 * int(starts.min())), np.int64)
        self._owner = structure

    def get(self) -> np.ndarray:
        return self._memory.take(self._index)

    def put(self, words: np.ndarray) -> None:
        self._memory.put(self._index[: len(words)], words)


class _Data:
    """A state is one vector: all that integration needs, then what was left behind."""

    def __init__(self, data: Any, model: Any, whole: bool, refresh: bool) -> None:
        self._mujoco = mujoco = sys.modules["mujoco"]
        self._data, self._model, self._whole, self._refresh = data, model, whole, refresh
        self._parts = int(mujoco.mjtState.mjSTATE_INTEGRATION)
        self._buffer = np.empty(mujoco.mj_stateSize(model, self._parts))
        self._words = _Words(data, _LEFT_BEHIND)

    def save(self) -> Any:
        if self._whole:
            return copy.copy(self._data)
        self._mujoco.mj_getState(self._model, self._data, self._buffer, self._parts)
        return np.concatenate((self._buffer, self._words.get().view(np.float64)))

    def read(self, data: Any) -> Any:
        other = _Data(data, data.model, self._whole, False)
        if len(other._buffer) != len(self._buffer):
            raise CannotFreezeError("its MuJoCo state has another size")
        alike = self._whole or np.array_equal(other._words.names, self._words.names)
        return other.save() if alike else other.save()[: len(self._buffer)]

    def restore(self, state: Any) -> None:
        mujoco, size = self._mujoco, len(self._buffer)
        if type(state) is not np.ndarray:
            mujoco.mj_copyData(self._data, self._model, state)
            return
        mujoco.mj_setState(self._model, self._data, state[:size], self._parts)
        if self._refresh:
            mujoco.mj_step1(self._model, self._data)
        self._words.put(state[size:].view(np.int64))


class _Model:
    """A state is how the model was edited: (places, words there, options by name), or None."""

    def __init__(self, model: Any, changing: set[str]) -> None:
        self._opt, self._changing, self._edits = model.opt, changing, None
        names = [name for name in field_names(model) if not name.startswith(_ASSETS)]
        self._words, self._names = _Words(model, names), field_names(model.opt)
        arrays = [name for name in self._names if np.ndim(getattr(model.opt, name))]
        self._names = [name for name in self._names if name not in arrays] + arrays
        self._scalars = operator.attrgetter(*self._names[: -len(arrays)])
        self._arrays = [getattr(model.opt, name) for name in arrays]
        self._first = self._seen = self._look()

    def _look(self) -> tuple[bytes, list[Any]]:
        options = [*self._scalars(self._opt), *map(np.ndarray.tolist, self._arrays)]
        return self._words.get().tobytes(), options

    def _between(self, old: Any, new: Any, is_change: bool) -> Any:
        if old == new:
            return None
        words = np.frombuffer(new[0], np.int64)
        places = np.flatnonzero(words != np.frombuffer(old[0], np.int64))
        options = {k: b for k, a, b in zip(self._names, old[1], new[1], strict=True) if a != b}
        self._changing.update(*((self._words.names[places], options) if is_change else ()))
        return places, words[places], options

    def save(self) -> Any:
        if (now := self._look()) != self._seen:
            self._between(self._seen, now, True)
            self._seen, self._edits = now, self._between(self._first, now, False)
        return self._edits

    def read(self, model: Any, whose: str) -> Any:
        theirs = _Model(model, set())._first
        if len(theirs[0]) != len(self._first[0]):
            if whose == "approximate":
                return None
            raise CannotFreezeError("its MuJoCo model has other parts")
        edits = self._between(self._first, theirs, whose == "own")
        if edits is None or whose != "approximate":
            return edits
        # What no episode changes is physics, and stays behind.
        kept = np.array([name in self._changing for name in self._words.names[edits[0]]], bool)
        options = {name: value for name, value in edits[2].items() if name in self._changing}
        return edits[0][kept], edits[1][kept], options

    def restore(self, edits: Any) -> None:
        if edits is self._edits:
            return
        places, edited, options = edits or _UNEDITED
        words = np.frombuffer(self._first[0], np.int64).copy()
        words[places] = edited
        self._words.put(words)
        for name, first, now in zip(self._names, self._first[1], self._seen[1], strict=True):
            if options.get(name, first) != now:
                setattr(self._opt, name, options.get(name, first))
        self._seen, self._edits = self._look(), edits


class Physics:
    """All the MuJoCo structures among ``values``. A state has an entry for each model and data.

    ``whole`` copies all of the data, which is exact for any task but far larger. ``refresh`` runs
    ``mj_step1`` after restoring, for a task whose step starts with ``mj_step2``.
    """

    def __init__(self, values: list[Any], whole: bool, refresh: bool) -> None:
        # The fields of the models that a step or a reset was seen to change.
        self.changing: set[str] = set()
        models, datas = structures_in(values, "MjModel"), structures_in(values, "MjData")
        refresh |= any(comes_from(value, "dm_control") for value in values)
        self._models = [_Model(model, self.changing) for model in models]
        # Pickle parts an MjData from its model, so the one that the task holds is used.
        one = models[0] if len(models) == 1 else None
        self._datas = [_Data(d, one or d.model, whole, refresh) for d in datas]
        self._all: list[Any] = [*self._models, *self._datas]

    def save(self) -> list[Any]:
        return [part.save() for part in self._all]

    def read(self, values: list[Any], whose: str) -> list[Any]:
        """Return the state of our "own" copy, a "live" environment or an "approximate" one."""
        models, datas = structures_in(values, "MjModel"), structures_in(values, "MjData")
        if (len(models), len(datas)) != (len(self._models), len(self._datas)):
            raise CannotFreezeError("it holds other MuJoCo simulations")
        state = [ours.read(m, whose) for ours, m in zip(self._models, models, strict=True)]
        return state + [ours.read(data) for ours, data in zip(self._datas, datas, strict=True)]

    def restore(self, state: Any) -> None:
        """Go back from the state last saved. One from a file of version 1 has the data alone."""
        states = state if type(state) is list else [None] * len(self._models) + [state]
        for part, saved in zip(self._all, states, strict=False):
            part.restore(saved)
