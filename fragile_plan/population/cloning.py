"""Applies a vector of ancestors to every field of some containers."""

from collections.abc import Collection, Sequence

import numpy as np

from fragile_plan.kernels.gather import gather
from fragile_plan.states import States


class Cloner:
    """Clones walkers in place, in all fields of each container but those that are ``skipped``.

    Plain arrays are handed to one kernel by address. The addresses are read again whenever a
    container has had a field added or replaced.
    """

    def __init__(self, containers: Sequence[States], skipped: Sequence[Collection[str]]) -> None:
        self._containers = containers
        self._skipped = skipped
        self._revision = -1

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Addresses mean nothing to a copy.
        return Cloner, (self._containers, self._skipped)

    def apply(self, ancestors: np.ndarray) -> None:
        """Make walker i a copy of walker ``ancestors[i]``. The indices must be valid."""
        revision = 0
        for container in self._containers:
            revision += container._revision
        if revision != self._revision:
            self._list_fields(len(ancestors))
            self._revision = revision
        copies = [array[ancestors] for array in self._others] if self._others else ()
        self._gather(self._table, ancestors, self._lists)
        for place, copy in enumerate(copies):
            self._others[place][...] = copy

    def _list_fields(self, n_walkers: int) -> None:
        self._plain: list[np.ndarray] = []
        self._others: list[np.ndarray] = []
        for container, skipped in zip(self._containers, self._skipped, strict=True):
            for name, array in container.items():
                if name in skipped or len(array) != n_walkers:
                    continue
                if not array.flags.writeable:
                    container[name] = array = array.copy()
                plain = array.flags.c_contiguous and not array.dtype.hasobject
                (self._plain if plain else self._others).append(array)
        self._spare = np.empty(sum(array.nbytes for array in self._plain), np.uint8)
        rows, spare = [], self._spare.ctypes.data
        for array in self._plain:
            rows.append((array.ctypes.data, spare, array.nbytes // n_walkers))
            spare += array.nbytes
        self._table = np.array(rows, dtype=np.int64).reshape(-1, 3)
        self._lists = np.empty((3, n_walkers), dtype=np.int64)
        self._gather = gather.for_size(n_walkers)
