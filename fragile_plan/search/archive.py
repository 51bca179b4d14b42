"""An archive of places: walkers worth going back to, kept after the swarm has left them.

Observations count as one place if they have the same cell, which is a row of whole numbers.
"""

import copy
import io
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.choose import LARGEST_BOARD
from fragile_plan.population.walkers import Population, Walkers
from fragile_plan.states import States

CellFunction = Callable[[np.ndarray], np.ndarray]
# A picture is summed over this many blocks each way.
_BLOCKS = 16
# The standard deviation, in typical moves, of an axis that tells places apart.
_LEAST_SPREAD = 2
MOST_PLACES, _MOST_BYTES = 2**16, 2**27
# Returns that differ by less are equal, whatever the order in which they were added up.
_DIGITS = 9


def hash_cells(function: CellFunction, observs: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return (n, k) uint64, one for each entry of a cell at a level. A row's sum names the cell."""
    cells = np.asarray(function(observs))
    numeric = cells.dtype.kind in "biuf" and cells.shape[:1] == observs.shape[:1] and cells.size
    if not (numeric and np.isfinite(cells).all() and (cells == np.floor(cells)).all()):
        raise InvalidValueError(
            f"cell_function returned {cells!r:.80}, of shape {cells.shape}: return whole numbers, "
            f"shape ({len(observs)}, k)."
        )
    cells = cells.reshape(len(cells), -1).astype(np.int64)
    axes = np.arange(cells.shape[1]) * 0x2545F4914F6CDD1D
    bits = (cells + axes + levels[:, None] * 0x1E3779B97F4A7C15).view(np.uint64)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(odd)
    return bits


def entries_of(observs: np.ndarray) -> np.ndarray:
    """Return (n, d) finite floats, with a picture reduced to the sums of its blocks."""
    if observs[0].size > LARGEST_BOARD:
        for axis, length in enumerate(observs.shape[1:], start=1):
            starts = np.unique(np.arange(_BLOCKS) * length // _BLOCKS) if length > 4 else [0]
            observs = np.add.reduceat(observs, starts, axis, dtype=np.float64)
    return np.nan_to_num(observs.reshape(len(observs), -1).astype(np.float64), posinf=0, neginf=0)


def tally_moves(tally: np.ndarray, old: np.ndarray, new: np.ndarray, nodes: np.ndarray) -> None:
    """Add to ``tally`` n moves that left ``nodes`` and took entries, (n, d), from old to new.

    Its six rows: the moves; the entry, its square and its squared change; and how often two moves
    from one node that ended apart changed it alike, and differently.
    """
    order = np.argsort(nodes, kind="stable")
    old, new, nodes = old[order], new[order], nodes[order]
    differ, changes = new[1:] != new[:-1], (new - old) ** 2
    # A cut to another scene is no typical move, so it counts for little.
    usual = (tally[3] + changes.sum(axis=0)) / (tally[0] + len(new))
    surprise = (changes[:, usual > 0] / usual[usual > 0]).sum(axis=1) / max((usual > 0).sum(), 1)
    weights = np.maximum(surprise / 2, 1) ** -2
    pairs = np.minimum(weights[1:], weights[:-1]) * (nodes[1:] == nodes[:-1]) * differ.any(axis=1)
    tally[:4] += [weights @ term for term in (np.ones_like(new), new, new**2, changes)]
    tally[4:] += pairs @ (~differ & (new != old)[1:]), pairs @ differ


def bin_widths(tally: np.ndarray, scale: float) -> np.ndarray:
    """Return (d,) widths of about ``scale`` typical moves, or infinity for an axis left out.

    An axis that a few moves can cross says little of where a walker is: a velocity, an animation.
    Nor does one that changes alike whatever the action: a clock.
    """
    (mean, square, change), (alike, differ) = tally[1:4] / tally[0], tally[4:]
    move, is_clock = np.sqrt(change) + 1e-9, alike > 8 * differ + 2
    spread = np.sqrt(abs(square - mean**2)) / move * ~is_clock
    least = min(_LEAST_SPREAD, spread[change > 0].max(initial=0) / 2)
    useless = is_clock | (change > 0) & (spread < least)
    # Powers of 2, so that most stay as they were at the next fit.
    return np.where(useless, np.inf, 2 ** np.rint(np.log2(scale * move)))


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
