"""Applies a vector of ancestors to every field of some containers."""

from collections.abc import Collection, Sequence

import numpy as np

from fragile_plan.kernels.gather import gather
from fragile_plan.states import States, revision_of


class Cloner:
    """Clones walkers in place, in all fields of each container but those that are ``skipped``.

    Plain arrays are handed to one kernel by address. The addresses are read again whenever a
    container has had a field added or replaced.
    """

    def __init__(self, containers: Sequence[States], skipped: Sequence[Collection[str]]) -> None:
        self._containers = containers
        self._skipped = skipped
        self._revision: int | None = None  # That of the containers when they were last read.

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Addresses mean nothing to a copy.
        return Cloner, (self._containers, self._skipped)

    def apply(self, ancestors: np.ndarray) -> None:
        """Make walker i a copy of walker ``ancestors[i]``, (n,) int64. They must be valid."""
        revision = revision_of(*self._containers)
        if revision != self._revision:
            self._sort_fields(len(ancestors))
            self._list_addresses(len(ancestors))
            self._revision = revision
        # Two fields may share memory, so all are read before any is written.
        copies = [array[ancestors] for array in self._others] if self._others else ()
        self._gather(self._table, ancestors, self._scratch)
        for place, copy in enumerate(copies):
            self._others[place][...] = copy

    def _sort_fields(self, n_walkers: int) -> None:
        """Part the arrays that the kernel can copy byte by byte from those that it cannot."""
        self._plain: list[np.ndarray] = []
        self._others: list[np.ndarray] = []
        for container, skipped in zip(self._containers, self._skipped, strict=True):
            for name, array in container.items():
                if name in skipped or len(array) != n_walkers:
                    continue
                if not array.flags.writeable:
                    array = array.copy()
                    container[name] = array
                if array.flags.c_contiguous and not array.dtype.hasobject:
                    self._plain.append(array)
                else:
                    self._others.append(array)

    def _list_addresses(self, n_walkers: int) -> None:
        """Give the kernel each plain array's address, that of its scratch space, and its stride."""
        self._spare = np.empty(sum(array.nbytes for array in self._plain), np.uint8)
        spare_address = self._spare.ctypes.data
        rows = []
        for array in self._plain:
            rows.append((array.ctypes.data, spare_address, array.nbytes // n_walkers))
            spare_address += array.nbytes
        self._table = np.array(rows, dtype=np.int64).reshape(-1, 3)
        self._scratch = np.empty((3, n_walkers), dtype=np.int64)
        self._gather = gather.for_size(n_walkers)
