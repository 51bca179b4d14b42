"""Actors on Ray, which plan while the learner trains. Ray is imported only when one starts."""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from fragile_plan.checks import check_float
from fragile_plan.envs.parallel import worker_pool
from fragile_plan.errors import WorkerError
from fragile_plan.learning.actors.problem import Problem
from fragile_plan.learning.actors.rollouts import Rollout
from fragile_plan.learning.frozen import Frozen, Params
from fragile_plan.learning.storage import CentralActorStorage
from fragile_plan.pool.actors import cluster_cores, connect, import_ray


def remote_storage(network_params: Any, *, num_cpus: float = 0, **options: Any) -> Any:
    """Start a ``CentralActorStorage`` as a Ray actor with no GPU, and return its handle.

    It uses your Ray if you have started one, and otherwise starts one on this machine alone. It
    runs on the caller's node, so that losing another node cannot lose it.

    Args:
        network_params: The first parameters.
        num_cpus: What it reserves.
        **options: The further arguments of ``CentralActorStorage``.
    """
    num_cpus, ray = check_float("num_cpus", num_cpus, 0), connect()
    node = ray.get_runtime_context().get_node_id()
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    remote = ray.remote(CentralActorStorage)
    placed = remote.options(num_cpus=num_cpus, num_gpus=0, scheduling_strategy=here)
    return placed.remote(network_params, **options)


class StorageClient:
    """Calls a remote storage as if it were local. Only calls with an answer are waited for."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(CentralActorStorage, name):
            raise AttributeError(name)
        return functools.partial(self._call, name)

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        ray = import_ray()
        answer = getattr(self.handle, name).remote(*arguments, **keywords)
        if name.startswith(("store_", "add_", "increment_")):
            return None
        try:
            return ray.get(answer)
        except ray.exceptions.RayActorError as error:
            raise WorkerError(
                "The central storage was lost. Nothing learnt is: call run() again, or save()."
            ) from error


class _RemoteActor:
    """What a Ray actor keeps between rounds. All of it can be rebuilt, so losing it costs time."""

    def __init__(
        self, problem: Problem, freeze: Callable[[Params], Frozen], storage: StorageClient
    ) -> None:
        self._problem, self._freeze, self._storage = problem, freeze, storage
        self._actor = problem.new_actor(freeze, 0)
        self._version: int | None = None

    def play(self, state: dict[str, Any], assignment: Any) -> tuple[Rollout, dict[str, Any]]:
        if newest := self._storage.get_params(self._version):
            self._version, self._network = newest[0], self._freeze(newest[1])
        if not self._problem.is_game:
            # If more episodes begin than last time, they use the same draws again.
            assignment = functools.partial(next, itertools.cycle(assignment))
        self._actor.load_state_dict(state)
        rollout = self._actor.play(self._network, self._version or 0, assignment)
        return rollout, self._actor.state_dict()

    def close(self) -> None:
        self._problem.close()


class RayActors:
    """Keeps every actor busy with a round. A lost actor is replaced, and its round played again.

    An actor's episodes travel with each round, so they are safe here and can be saved.
    """

    def __init__(
        self, problem: Problem, freeze: Callable[[Params], Frozen], storage: StorageClient
    ) -> None:
        # One core is left to the learner.
        self.size = problem.settings.n_actors or max(cluster_cores() - 1, 1)
        resident, self._storage = (_RemoteActor, problem, freeze, storage), storage
        self._pools = [worker_pool("ray", 1, resident, None) for _ in range(self.size)]
        self._threads = ThreadPoolExecutor(self.size, "fragile_plan_actor")
        self._playing: dict[int, tuple[Future[Any], Any]] = {}

    def idle(self) -> list[int]:
        return [actor for actor in range(self.size) if actor not in self._playing]

    def send(self, actor: int, state: dict[str, Any], assignment: Any) -> None:
        """Start a round. ``assignment`` is a list of tasks, or ``Opponents``."""
        task = (_RemoteActor.play, state, assignment)
        self._playing[actor] = self._threads.submit(self._pools[actor].map, [task], [1]), assignment

    def receive(self) -> tuple[int, Any, Rollout, dict[str, Any]]:
        """Wait for a round. Return its actor, its assignment, its rollout and its new state."""
        wait([future for future, _ in self._playing.values()], return_when=FIRST_COMPLETED)
        actor = next(actor for actor, (future, _) in self._playing.items() if future.done())
        future, assignment = self._playing.pop(actor)
        ((rollout, state),) = future.result()
        return actor, assignment, rollout, state

    def close(self) -> None:
        """Let the rounds under way end, drop them, and end the actors and the storage."""
        self._threads.shutdown()
        self._playing.clear()
        for pool in self._pools:
            pool.close()
        # Ray ends an actor with its last handle, but not once a handle has been pickled.
        ray = import_ray()
        if ray.is_initialized():
            ray.kill(self._storage.handle)
