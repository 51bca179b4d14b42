"""One island: a swarm that can give and take walkers, and the round that a worker runs on it."""

import dataclasses
import pickle
import zlib
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from fragile_plan.kernels.random import make_key
from fragile_plan.optimize.mapper import FunctionMapper
from fragile_plan.population.tree import Tree
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.search.swarm import Swarm


class PlanningIsland(Swarm):
    """A ``Swarm`` whose migrants carry the paths that led to them, so that any plan replays."""

    def begin(self, index: int) -> None:
        """Start clean as island ``index``: the same episode, with its own random numbers."""
        self.reset()
        self.start_from(self.walkers.env_states.take([0]), stream=index)

    def standing(self) -> tuple[float, ...]:
        """Return a key by which the islands' best paths rank as they would within one swarm."""
        end, living_costs = self._best_path()[0], self.walkers.living_costs
        # The last of the candidates is the best finished path.
        arrived = living_costs and self._best is not None and bool(self._best.nodes[-1] >= 0)
        length = end.steps if living_costs and not arrived else 0
        has_plan = end.steps > 0 or not self.settings.accumulate_rewards
        return has_plan, arrived, length, end.merit, -end.steps

    def emigrants(self, count: int) -> Any:
        """Return copies of the best running walkers, with the part of the tree that they need."""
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
        """Put another island's emigrants in the place of the dead and then of the worst."""
        walkers, arriving = self.walkers, unpack_population(self.env, packed)
        # Node 0 is the root on every island. The other nodes go after ours.
        ours = self.tree.state_dict()
        renamed = np.arange(len(paths["parents"]), dtype=np.int32) + (len(self.tree) - 1)
        renamed[0] = 0
        theirs = paths | {"parents": renamed[paths["parents"]]}
        if len(renamed) > 1:
            if len(self.tree) == 1:  # A tree with no move does not know the shape of an action.
                ours["actions"] = paths["actions"][:1]
            joined = {name: np.concatenate([ours[name], theirs[name][1:]]) for name in ours}
            self.tree.load_state_dict(joined)
        arriving.states.id_walkers[...] = renamed[arriving.states.id_walkers]
        rows = np.lexsort((walkers.merits(), ~walkers.env_states.oobs))[: arriving.states.n]
        for held, new in zip(walkers.population, arriving, strict=True):
            held.put(rows, new)
        walkers.standardise_fields()
        self._proposed = None


class MinimisingIsland(FunctionMapper):
    """A ``FunctionMapper``, whose migrants are points with their values."""

    def begin(self, index: int) -> None:
        """Start clean as island ``index``, from its own points."""
        shared = self.settings
        seed = make_key(shared.seed, "island", index) if index else shared.seed
        self.settings = dataclasses.replace(shared, seed=seed)
        try:
            self.reset()
        finally:
            self.settings = shared  # The plan starts where the shared seed says.

    def standing(self) -> tuple[float, ...]:
        """Return a key by which the islands' best points rank."""
        return (self.walkers.sign * self.best_reward,)


class Order(NamedTuple):
    """One island's round. Its limits count from the start of the round."""

    number: int
    frozen: bytes | None
    immigrants: Any
    n_migrants: int
    epochs: int
    samples: int | None
    seconds: float | None
    other_stops: dict[str, Any]


class Report(NamedTuple):
    """An island after a round: all of its state, and what the others and the result need."""

    frozen: bytes
    emigrants: Any
    standing: tuple[float, ...]
    stop_reason: str
    epoch: int
    n_samples: int
    n_replayed: int
    reward: float
    observation: np.ndarray
    actions: np.ndarray
    dts: np.ndarray


def freeze(state: dict[str, Any]) -> bytes:
    """Return an island's state as bytes, which the driver keeps and passes on unopened."""
    return zlib.compress(cloudpickle.dumps(state), level=1)


def thaw(frozen: bytes) -> dict[str, Any]:
    """Undo ``freeze``."""
    return pickle.loads(zlib.decompress(frozen))


def run_round(island: Any, order: Order) -> Report:
    """Carry out an order. ``island`` keeps nothing between calls, so a lost round can be redone."""
    if order.frozen is None:
        island.begin(order.number)
    else:
        island.load_state_dict(thaw(order.frozen))
    if order.immigrants is not None:
        island.immigrate(*order.immigrants)
    result = island.resume(
        max_epochs=island.epoch + order.epochs,
        max_samples=None if order.samples is None else island.n_samples + order.samples,
        max_seconds=None if order.seconds is None else island.seconds + order.seconds,
        **order.other_stops,
    )
    return Report(
        freeze(island.state_dict()),
        island.emigrants(order.n_migrants) if order.n_migrants else None,
        island.standing(),
        result.stop_reason,
        island.epoch,
        result.n_samples,
        result.n_replayed,
        result.reward,
        result.observation,
        result.actions,
        result.dts,
    )
