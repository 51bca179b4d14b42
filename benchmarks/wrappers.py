"""For each stock Gymnasium wrapper: the method used, and whether a plan holds.

A short plan is found on one wrapped environment, passed as an object. It is then played, by
``reset`` and ``step`` alone, on another that was built apart. It holds if the return and the last
observation are the very same.

    python -m benchmarks.wrappers
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

import fragile_plan as fp
from benchmarks.harness import (
    Job,
    Outcome,
    Store,
    make_parser,
    markdown_table,
    output_folders,
    run_jobs,
)

Env = gymnasium.Env[Any, Any]
_VERDICTS = ("holds", "refused", "WRONG")
SWING, LAKE, PONG = "Pendulum-v1", "FrozenLake-v1", "ALE/Pong-v5"
BASES: dict[str, Callable[[], Env]] = {
    SWING: lambda: gymnasium.make(SWING, max_episode_steps=20),
    "Pendulum-v1, drawn": lambda: gymnasium.make(SWING, render_mode="rgb_array"),
    "FrozenLake-v1, drawn": lambda: gymnasium.make(LAKE, render_mode="rgb_array"),
    "Blackjack-v1": lambda: gymnasium.make("Blackjack-v1"),
    PONG: lambda: gymnasium.make(f"ale_py:{PONG}", frameskip=1),
    "phys2d/Pendulum-v0": lambda: gymnasium.make("phys2d/Pendulum-v0", disable_env_checker=True),
    "MiniGrid-DoorKey-5x5-v0": lambda: gymnasium.make("minigrid:MiniGrid-DoorKey-5x5-v0"),
    "MiniGrid-Dynamic-Obstacles-5x5-v0": lambda: gymnasium.make(
        "minigrid:MiniGrid-Dynamic-Obstacles-5x5-v0"
    ),
    "highway-fast-v0": lambda: gymnasium.make("highway_env:highway-fast-v0"),
    "parking-v0": lambda: gymnasium.make("highway_env:parking-v0"),
}


def _halved(env: Env) -> Env:
    return wrappers.TransformObservation(env, lambda seen: seen / 2, env.observation_space)


def _paid_by_state(env: Env) -> Env:
    """Its function reads the environment inside, which a plain copy would leave behind."""
    return wrappers.TransformReward(env, lambda r: r + float(np.sum(env.unwrapped.state)))


def _shifted(env: Env) -> Env:
    return wrappers.TransformAction(env, lambda a: a - 1, spaces.Box(-1, 3, (1,), np.float32))


def _with(name: str, *arguments: Any, **options: Any) -> Callable[[Env], Env]:
    return lambda env: getattr(wrappers, name)(env, *arguments, **options)


# Each wrapper, the environment that it is tried on, and how it is applied.
WRAPPERS: dict[str, tuple[str, Callable[[Env], Env]]] = {
    name: (base, arguments[0] if arguments and callable(arguments[0]) else _with(name, *arguments))
    for name, base, *arguments in [
        ("AddRenderObservation", "FrozenLake-v1, drawn"),
        ("AddWhiteNoise", "Pendulum-v1, drawn", 0.1),
        ("ArrayConversion", SWING, _with("ArrayConversion", np, np)),
        ("AtariPreprocessing", PONG),
        ("Autoreset", SWING),
        ("ClipAction", SWING),
        ("ClipReward", SWING, -3.0, 0.5),
        ("DelayObservation", SWING, 2),
        ("DiscretizeAction", SWING, 3),
        ("DiscretizeObservation", SWING, 3),
        ("DtypeObservation", SWING, _with("DtypeObservation", np.float64)),
        ("FilterObservation", "Blackjack-v1", [0, 1]),
        ("FlattenObservation", "Blackjack-v1"),
        ("FrameStackObservation", SWING, 3),
        ("GrayscaleObservation", PONG),
        ("HumanRendering", "Pendulum-v1, drawn"),
        ("JaxToNumpy", "phys2d/Pendulum-v0"),
        ("JaxToTorch", "phys2d/Pendulum-v0"),
        ("MaxAndSkipObservation", SWING, 2),
        ("NormalizeObservation", SWING),
        ("NormalizeReward", SWING),
        ("NumpyToTorch", SWING),
        ("ObstructView", "Pendulum-v1, drawn", 0.1, 8),
        ("OrderEnforcing", SWING),
        ("PassiveEnvChecker", SWING),
        ("RecordEpisodeStatistics", SWING),
        (
            "RecordVideo",
            "Pendulum-v1, drawn",
            lambda e: wrappers.RecordVideo(e, tempfile.mkdtemp()),
        ),
        ("RenderCollection", "Pendulum-v1, drawn"),
        ("RepeatAction", SWING, 2),
        ("RescaleAction", SWING, np.float32(-1), np.float32(1)),
        ("RescaleObservation", SWING, np.float32(-1), np.float32(1)),
        ("ReshapeObservation", SWING, (3, 1)),
        ("ResizeObservation", PONG, (42, 42)),
        ("StickyAction", SWING, 0.3),
        ("TimeAwareObservation", SWING),
        ("TimeLimit", SWING, 5),
        ("TransformAction", SWING, _shifted),
        ("TransformObservation", SWING, _halved),
        ("TransformReward", SWING, _paid_by_state),
    ]
}


def verdict(build: Callable[[], Env], seed: int = 0) -> tuple[str, str]:
    """Return the method, and "holds", "refused" or "WRONG"."""
    try:
        env = fp.make_env(build())
    except fp.FragilePlanError:
        return "", "refused"
    with env:
        plan = fp.Swarm(env, n_walkers=6, max_epochs=8, seed=seed, show_pbar=False).run()
        apart, total = build(), 0.0
        seen, _ = apart.reset(seed=seed)
        for action, dt in zip(plan.actions, plan.dts, strict=True):
            earned = 0.0
            for _ in range(dt):
                seen, reward, *_ = apart.step(action)
                earned += float(reward)
            total += earned
        alike = np.array_equal(env.convert_observation(seen), plan.observation)
        return env.method, "holds" if alike and total == plan.reward else "WRONG"


def measure(job: Job) -> Outcome:
    """Try one row on each seed, and keep the worst verdict."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    base, wrap = WRAPPERS.get(job["row"], (job["row"], lambda env: env))
    with warnings.catch_warnings(action="ignore"):
        try:
            wrap(BASES[base]())
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            return {"on": base, "method": "", "plan": f"not run: {error}"}
        found = [verdict(lambda: wrap(BASES[base]()), seed) for seed in range(job["seeds"])]
    return {
        "on": base,
        "method": found[0][0],
        "plan": max((p for _, p in found), key=_VERDICTS.index),
    }


def main(argv: list[str] | None = None) -> None:
    arguments = make_parser(__doc__).parse_args(argv)
    store = Store(output_folders(arguments)[0] / "wrappers.json")
    rows = [*WRAPPERS, *list(BASES)[-4:]]
    jobs = [{"row": row, "seeds": 2} for row in (["TransformReward"] if arguments.quick else rows)]
    if not arguments.no_run:
        run_jobs(measure, jobs, store, processes=arguments.processes, redo=arguments.redo)
    groups: dict[tuple[str, ...], list[str]] = {}
    for job in jobs:
        if got := store.get(job):
            name = f"`{job['row']}`" if job["row"] in WRAPPERS else "None"
            groups.setdefault((got["on"], got["method"], got["plan"]), []).append(name)
    table = [(", ".join(names), *key) for key, names in groups.items()]
    print(markdown_table(("Wrapper", "Around", "Method", "Plan"), table))
    print(store.provenance(jobs))


if __name__ == "__main__":
    main()
