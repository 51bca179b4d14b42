"""``Islands``: the run that sends each island its orders, and its neighbour's best walkers."""

import dataclasses
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Unpack

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function
from fragile_plan.envs.make import make_env
from fragile_plan.envs.parallel import worker_pool
from fragile_plan.errors import InvalidValueError
from fragile_plan.islands.island import (
    IslandReport,
    MinimisingIsland,
    Order,
    PlanningIsland,
    freeze,
    run_round,
    thaw,
)
from fragile_plan.limits import MAX_WORKERS
from fragile_plan.optimize.mapper import DEFAULTS as MAPPER_DEFAULTS
from fragile_plan.pool.actors import cluster_cores, import_ray
from fragile_plan.pool.scheduler import Pool, check_timeout
from fragile_plan.runs.result import Result
from fragile_plan.runs.run import Run
from fragile_plan.runs.settings import Options
from fragile_plan.support.checks import check_int

# The stops that each island applies by itself. The others are shared out round by round.
_ISLAND_STOPS = ("max_steps", "reward_limit", "patience")
# The options of a FunctionMapper that islands take too.
_START_OPTIONS = ("x0", "start_same_pos", "integrality", "x_scale", "log")
# By default, one walker in so many migrates.
_WALKERS_PER_MIGRANT = 8
# A stop must be above 0, even when the time is up.
_LEAST_SECONDS = 1e-3


