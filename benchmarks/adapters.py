"""The cost of a step on the general Gymnasium path, over a bare ``env.step``.

Both sides play the same random actions from the same states, in alternating rounds. The adapter
restores and saves a state at every step. The bare side plays each walker's actions in one go. Both
are measured in CPU time.

    python -m benchmarks.adapters
"""

import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import wrappers

from benchmarks.harness import (
    Job,
    Outcome,
    Store,
    make_parser,
    markdown_table,
    output_folders,
    run_jobs,
)
from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.make import make_env
from fragile_plan.states import StatesModel


def _wrapped(env_id: str) -> gymnasium.Env[Any, Any]:
    return wrappers.FrameStackObservation(wrappers.NormalizeObservation(gymnasium.make(env_id)), 4)


def _fetch() -> gymnasium.Env[Any, Any]:
    import mujoco

    # gymnasium-robotics 1.4.2 counts on this, and cannot build Fetch on MuJoCo 4.2 without it.
    mujoco.mjtJoint.__eq__ = lambda a, b: int(a) == int(b)
    return gymnasium.make("gymnasium_robotics:FetchPush-v4")


TASKS: dict[str, Callable[[], gymnasium.Env[Any, Any]]] = {
    "Acrobot, normalised and stacked": lambda: _wrapped("Acrobot-v1"),
    "Acrobot": lambda: gymnasium.make("Acrobot-v1"),
    "Hopper, normalised and stacked": lambda: _wrapped("Hopper-v5"),
    "Hopper": lambda: gymnasium.make("Hopper-v5"),
    "Ant": lambda: gymnasium.make("Ant-v5"),
    "CartPole": lambda: gymnasium.make("CartPole-v1"),
    "FrozenLake": lambda: gymnasium.make("FrozenLake-v1"),
    "PointMaze": lambda: gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3"),
    "FetchPush": _fetch,
    "dm_control cartpole": lambda: gymnasium.make("shimmy:dm_control/cartpole-balance-v0"),
}


def measure(job: Job) -> Outcome:
    """Return the median microseconds a step of each side, and the median of their ratios."""
    n, build = job["n_walkers"], TASKS[job["task"]]
    env, stock = make_env(build(), general=True), build()
    actions = ActionFormat(stock.action_space, job["task"])
    rng, rounds = np.random.default_rng(0), []
    for seed in range(job["rounds"]):
        plans = actions.sample(rng, job["epochs"] * n).reshape(job["epochs"], n, *actions.shape)

        walkers, steps = env.reset(n, seed=seed), np.zeros((job["epochs"], n), np.int64)
        ours = 0.0
        for epoch, batch in enumerate(plans):
            moves = StatesModel(actions=batch)
            steps[epoch] = ~(walkers.oobs | walkers.terminals)
            began = time.process_time()
            env.advance(moves, walkers, steps[epoch])
            ours += time.process_time() - began

        bare = 0.0
        for walker in range(n):
            stock.reset(seed=seed)
            plan = actions.each(plans[: steps[:, walker].sum(), walker])
            began = time.process_time()
            for action in plan:
                stock.step(action)
            bare += time.process_time() - began
        rounds.append((1e6 * bare / steps.sum(), 1e6 * ours / steps.sum(), ours / bare))
    bare, ours, ratio = np.median(rounds, axis=0).round(2).tolist()
    size = len(cloudpickle.dumps(walkers.states[0]))
    return {"method": env.method, "bytes": size, "bare_us": bare, "us": ours, "ratio": ratio}


def main(argv: list[str] | None = None) -> None:
    arguments = make_parser(__doc__).parse_args(argv)
    store = Store(output_folders(arguments)[0] / "adapters.json")
    size = {"n_walkers": 64, "epochs": 10, "rounds": 5}
    tasks = list(TASKS)
    if arguments.quick:
        size, tasks = {"n_walkers": 8, "epochs": 4, "rounds": 2}, tasks[:2]
    jobs = [{"task": task, **size} for task in tasks]
    if not arguments.no_run:
        run_jobs(measure, jobs, store, processes=arguments.processes, redo=arguments.redo)
    rows = [
        (job["task"], got["method"], f"{got['bytes']:,}", got["bare_us"], got["us"], got["ratio"])
        for job in jobs
        if (got := store.get(job))
    ]
    print(markdown_table(("Task", "Method", "Bytes", "Bare (µs)", "Ours (µs)", "Ratio"), rows))
    print(f"\n{store.provenance(jobs)}")


if __name__ == "__main__":
    main()
