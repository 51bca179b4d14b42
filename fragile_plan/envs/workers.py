"""The ``workers=`` option."""

from functools import partial
from typing import Any

from fragile_plan.checks import check_int
from fragile_plan.envs.base import Environment
from fragile_plan.envs.make import make_env
from fragile_plan.envs.parallel import ParallelEnv, RayEnv
from fragile_plan.errors import InvalidValueError
from fragile_plan.limits import MAX_WORKERS
from fragile_plan.pool.actors import cluster_cores, launch_actors
from fragile_plan.pool.process import launch_processes
from fragile_plan.pool.scheduler import Pool


def check_workers(workers: Any) -> int | str:
    """Accept a number of processes, or "ray"."""
    if isinstance(workers, str) and workers == "ray":
        return workers
    try:
        return check_int("workers", workers, maximum=MAX_WORKERS)
    except InvalidValueError:
        raise InvalidValueError(
            f'workers={workers!r}: use a number of processes, from 1 to {MAX_WORKERS:,}, or "ray".'
        ) from None


def worker_pool(workers: Any, n_tasks: int, resident: tuple[Any, ...], timeout: Any) -> Pool:
    """Return a pool of that many processes, or of actors on "ray", with none to spare."""
    if workers == "ray":
        size = min(cluster_cores(), n_tasks)
        return Pool(partial(launch_actors, options={}), size, resident, timeout)
    size = min(workers, n_tasks)
    return Pool(partial(launch_processes, pool_size=size), size, resident, timeout)


def with_workers(env: Any, workers: Any) -> Environment:
    """Return ``make_env(env)``, stepped here (1), on that many processes, or on "ray"."""
    workers = check_workers(workers)
    if workers == 1:
        return make_env(env)
    return RayEnv(env) if isinstance(workers, str) else ParallelEnv(env, workers)
