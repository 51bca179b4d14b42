"""The archive of any task but a puzzle. The idea is Go-Explore's (Ecoffet and others, 2021)."""

import math

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.population.walkers import Population, Walkers
from fragile_plan.search.archive import Archive, CellFunction, bin_widths, entries_of, tally_moves

# The mean number of moves from a place, and that of every sixteenth walker, who can wait.
_ROLLOUT, _LONG_ROLLOUT = 8, 256
# Learnt cells of one level number up to this many times the square root of the moves made,
# counted from a number that lets the first cells be fine.
_CELLS_PER_ROOT, _GRACE = 3, 2500
_DRAWS = 4


class Outposts(Archive):
    """The best walker of each cell, and its ``visits``. Walkers go back to rare cells and roam."""

    def __init__(
        self, env: Environment, root: Population, walkers: Walkers, function: CellFunction | None
    ) -> None:
        self._origin, self._learns = entries_of(root.env_states.observs), function is None
        super().__init__(env, root, walkers, function or self._bins)
        self.notes.update(visits=np.zeros(1), draws=np.zeros(1))
        self.learnt |= {"tally": np.zeros((6, self._origin.size)), "scale": 2.0, "fitted_at": 0}
        self._index()

    def _bins(self, observs: np.ndarray) -> np.ndarray:
        bins = (entries_of(observs) - self._origin) / self.learnt.get("widths", np.inf)
        return np.rint(bins).clip(-(2**60), 2**60)

    def _index(self) -> None:
        self._rows = {cell: row for row, cell in enumerate(self.notes["cell"].tolist())}

    def before_step(self, moving: np.ndarray) -> None:
        self._before = self._walkers.env_states.observs.copy()
        self._left_from = self._walkers.states.id_walkers.copy()

    def note(self, rows: np.ndarray, n_samples: int) -> bool:
        if self._learns:
            self._learn_bins(rows)
        population, steps = self._walkers.population, self._walkers.states.steps
        merits = self._merits(population, rows)
        order = np.lexsort((steps[rows], -merits))
        cells = self._hashes(population, rows).sum(axis=1)
        cells, first, counts = np.unique(cells[order], return_index=True, return_counts=True)
        best, merits = rows[order[first]], merits[order[first]]
        at = np.array([self._rows.setdefault(cell, len(self._rows)) for cell in cells.tolist()])
        new, old = at >= self.size, np.where(at >= self.size, 0, at)
        # The soonest walker in a cell may be doomed, so one that was tried enough makes way.
        worn = self.notes["draws"][old] >= _DRAWS
        taken = new | (at > 0) & (worn | self._beats(merits, steps[best], old))
        self.notes["visits"][at[~new]] += counts[~new]
        if taken.any():
            visits = np.where(new, 0, self.notes["visits"][old])[taken]
            found = np.where(new, n_samples, self.notes["found"][old])[taken]
            notes = {"cell": cells[taken], "found": found, "visits": visits, "draws": 0}
            self._write(at[taken], best[taken], **notes)
        return bool(new.any())

    def _learn_bins(self, rows: np.ndarray) -> None:
        """Now and then, make the cells finer if there are few, and coarser if there are many."""
        learnt, notes, used = self.learnt, self.notes, np.arange(self.size)
        ends = (each[rows] for each in (self._before, self._walkers.env_states.observs))
        old, new = (entries_of(observs) - self._origin for observs in ends)
        tally_moves(learnt["tally"], old, new, self._left_from[rows])
        if (n_moves := int(learnt["tally"][0, 0])) <= 1.1 * learnt["fitted_at"]:
            return
        crowding = np.bincount(self._levels(self.places, used)).max() / math.sqrt(n_moves + _GRACE)
        factor = (
            1.25 if crowding > _CELLS_PER_ROOT else 0.8 if 2 * crowding < _CELLS_PER_ROOT else 1
        )
        scale = max(learnt["scale"] * factor, 1.0)
        learnt.update(scale=scale, fitted_at=n_moves, widths=bin_widths(learnt["tally"], scale))
        # Of the rows that now share a cell, the root or else the best one stays.
        cells = notes["cell"][used] = self._hashes(self.places, used).sum(axis=1)
        steps, merits = self.places.states.steps[used], self._merits(self.places, used)
        order = np.lexsort((steps, -merits, used > 0))
        _, first, groups = np.unique(cells[order], return_index=True, return_inverse=True)
        notes["visits"][order[first]] = np.bincount(groups, notes["visits"][order])
        np.minimum.at(notes["found"], order[first][groups], notes["found"][order])
        self._keep(np.sort(order[first]))

    def _worth(self) -> np.ndarray:
        levels = self._levels(self.places, np.arange(self.size))
        behind = np.minimum(levels.max() - levels, 3)
        return 4.0**-behind / (1 + self.notes["visits"][: self.size]) ** 2

    def send_back(self, rng: np.random.Generator) -> np.ndarray:
        """Put those who ended, and a few of the others, at rare cells. Return who they are."""
        walkers = self._walkers
        lengths = np.where(np.arange(walkers.n_walkers) % 16 == 15, _LONG_ROLLOUT, _ROLLOUT)
        tired = rng.random(walkers.n_walkers) * lengths < 1
        leaving = np.flatnonzero(tired | ~walkers.running())
        weights = self._worth() * (self.places.states.steps[: self.size] < walkers.max_steps)
        # In pairs, whose moves show which entries of an observation the actions control.
        drawn = rng.choice(self.size, (len(leaving) + 1) // 2, p=weights / weights.sum())
        rows = np.repeat(drawn, 2)[: len(leaving)]
        for name in ("visits", "draws"):
            np.add.at(self.notes[name], rows, 1)
        walkers.population.put(leaving, self.places.take(rows))
        return leaving
