"""The search of a ``Swarm``: through one seeded episode, for the best path that it can see."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import Population, Walkers
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.runs.settings import Settings
from fragile_plan.search.epoch import Solver
from fragile_plan.search.paths import PathSearch
from fragile_plan.search.presets import default_size, make_parts
from fragile_plan.search.restarts import Restarts

# Which record a slot holds: the best return; the best of the longest paths; the best finished.
_HIGHEST, _LONGEST, _FINISHED = range(3)
_MOST_EPOCHS = 1000
# Epochs between looks at how long it is since a reward.
_PATIENCE_INTERVAL = 16


class PathEnd(NamedTuple):
    """Where a path ends. ``state`` and ``observation`` are batches of one."""

    merit: float
    steps: int
    state: np.ndarray
    observation: np.ndarray


class BestPath:
    """Keeps three best paths outside the swarm: which wins depends on whether living costs."""

    def __init__(self, walkers: Walkers) -> None:
        # (3,) the candidates' nodes in the tree, or -1.
        self.nodes = np.full(3, -1, dtype=np.int64)
        self._ends: list[PathEnd | None] = [None, None, None]
        self._root = self._end_of(walkers, 0)
        if not walkers.accumulate_rewards and walkers.states.cum_rewards.any():
            # A function's starting point has a value, and may be the best. A simulator's has
            # only the 0 that stands for no reward, which would beat every path that costs.
            best = walkers.get_best_index()
            if not walkers.env_states.oobs[best] and np.isfinite(walkers.states.cum_rewards[best]):
                self.offer(walkers, best, -1, -1)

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


class BestPathSearch(PathSearch, Solver):
    """Keeps the best path apart from the walkers, who may all leave it."""

    def __init__(self, env: Environment, model: Any, settings: Settings) -> None:
        super().__init__(env, make_parts(env, model, settings), settings.seed)
        self.n_walkers = default_size(env, settings, self.dt)

    def reset(self) -> None:
        super().reset()
        self.start_from(self.env.first_walker(self._seed), self.n_walkers, 0)

    def _begin(
        self, population: Population, n_groups: int = 1, stream: int = 0, caution: int = 0
    ) -> None:
        super()._begin(population, n_groups, stream, caution)
        self._best, self.has_best, self._rewarded_at = BestPath(self.walkers), n_groups == 1, 0

    def _survey(self) -> tuple[int, int, int]:
        walkers, leaders = self.walkers, super()._survey()
        if leaders[0] >= 0 and self._any_reward:
            self._rewarded_at = walkers.states.steps.item(leaders[0])
        self._best.offer(walkers, *leaders)
        if self._n_dead == walkers.n_walkers:
            self._best.offer_the_dead(walkers)
        return leaders

    def _clone(self) -> None:
        all_dead, oldest = self._n_dead == self.walkers.n_walkers, self._parts.oldest_split
        super()._clone()
        if all_dead and self.has_best and self._parts.restarts is not Restarts:
            self._spend_a_life()
        if self.depth % (oldest // 2) == 0 and self.has_best and not all_dead:
            self._end_old_lines(oldest)

    def _spend_a_life(self) -> None:
        """If going back found no way round a lost life, go on without it."""
        walkers = self.walkers
        spared = walkers.env_states.get("lost_life")
        if spared is not None and spared.any() and walkers.env_states.oobs.all():
            walkers.env_states.oobs[spared] = False
            walkers.revive(self._cloning_key())
            self._start_again()

    def _start_again(self) -> None:
        """Never go back beyond where the walkers are now."""
        self.restarts = self._parts.restarts(root := self.walkers.population.copy())
        self.restarts.move_root(root, self.depth)

    def _end_old_lines(self, moves: int) -> None:
        """Replace those who parted from the best walker long ago. Niching alone never would."""
        walkers, running = self.walkers, self.walkers.running()
        if running.any():
            nodes = walkers.states.id_walkers
            leader = np.flatnonzero(running)[walkers.merits()[running].argmax()]
            related = self.tree.related(nodes, nodes[leader], moves)
            walkers.keep_only(related, related & running, self._cloning_key())

    def _held_nodes(self) -> list[np.ndarray]:
        return [*super()._held_nodes(), self._best.nodes]

    def default_stop(self) -> dict[str, int]:
        return {"max_epochs": min(4 * self.env.default_samples_per_step, _MOST_EPOCHS)}

    def set_stops(self, stops: dict[str, Any]) -> None:
        self._max_samples = stops["max_samples"]
        self._patience = stops["patience"] if self.walkers.accumulate_rewards else None
        self.limit_steps(stops["max_steps"])

    def stop_reason(self, epoch: int) -> str | None:
        env_states = self.walkers.env_states
        if self.rolled_over:
            return "score_rollover"
        cost = self.propose()
        if not cost:
            if env_states.oobs.all():
                return "all_dead"
            return "finished" if (env_states.terminals | env_states.oobs).all() else "max_steps"
        if self._max_samples is not None and self.n_samples + cost > self._max_samples:
            return "max_samples"
        if self._patience is not None and not epoch % _PATIENCE_INTERVAL:
            return "stalled" if self._idle_steps() >= self._patience else None
        return None

    def _idle_steps(self) -> float:
        return self.walkers.states.steps.max() - self._rewarded_at

    def is_whole(self) -> bool:
        return self.has_best and self._best.has_finished

    def best_path(self) -> tuple[PathEnd, int]:
        if not self.has_best:
            raise InvalidValueError("A search from several roots has no best path: read walkers.")
        return self._best.best(self.traits.living_costs)

    def best(self) -> tuple[float, Any, Any]:
        end = self.best_path()[0]
        return self.walkers.sign * end.merit, end.observation[0], end.state[0]

    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tree.path(self.best_path()[1])

    def emigrants(self, count: int) -> Any:
        walkers = self.walkers
        rows = np.argsort(-walkers.merits(), kind="stable")
        rows = rows[walkers.running()[rows]][:count]
        if not len(rows):
            return None
        leaving, paths = walkers.population.take(rows), Tree()
        paths.load_state_dict(self.tree.state_dict())
        paths.prune([leaving.states.id_walkers])
        return pack_population(self.env, leaving), paths.state_dict()

    def immigrate(self, packed: Any, paths: dict[str, np.ndarray]) -> None:
        """Put another search's emigrants in the place of the dead and then of the worst."""
        walkers, arriving = self.walkers, unpack_population(self.env, packed)
        arriving.states.id_walkers[...] = self.tree.graft(paths)[arriving.states.id_walkers]
        rows = np.lexsort((walkers.merits(), ~walkers.env_states.oobs))[: arriving.states.n]
        walkers.population.put(rows, arriving)
        walkers.standardise_fields()
        self._proposed = None

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["search"]["rewarded_at"] = self._rewarded_at
        return state | {"best": self._best.state_dict(self.env.pack_states)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rewarded_at = state["search"]["rewarded_at"]
        if self.has_best:
            self._best.load_state_dict(state["best"], self.env.unpack_states)
            if not all(-1 <= node < len(self.tree) for node in self._best.nodes.reshape(3)):
                raise ValueError("the best path ends at no node of the tree")
