"""The best path that a swarm has seen, kept outside the population."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.population.walkers import Walkers

# Which record a slot holds: the best return; the best of the longest paths; the best finished.
_HIGHEST, _LONGEST, _FINISHED = range(3)


class PathEnd(NamedTuple):
    """Where a path ends. ``state`` and ``observation`` are batches of one."""

    merit: float
    steps: int
    state: np.ndarray
    observation: np.ndarray


class BestPath:
    """Keeps three candidates, since which is best depends on whether living turns out to cost."""

    def __init__(self, walkers: Walkers) -> None:
        # (3,) the candidates' nodes in the tree, or -1.
        self.nodes = np.full(3, -1, dtype=np.int64)
        self._ends: list[PathEnd | None] = [None, None, None]
        self._root = self._end_of(walkers, 0)
        if not walkers.accumulate_rewards and walkers.states.cum_rewards.any():
            # A function's starting point has a value, and may be the best. A simulator's has
            # only the 0 that stands for no reward, which would beat every path that costs.
            self.offer_one(walkers, walkers.get_best_index())

    @property
    def has_finished(self) -> bool:
        return self._ends[_FINISHED] is not None

    @staticmethod
    def _end_of(walkers: Walkers, index: int) -> PathEnd:
        env, row = walkers.env_states, slice(index, index + 1)
        return PathEnd(
            walkers.sign * walkers.states.cum_rewards.item(index),
            walkers.states.steps.item(index),
            env.states[row].copy(),
            env.observs[row].copy(),
        )

    def offer_one(self, walkers: Walkers, index: int) -> None:
        if not walkers.env_states.oobs[index] and np.isfinite(walkers.states.cum_rewards[index]):
            self.offer(walkers, index, -1, -1)

    def offer(self, walkers: Walkers, highest: int, best_rate: int, finisher: int) -> None:
        """Consider an epoch's leaders, given by index, or by -1 if there is none."""
        states, ends = walkers.states, self._ends
        made, made_for = self._root, -1
        for slot, index in ((_HIGHEST, highest), (_LONGEST, best_rate), (_FINISHED, finisher)):
            if index < 0:
                continue
            held = ends[slot]
            if held is not None:
                merit = walkers.sign * states.cum_rewards.item(index)
                steps = states.steps.item(index)
                if slot == _LONGEST:
                    better = (steps, merit) > (held.steps, held.merit)
                else:
                    better = (merit, -steps) > (held.merit, -held.steps)
                if not better:
                    continue
            if index != made_for:
                made, made_for = self._end_of(walkers, index), index
            ends[slot], self.nodes[slot] = made, states.id_walkers[index]

    def offer_the_dead(self, walkers: Walkers) -> None:
        """Take the best dead walker if nobody ever survived a move: any plan beats none."""
        if walkers.accumulate_rewards and not any(self._ends):
            index = walkers.get_best_index()
            self.offer(walkers, index, index, -1)

    def best(self, living_costs: bool) -> tuple[PathEnd, int]:
        """Return the end of the best path and its node. Before any move, that is the root."""
        highest, longest, finished = self._ends
        if finished and (living_costs or not highest or finished.merit >= highest.merit):
            return finished, self.nodes.item(_FINISHED)
        if longest and living_costs:
            return longest, self.nodes.item(_LONGEST)
        return (highest, self.nodes.item(_HIGHEST)) if highest else (self._root, 0)

    def state_dict(self, pack: Any) -> dict[str, Any]:
        ends = [
            end and [end.merit, end.steps, pack(end.state), end.observation]
            for end in (self._root, *self._ends)
        ]
        return {"nodes": self.nodes.copy(), "ends": ends}

    def load_state_dict(self, state: dict[str, Any], unpack: Any) -> None:
        self.nodes = np.array(state["nodes"], dtype=np.int64)
        self._root, *self._ends = (
            end and PathEnd(end[0], end[1], unpack(end[2]), end[3]) for end in state["ends"]
        )