class Islands(Run):
    """Swarms that search apart, and pass their best walkers round a ring at intervals.

    It takes the arguments of ``Swarm``, or those of ``FunctionMapper`` if ``env`` is a
    ``Function``, less ``noisy`` and ``all_minima``. It has the same ``run``, ``resume``, ``save``
    and ``load``.

    ``n_walkers`` and ``max_epochs`` are for each island, and ``max_samples`` is for all together.
    Callbacks are called after each round. The result does not depend on ``workers``.

    Args:
        n_islands: The number of swarms. Use one for each core.
        interval: Epochs in a round, after which walkers migrate.
        n_migrants: Walkers that each island sends. By default an eighth, or half of under eight.
        timeout: Seconds after which an island's round counts as hung, as for ``ParallelEnv``.

    Keyword Args:
        workers: "ray", the default, gives each island an actor while the cluster has CPUs. A
            number uses that many processes, and 1 runs the islands in turn in this one.
    """

    file_kind: ClassVar[str] = "Islands checkpoint"

    def __init__(
        self,
        env: Any,
        model: Any = None,
        *,
        n_islands: int = 4,
        interval: int = 32,
        n_migrants: int | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.n_islands = check_int("n_islands", n_islands, maximum=MAX_WORKERS)
        self.interval = check_int("interval", interval)
        self.timeout = check_timeout(timeout)
        self._pool: Pool | None = None

        simulator = make_env(env).unwrapped
        kind: Any = PlanningIsland
        given: dict[str, Any] = {"workers": "ray", **options}
        self._start: dict[str, Any] = {}
        if isinstance(simulator, Function):
            kind = MinimisingIsland
            given = MAPPER_DEFAULTS | given
            self._start = {name: given.pop(name) for name in _START_OPTIONS if name in given}
        super().__init__(simulator, model, given | {"workers": 1, "threads": None})
        # The workers run whole swarms, not batches, and each island sets its own threads.
        self.settings = self.settings.replace(
            workers=given["workers"], threads=given.get("threads")
        )
        if self.settings.workers == "ray":
            import_ray()  # A missing extra is told now, and not at the first round.
        self.owns_env = not isinstance(env, Environment)

        self._build = partial(kind, simulator, model, **self._island_options())
        self._island = self._build()  # It holds no island's state: each round loads one into it.
        self.n_migrants = _count_migrants(n_migrants, self._island.n_walkers)
        self.apply_stops()
        self.reset()

    def _island_options(self) -> dict[str, Any]:
        options = self.settings.without_implied(self.settings.as_options())
        options = self.settings.without_unstated("cloning", options)  # It would turn a mapper's on.
        options |= {"workers": 1, "callbacks": None, "show_pbar": False}
        if options["max_samples"] is not None:  # The default size follows from it.
            options["max_samples"] = max(options["max_samples"] // self.n_islands, 1)
        return options | self._start

    @property
    def n_samples(self) -> int:
        """Samples that all islands have spent since the last reset."""
        return sum(report.n_samples for report in self._reports)

    @property
    def n_replayed(self) -> int:
        return sum(report.n_replayed for report in self._reports)

    def default_stop(self) -> dict[str, int]:
        return self._island.default_stop()

    def apply_stops(self) -> None:
        if self.settings.max_samples is not None:
            check_int("max_samples", self.settings.max_samples, minimum=self.n_islands)
        super().apply_stops()

    def reset(self) -> None:
        self.clear_counters()
        self._reports: list[IslandReport] = []
        self._halted: str | None = None

    def run_step(self) -> None:
        """Run one round: each island takes in its neighbour's best, then runs its epochs."""
        epochs_before = self._island_epochs()
        self._reports = self._carry_out(self._orders())
        self._halted = self._reason_to_halt()
        n_epochs = int((self._island_epochs() - epochs_before).max())
        self.count_epoch()  # It counts one, and a round is many.
        self.epoch += n_epochs - 1

    def _island_epochs(self) -> np.ndarray:
        if not self._reports:
            return np.zeros(self.n_islands, np.int64)
        return np.array([report.epoch for report in self._reports])

    def _orders(self) -> list[Order]:
        """Return each island's next round."""
        # A round that a stop cut short is finished first, so that resuming changes nothing.
        epochs_done = self.epoch % self.interval
        epochs = self.interval - epochs_done
        if self.limits["max_epochs"] is not None:
            epochs = min(epochs, self.limits["max_epochs"] - self.epoch)
        common: dict[str, Any] = {
            "n_migrants": self.n_migrants if self.n_islands > 1 else 0,
            "epochs": epochs,
            "samples": self._samples_for_each(),
            "seconds": self._seconds_for_each(),
            "other_stops": {name: getattr(self.settings, name) for name in _ISLAND_STOPS},
        }
        migrates = bool(self._reports) and epochs_done == 0
        orders = []
        for number in range(self.n_islands):
            frozen = self._reports[number].frozen if self._reports else None
            immigrants = self._reports[number - 1].emigrants if migrates else None
            orders.append(Order(number, frozen, immigrants, **common))
        return orders

    def _samples_for_each(self) -> int | None:
        if self.limits["max_samples"] is None:
            return None
        return max(self.limits["max_samples"] - self.n_samples, 0) // self.n_islands

    def _seconds_for_each(self) -> float | None:
        if self.limits["max_seconds"] is None:
            return None
        turns = math.ceil(self.n_islands / self._n_workers())
        return max(self.limits["max_seconds"] - self.seconds, _LEAST_SECONDS) / turns

    def _n_workers(self) -> int:
        if self._pool is not None:
            return self._pool.size
        workers = self.settings.workers
        return min(self.n_islands, cluster_cores() if workers == "ray" else workers)

    def _carry_out(self, orders: list[Order]) -> list[IslandReport]:
        workers = self.settings.workers
        if workers == 1:
            return [run_round(self._island, order) for order in orders]
        if self._pool is None:
            self._pool = worker_pool(workers, self.n_islands, (self._build,), self.timeout)
        tasks = [(run_round, order) for order in orders]
        return self._pool.map(tasks, [order.epochs for order in orders])

    def _reason_to_halt(self) -> str | None:
        """Return why no further round can run, if none can."""
        reasons = {report.stop_reason for report in self._reports}
        if "score_rollover" in reasons:
            return "score_rollover"
        if reasons & {"max_epochs", "max_seconds"}:  # Only its round has ended.
            return None
        return "max_samples" if "max_samples" in reasons else self._best().stop_reason

    def change_stops(self, stops: Mapping[Any, Any]) -> None:
        super().change_stops(stops)
        self._halted = None

    def own_stop_reason(self) -> str | None:
        return self._halted

    def _best(self) -> IslandReport | Result:
        """Return the best island's report, or before the first round an empty result."""
        if not self._reports:
            self._island.begin(0)
            return self._island.result()
        return self._best_report()

    def _best_report(self) -> IslandReport:
        return max(self._reports, key=lambda report: report.standing)

    @property
    def best_reward(self) -> float:
        return self._best().reward

    @property
    def best_obs(self) -> np.ndarray:
        return self._best().observation

    @property
    def island_rewards(self) -> np.ndarray:
        """(n_islands,) each island's best return. Empty before the first round."""
        return np.array([report.reward for report in self._reports])

    def best_plan(self) -> tuple[np.ndarray, np.ndarray]:
        best = self._best()
        return best.actions, best.dts

    def described_traits(self) -> dict[str, bool]:
        return self._best().traits

    def _own_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("n_islands", "interval", "n_migrants")}

    def result(self) -> Result:
        """Return the best plan of all islands, with the samples that all have spent."""
        result = super().result()
        return dataclasses.replace(result, settings=result.settings | self._own_options())

    def arguments(self) -> dict[str, Any]:
        arguments = self.settings.without_unstated("cloning", super().arguments())
        return arguments | self._own_options() | self._start | {"timeout": self.timeout}

    def state_dict(self) -> dict[str, Any]:
        islands = [report._asdict() | {"frozen": thaw(report.frozen)} for report in self._reports]
        return super().state_dict() | {"islands": islands, "halted": self._halted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._halted = state["halted"]
        self._reports = [
            IslandReport(**island | {"frozen": freeze(island["frozen"])})
            for island in state["islands"]
        ]

    def check_problem(self) -> None:
        super().check_problem()
        if self._reports:
            self._island.load_state_dict(thaw(self._best_report().frozen))
            self._island.check_problem()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        super().close()


def _count_migrants(given: int | None, n_walkers: int) -> int:
    if given is None:
        if n_walkers < _WALKERS_PER_MIGRANT:
            return n_walkers // 2
        return n_walkers // _WALKERS_PER_MIGRANT
    n_migrants = check_int("n_migrants", given, minimum=0)
    if n_migrants >= n_walkers:
        raise InvalidValueError(
            f"n_migrants={given} would replace a whole island: use fewer than {n_walkers}."
        )
    return n_migrants
