"""Time the engine beside its peers. Run it on a quiet machine.

    python -m benchmarks.engine
    python -m benchmarks.engine --measures threads start --redo

Each side of a ratio is timed several times in turn, and the fastest time of each counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

import fragile_plan as fp
from benchmarks import harness
from benchmarks.harness import Job, Outcome
from fragile_plan.kernels.distance import companion_distances
from fragile_plan.population.selection import Contest, Fractal

_FIRST_DECISION = """
import json, numba.core.event
with numba.core.event.install_recorder("numba:compile") as compiled:
    import fragile_plan
    fragile_plan.StepSwarm("CartPole-v1", seed=0).run_step()
print(json.dumps(len(compiled.buffer) // 2))
"""


def fastest(rounds: int, *works: Callable[[], float]) -> list[float]:
    """Return the least seconds per unit of each of ``works``, which return their units done."""
    times = np.empty((rounds + 1, len(works)))
    for row in times:
        for column, work in enumerate(works):
            started = time.perf_counter()
            units = work()
            row[column] = (time.perf_counter() - started) / units
    # The first round compiles and warms up.
    return times[1:].min(axis=0).tolist()


def _cartpole(n_walkers: int, preset: Any, epochs: int) -> Callable[[], float]:
    """Return a whole run, with its reset, that counts the steps really simulated."""
    swarm = fp.Swarm(
        "CartPole-v1",
        n_walkers=n_walkers,
        preset=preset,
        max_epochs=epochs,
        seed=0,
        show_pbar=False,
    )
    return lambda: swarm.run().n_samples


def loop(job: Job) -> Outcome:
    """Walker-steps on CartPole, beside judo's ``fai_iteration`` on plangym's ``step_batch``."""
    import plangym
    from judo.functions.fractalai import fai_iteration

    n, env, rng = job["n_walkers"], plangym.make("CartPole-v1"), np.random.default_rng(0)
    epochs = max(job["peer_steps"] // n, 1)

    def peer() -> float:
        states, returns = np.array([env.reset()[0]] * n), np.zeros(n)
        for _ in range(epochs):
            stepped = env.step_batch(states=states, actions=rng.integers(0, 2, n))
            states, observs, rewards, dead = map(np.array, stepped[:4])
            returns += rewards
            companions, clones = fai_iteration(observs, returns, dead)
            clones |= dead
            states[clones], returns[clones] = (
                states[companions[clones]],
                returns[companions[clones]],
            )
        return n * epochs

    swarms = [_cartpole(n, preset, 450) for preset in ("classic", "default")]
    theirs, classic, default = fastest(job["rounds"], peer, *swarms)
    return {
        "peer_ns": 1e9 * theirs,
        "classic_ns": 1e9 * classic,
        "default_ns": 1e9 * default,
        "classic_ratio": theirs / classic,
        "default_ratio": theirs / default,
    }


def _repeated(count: int, call: Callable[[], Any]) -> Callable[[], float]:
    def work() -> float:
        for _ in range(count):
            call()
        return count

    return work


def selection(job: Job) -> Outcome:
    """Scoring and choosing clones, beside ``fai_iteration``. Neither makes the copies."""
    from judo.functions.fractalai import fai_iteration

    n, rng = job["n_walkers"], np.random.default_rng(0)
    observs, returns = rng.normal(size=(n, 4)).astype(np.float32), rng.normal(size=n)
    dead = rng.random(n) < 0.05
    rule = Fractal()
    contest = Contest(0, n, returns, observs, dead, 1.0, 1.0, False, False, fp.StatesWalkers(n))
    peer = _repeated(20, lambda: fai_iteration(observs, returns, dead))
    theirs, mine = fastest(job["rounds"], peer, _repeated(200, lambda: rule.select(contest)))
    return {"peer_us": 1e6 * theirs, "us": 1e6 * mine, "ratio": theirs / mine}


def distance(job: Job) -> Outcome:
    """Distances between ``uint8`` rows, beside NumPy in float32, which cannot wrap around."""
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 256, job["shape"], dtype=np.uint8)
    companions, out = rng.permutation(len(rows)), np.empty(len(rows))

    def peer() -> np.ndarray:
        gaps = np.subtract(rows, rows[companions], dtype=np.float32)
        return np.sqrt(np.einsum("ij,ij->i", gaps, gaps))

    def plain() -> np.ndarray:
        floats = rows.astype(np.float32)
        return np.linalg.norm(floats - floats[companions], axis=1)

    count = max(2_000_000 // rows.size, 1)
    works = (plain, peer, lambda: companion_distances.serial(rows, companions, out))
    usual, tuned, mine = fastest(job["rounds"], *(_repeated(count, work) for work in works))
    np.testing.assert_allclose(out, plain(), rtol=1e-3)
    return {"us": 1e6 * mine, "ratio_to_norm": usual / mine, "ratio_to_einsum": tuned / mine}


def threads(job: Job) -> Outcome:
    """A large classic swarm on two threads and on one."""
    run, before = _cartpole(job["n_walkers"], "classic", 60), numba.get_num_threads()

    def on(count: int) -> float:
        numba.set_num_threads(min(count, before))
        return run()

    one, two = fastest(job["rounds"], lambda: on(1), lambda: on(2))
    numba.set_num_threads(before)
    return {"one_ns": 1e9 * one, "two_ns": 1e9 * two, "ratio": one / two}


def growth(job: Job) -> Outcome:
    """Time and peak memory for each walker, in a swarm ten times as large.

    Walkers count, not samples, since a larger swarm shares more of its moves.
    """
    sizes, peaks = (job["n_walkers"], 10 * job["n_walkers"]), []
    runs = [_repeated(1, _cartpole(n, job["preset"], 30)) for n in sizes]
    small, large = np.divide(fastest(job["rounds"], *runs), sizes)
    for n in sizes:
        tracemalloc.start()
        _cartpole(n, job["preset"], 30)()
        peaks.append(tracemalloc.get_traced_memory()[1] / n)
        tracemalloc.stop()
    return {"time_ratio": large / small, "bytes": peaks[1], "memory_ratio": peaks[1] / peaks[0]}


def emulator(job: Job) -> Outcome:
    """The share of an Atari run inside ``act``, which is timed call by call.

    What the stopwatch itself costs, found by timing a call that does nothing, is taken off.
    """
    env: Any = fp.make_env(job["game"])
    ale, clock, inside = env._game.ale, time.perf_counter, [0.0, 0]

    def timed(act: Callable[[int], int]) -> Callable[[int], int]:
        def timed_act(action: int) -> int:
            started = clock()
            reward = act(action)
            inside[0] += clock() - started
            inside[1] += 1
            return reward

        return timed_act

    options: Any = {"dt": 15, "seed": 0, "show_pbar": False, "preset": job["preset"]}
    fp.Swarm(env, max_epochs=3, **options).run()
    swarm = fp.Swarm(env, n_walkers=64, max_samples=job["samples"], **options)
    idle = timed(abs)
    (stopwatch,) = fastest(3, _repeated(10_000, lambda: idle(0)))
    player, inside[:] = ale.player, (0.0, 0)
    ale.player = lambda: timed(player())
    seconds = swarm.resume().seconds - stopwatch * inside[1]
    return {"frame_us": 1e6 * inside[0] / inside[1], "share": inside[0] / seconds}


def start(job: Job) -> Outcome:
    """From starting Python to the first decision, with the kernel cache empty, then full."""
    outcome = {}
    with tempfile.TemporaryDirectory() as cache:
        for name in ("cold", "warm"):
            started = time.perf_counter()
            printed = subprocess.check_output(
                [sys.executable, "-c", _FIRST_DECISION], env=os.environ | {"NUMBA_CACHE_DIR": cache}
            )
            outcome[f"{name}_seconds"] = time.perf_counter() - started
            outcome[f"{name}_compiled"] = json.loads(printed)
    return outcome


def boxing(job: Job) -> Outcome:
    """The score of a small swarm after at most 150 decisions."""
    result = fp.StepSwarm(
        "ALE/Boxing-v5",
        n_walkers=16,
        step_epochs=8,
        dt=10,
        max_epochs=150,
        seed=0,
        preset=job["preset"],
        show_pbar=False,
    ).run()
    return {"score": result.replay(), "decisions": result.n_epochs, "n_samples": result.n_samples}


_PRESETS = ("classic", "default")
MEASURES: dict[Callable[[Job], Outcome], list[Job]] = {
    loop: [{"n_walkers": n, "peer_steps": 8192, "rounds": 21} for n in (64, 1024)],
    selection: [{"n_walkers": 1024, "rounds": 21}],
    distance: [{"shape": shape, "rounds": 21} for shape in ([256, 128], [64, 100_800])],
    threads: [{"n_walkers": 65_536, "rounds": 21}],
    growth: [{"n_walkers": 10_000, "preset": preset, "rounds": 9} for preset in _PRESETS],
    emulator: [
        {"game": f"ALE/{game}-v5", "preset": "default", "samples": 30_000}
        for game in ("Boxing", "MsPacman")
    ],
    start: [{}],
    boxing: [{"preset": preset} for preset in _PRESETS],
}
_BY_NAME = {measure.__name__: measure for measure in MEASURES}


def run_measure(job: Job) -> Outcome:
    """Run one job, and keep four digits of each figure."""
    return {name: float(f"{value:.4g}") for name, value in _BY_NAME[job["measure"]](job).items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--measures", nargs="+", choices=_BY_NAME, default=list(_BY_NAME))
    arguments = parser.parse_args(argv)
    names = ["selection", "distance"] if arguments.quick else arguments.measures
    jobs = [{"measure": name, **job} for name in names for job in MEASURES[_BY_NAME[name]]]
    if arguments.quick:
        jobs = [job | {"rounds": 1} for job in jobs]
    store = harness.Store(harness.output_folders(arguments)[0] / "engine.json")
    if not arguments.no_run:
        harness.run_jobs(run_measure, jobs, store, redo=arguments.redo)
    for job in jobs:
        print(*(f"{name}={value}" for name, value in job.items()), "->", store.get(job))
    print(f"\n{store.provenance(jobs)}")


if __name__ == "__main__":
    main()
