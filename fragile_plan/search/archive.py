"""An archive of places: walkers worth going back to, kept after the swarm has left them."""

import copy
import io
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.population.walkers import Population, Walkers
from fragile_plan.search.cells import CellFunction, hash_cells
from fragile_plan.states import States

MOST_PLACES, _MOST_BYTES = 2**16, 2**27
# Returns that differ by less are equal, whatever the order in which they were added up.
_DIGITS = 9


def spelled_out(value: Any) -> bytes | None:
    """Return bytes that only an equal value has, or None if it cannot be written so."""
    pickler = pickle.Pickler(file := io.BytesIO(), protocol=4)
    pickler.fast = True  # Without a memo, it does not matter which equal parts are one object.
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError):
        return None
    return file.getvalue()


class Archive(ABC):
    """Rows of ``walkers``, the first of them the root. When full, it drops the worst quarter.

    A walker's level is how many of the search's record returns it has. Each level has cells of its
    own, since what a reward changed need not show in the observation.
    """

    def __init__(
        self, env: Environment, root: Population, walkers: Walkers, function: CellFunction
    ) -> None:
        self._env, self._walkers, self._function = env, walkers, function
        # All else that a checkpoint needs, by name.
        self.learnt: dict[str, Any] = {"records": [], "dropped": False}
        self.places, self.size = root.copy(), 1  # The first `size` rows are in use.
        # Each row's ``cell``, as a hash, and the samples spent when it was ``found``.
        self.notes = States(cell=self._hashes(root, [0]).sum(axis=1), found=np.zeros(1, np.int64))
        row = sum(array.nbytes for part in root for _, array in part.items())
        row += len(spelled_out(root.env_states.states[0]) or b"")
        self._capacity = min(MOST_PLACES, max(_MOST_BYTES // row, 64))

    @abstractmethod
    def before_step(self, moving: np.ndarray) -> None:
        """See the walkers, of whom those at the indices ``moving`` are about to move."""

    @abstractmethod
    def note(self, rows: np.ndarray, n_samples: int) -> bool:
        """Take in those of them who can go on. Return whether any found something new."""

    @abstractmethod
    def _worth(self) -> np.ndarray:
        """Return (size,) numbers, the lowest for the row to drop first."""

    @abstractmethod
    def _index(self) -> None:
        """Build the look-up table from the rows."""

    def _merits(self, population: Population, rows: Any) -> np.ndarray:
        return np.round(self._walkers.sign * population.states.cum_rewards[rows], _DIGITS)

    def _beats(self, merits: np.ndarray, steps: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return which walkers have more than the places ``rows``, or as much and sooner."""
        gain = merits - self._merits(self.places, rows)
        return (gain > 0) | (gain == 0) & (steps < self.places.states.steps[rows])

    def _levels(self, population: Population, rows: Any) -> np.ndarray:
        merits, records = self._merits(population, rows), self.learnt["records"]
        if merits.max() > (records[-1] if records else 0):
            records.append(float(merits.max()))
        return np.searchsorted(records, merits, side="right")

    def _hashes(self, population: Population, rows: Any) -> np.ndarray:
        observs = population.env_states.observs[rows]
        return hash_cells(self._function, observs, self._levels(population, rows))

    def _write(self, rows: np.ndarray, sources: np.ndarray, **notes: Any) -> None:
        """Copy the walkers ``sources`` to ``rows``, which may be the next unused ones."""
        size = max(self.size, int(rows.max()) + 1)
        if size > self.notes.n:
            spare = np.arange(2 * size) % self.size
            self.places, self.notes = self.places.take(spare), self.notes.take(spare)
        self.places.put(rows, self._walkers.population.take(sources))
        for name, values in notes.items():
            self.notes[name][rows] = values
        self.size = size

    def _keep(self, rows: np.ndarray) -> None:
        self.places, self.notes = self.places.take(rows), self.notes.take(rows)
        self.size = len(rows)
        self._index()

    def make_room(self) -> None:
        """Drop the worst rows if there are too many. The root stays."""
        if self.size > self._capacity:
            kept = 1 + np.argsort(-self._worth()[1:], kind="stable")[: self._capacity * 3 // 4]
            self._keep(np.sort(np.append(0, kept)))
            self.learnt["dropped"] = True

    def nodes(self) -> np.ndarray:
        """Return the rows' nodes, in place."""
        return self.places.states.id_walkers[: self.size]

    def newest_node(self) -> int:
        return self.nodes()[np.unique(self.notes["cell"][: self.size], return_index=True)[1].max()]

    def state_dict(self, pack: Callable[[Population], Any]) -> dict[str, Any]:
        used = np.arange(self.size)
        return {
            "places": pack(self.places.take(used)),
            "notes": dict(self.notes.take(used).items()),
            "learnt": copy.deepcopy(self.learnt),
        }

    def load_state_dict(self, state: dict[str, Any], unpack: Callable[[Any], Population]) -> None:
        self.places = unpack(state["places"])
        self.notes, self.learnt = States(**state["notes"]), copy.deepcopy(state["learnt"])
        self._keep(np.arange(self.notes.n))
