"""The archive of a puzzle, which tries each move of each state once, the most novel first."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.population.walkers import Population, Walkers
from fragile_plan.search.archive import Archive, CellFunction, entries_of, spelled_out

# Cells, their entries and the parts of states are counted in a table of this size.
_SLOTS, _MOST_PARTS = 2**19 - 1, 32
# Weights, against the odds that a move finds nothing, of a cell's visits and its entries' rarity.
_PER_VISIT, _PER_RARITY = 20, 3
# What a state costs if a better walker had it, but for a clock. Those come after all others.
_LATE = 1e9
# Once there is a solution, the share of rounds that go breadth first, to find a shorter one.
_BY_LENGTH = 0.75


class Frontier(Archive):
    """Holds every state that no better walker had. Cells only order them, and exclude none.

    Its notes: the ``state``, as a hash that leaves out clocks; the moves still ``untried``; and a
    ``cost``, which is low if the cell and its entries were rare when it was found.
    """

    def __init__(
        self, env: Environment, root: Population, walkers: Walkers, function: CellFunction | None
    ) -> None:
        super().__init__(env, root, walkers, function or (lambda seen: entries_of(seen).round()))
        space: Any = env.action_space
        self._start, self._n_actions = int(space.start), int(space.n)
        # For each last action and next one, ``luck`` is the tries, and those that found something.
        luck = np.zeros((2, self._n_actions, self._n_actions))
        self.learnt |= {"luck": luck, "counts": np.zeros(_SLOTS, np.int32), "clocks": None}
        state = self._hash_state(root, 0, "root")[0].sum(keepdims=True)
        self.notes.update(state=state, untried=self._legal(root, [0]), cost=np.zeros(1))
        self._index()

    def _index(self) -> None:
        self._known: dict[int, list[Any]] = defaultdict(list)
        ways = self._merits(self.places, ...), self.places.states.steps, np.arange(self.size)
        for state, *way in zip(*(a.tolist() for a in (self.notes["state"], *ways)), strict=True):
            self._known[state].append(way)

    def _legal(self, population: Population, rows: Any) -> np.ndarray:
        masks = population.env_states.get("action_masks")
        legal = np.ones((len(rows), self._n_actions), bool) if masks is None else masks[rows] != 0
        return legal | ~legal.any(axis=1, keepdims=True)

    def _hash_state(self, population: Population, row: int, unique: str) -> tuple[Any, bool]:
        """Return (parts,) hashes that name a state, and whether they need its steps to."""
        env_states, steps = population.env_states, population.states.steps.item(row)
        parts = self._env.unwrapped.state_parts(env_states.states[row])
        # A clock is a number that has so far kept pace with the steps.
        offsets = {k: v - steps for k, v in parts.items() if type(v) in (int, float)}
        known = offsets if self.learnt["clocks"] is None else self.learnt["clocks"]
        clocks = {k: offset for k, offset in known.items() if steps and offsets.get(k) == offset}
        self.learnt["clocks"] = clocks if steps else None
        named = [item for item in parts.items() if item[0] not in clocks]
        spelled = map(spelled_out, named if len(named) <= _MOST_PARTS else [named])
        texts = [env_states.observs[row].tobytes(), *(text or unique.encode() for text in spelled)]
        digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
        return np.frombuffer(digests, "<u8"), bool(clocks)

    def _count(self, entries: np.ndarray, parts: np.ndarray) -> tuple[float, bool]:
        """Count a new state. Return its cost, and whether its cell or any part of it is new."""
        wholes, counts = np.append(entries.sum(), parts) % _SLOTS, self.learnt["counts"]
        visits, rarity = counts[wholes].min(), ((1.0 + counts[entries % _SLOTS]) ** -2).sum()
        counts[np.append(wholes, entries % _SLOTS)] += 1
        return _PER_VISIT * np.log1p(visits) - _PER_RARITY * np.log(rarity), not visits

    def before_step(self, moving: np.ndarray) -> None:
        (states, _, moves), nodes = self._walkers.population, self.nodes()
        rows = np.searchsorted(nodes, states.id_walkers) % self.size  # Rows are in order of node.
        self._tried = self._last_actions(rows), moves.actions - self._start
        self._ours = nodes[rows] == states.id_walkers
        moving = moving[self._ours[moving]]
        self.notes["untried"][rows[moving], self._tried[1][moving]] = False
        np.add.at(self.learnt["luck"][0], tuple(each[moving] for each in self._tried), 1)

    def note(self, rows: np.ndarray, n_samples: int) -> bool:
        population, news = self._walkers.population, np.zeros(self._walkers.n_walkers)
        hashes, steps = self._hashes(population, rows), population.states.steps[rows].tolist()
        merits, beaten = self._merits(population, rows).tolist(), []
        taken: list[tuple[Any, ...]] = []
        for row, entries, merit, age in zip(rows.tolist(), hashes, merits, steps, strict=True):
            at = self.size + len(taken)
            parts, timed = self._hash_state(population, row, f"{n_samples} {at}")
            rivals = self._known[int(parts.sum())]
            ahead = [their for best, their, _ in rivals if best >= merit and their <= age]
            if ahead and (not timed or age in ahead):
                continue
            cost, news[row] = (_LATE + age, False) if ahead else self._count(entries, parts[1:])
            beaten += [(r, at, timed) for best, old, r in rivals if best <= merit and old >= age]
            rivals.append((merit, age, at))
            taken.append((at, row, entries.sum(), parts.sum(), cost))
        np.add.at(self.learnt["luck"][1], self._tried, news * self._ours)
        if not taken:
            return False
        ats, rows, cells, states, new_costs = map(np.array, zip(*taken, strict=True))
        notes = {"cell": cells, "state": states, "cost": new_costs, "found": n_samples}
        self._write(ats, rows, untried=self._legal(population, rows), **notes)
        costs = self.notes["cost"]
        for old, new, timed in beaten:
            costs[new], costs[old] = min(costs[[new, old]]), _LATE + self.places.states.steps[old]
            self.notes["untried"][old] &= timed
        return bool(new_costs.min() < _LATE)

    def _worth(self) -> np.ndarray:
        """Late states go first, then those with no move left, and then the least novel."""
        spent = ~self.notes["untried"][: self.size].any(axis=1)
        return -self.notes["cost"][: self.size] - spent * _LATE / 2

    def open_rows(self, max_steps: int) -> np.ndarray:
        untried = self.notes["untried"][: self.size].any(axis=1)
        return np.flatnonzero(untried & (self.places.states.steps[: self.size] < max_steps))

    def deal(
        self, most: int, dt: int, rng: np.random.Generator, path: np.ndarray, onward: np.ndarray
    ) -> None:
        """Give at ``most`` so many walkers a place and an untried move. The others get no steps.

        ``path`` and ``onward`` are the nodes and actions of a solution to be shortened, if any.
        """
        walkers, notes, (tries, finds) = self._walkers, self.notes, self.learnt["luck"]
        rows = self.open_rows(walkers.max_steps)
        rows = early if len(early := rows[notes["cost"][rows] < _LATE]) else rows
        odds = np.log((tries + 2) / (finds + 1))
        costs = notes["cost"][rows, None] + odds[self._last_actions(rows)]
        if len(path):
            if rng.random() < _BY_LENGTH:
                costs = costs * 1e-3 + self.places.states.steps[rows, None]
            costs[self._shortcuts(rows, path, onward)] -= _LATE
        pairs = np.flatnonzero(notes["untried"][rows])
        if len(pairs) > most:
            costs = costs.ravel()[pairs] + 1e-4 * rng.random(len(pairs))
            pairs = np.sort(pairs[np.argpartition(costs, most)[:most]])
        dealt, (chosen, actions) = slice(len(pairs)), np.divmod(pairs, self._n_actions)
        walkers.population.put(dealt, self.places.take(rows[chosen]))
        moves = walkers.model_states
        moves.dt[...], moves.dt[dealt], moves.actions[dealt] = 0, dt, actions + self._start

    def _last_actions(self, rows: np.ndarray) -> np.ndarray:
        return (self.places.model_states.actions[rows] - self._start) % self._n_actions

    def _shortcuts(self, rows: np.ndarray, path: np.ndarray, onward: np.ndarray) -> Any:
        """Return which of ``rows`` are better ways into a path's cells, and its next actions."""
        nodes, cells, steps = self.nodes(), self.notes["cell"], self.places.states.steps
        on = np.flatnonzero(np.isin(nodes, np.append(0, path[:-1])))
        on = on[np.argsort(cells[on], kind="stable")]
        same = on[np.searchsorted(cells[on], cells[rows]) % len(on)]
        better = self._beats(self._merits(self.places, rows), steps[rows], same)
        found = np.flatnonzero(better & (cells[same] == cells[rows]))
        return found, onward[np.searchsorted(path, nodes[same[found]], side="right")] - self._start
