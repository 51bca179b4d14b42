"""Worker processes and Ray against one process and plangym; memory of long runs; islands.

python -m benchmarks.scaling [PART ...]      # speed, plangym, memory, islands; by default all
"""

import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fragile_plan as fp
from benchmarks.harness import (
    Job,
    Outcome,
    Store,
    format_interval,
    make_parser,
    markdown_table,
    output_folders,
    run_jobs,
)
from fragile_plan.pool.actors import import_ray
from fragile_plan.pool.process import launch_processes
from fragile_plan.pool.scheduler import Pool

PACMAN = {"env": "ALE/MsPacman-v5", "n_walkers": 64, "dt": 15}
CHEETAH = {"env": "HalfCheetah-v5", "n_walkers": 256, "dt": 1}
ESTIMATED_CORES = (16, 64, 256)


def _alternate(contenders: dict[str, Callable[[], Any]], repeats: int) -> dict[str, list[Any]]:
    """Run the contenders in turn, so that a slow spell of the machine hits all alike."""
    turns = [{name: contender() for name, contender in contenders.items()} for _ in range(repeats)]
    return {name: [turn[name] for turn in turns] for name in contenders}


def _timed_search(swarm: fp.Swarm, start: dict[str, Any], epochs: int) -> dict[str, float]:
    swarm.load_state_dict(start)
    pool = getattr(swarm.env, "_pool", None)

    def meters() -> np.ndarray:
        moved = pool.bytes_sent + pool.bytes_received if pool else 0
        return np.array([time.perf_counter(), time.process_time(), swarm.n_samples, moved])

    before = meters()
    for _ in range(epochs):
        swarm.run_step()
    spent = (meters() - before).tolist()
    figures = dict(zip(("seconds", "driver_seconds", "samples", "bytes"), spent, strict=True))
    return figures | {"returns": float(swarm.walkers.states.cum_rewards.sum())}


def _side_by_side(pool: Pool, start: dict[str, Any], epochs: int) -> dict[str, float]:
    """Run the whole search in two processes at once, and return the slower one's figures."""
    both = pool.map([(_timed_search, start, epochs)] * 2, [epochs] * 2)
    return max(both, key=lambda run: run["seconds"])


def measure_speed(job: Job) -> Outcome:
    """Run the same search alone and on two workers. Two separate searches show the ceiling."""
    options = {"n_walkers": job["n_walkers"], "dt": job["dt"], "seed": 0, "show_pbar": False}
    build = partial(fp.Swarm, job["env"], **options)
    with contextlib.ExitStack() as stack:
        alone = stack.enter_context(build())
        # The first epochs are not typical: the game has not begun, and all walkers are alike.
        alone.resume(max_epochs=job["lead_in"])
        start = alone.state_dict()
        if job["back_end"] == "ray":  # Its idle processes must not slow the next job down.
            stack.callback(import_ray().shutdown)
        wrapper = fp.RayEnv if job["back_end"] == "ray" else fp.ParallelEnv
        shared = fp.Swarm(stack.enter_context(wrapper(job["env"], 2)), **options)
        started = time.perf_counter()
        shared.run_step()
        start_up = time.perf_counter() - started
        contenders = {
            "alone": partial(_timed_search, alone, start),
            "workers": partial(_timed_search, shared, start),
        }
        if job["back_end"] == "processes":
            pool = Pool(partial(launch_processes, pool_size=2), 2, (build,), None)
            stack.callback(pool.close)
            contenders["side by side"] = partial(_side_by_side, pool, start)
        for contender in [*contenders.values()] * 2:  # Every worker starts and compiles.
            contender(1)
        timed = {name: partial(each, job["epochs"]) for name, each in contenders.items()}
        runs = _alternate(timed, job["repeats"])
    if len({(run["samples"], run["returns"]) for turns in runs.values() for run in turns}) != 1:
        raise RuntimeError("The searches differ, so their times cannot be compared.")
    return {"runs": runs, "first_epoch_seconds": start_up}


def measure_plangym(job: Job) -> Outcome:
    """Give both libraries the same actions and the same cloning, on two workers each."""
    import plangym

    n, dt, rng = job["n_walkers"], job["dt"], np.random.default_rng(0)
    ours = fp.ParallelEnv(job["env"], 2)
    theirs = plangym.make(job["env"], obs_type="ram", frameskip=1, n_workers=2)
    actions = rng.integers(ours.action_space.n, size=(job["epochs"], n))
    clones = rng.random(actions.shape) < 0.25
    ancestors = np.where(clones, rng.integers(n, size=actions.shape), np.arange(n))
    start, first = ours.reset(n, seed=0), theirs.reset(return_state=True)[0]

    def play_ours() -> dict[str, float]:
        walkers, frames, started = start, 0, time.perf_counter()
        for moves, rows in zip(actions, ancestors, strict=True):
            walkers = ours.step(fp.StatesModel(actions=moves, dt=dt), walkers)
            frames += int(walkers["n_steps"].sum())
            walkers = walkers.take(rows)
        return {"seconds": time.perf_counter() - started, "frames": frames}

    def play_theirs() -> dict[str, float]:
        states, frames, started = [first] * n, 0, time.perf_counter()
        for moves, rows in zip(actions, ancestors, strict=True):
            states, *_, infos = theirs.step_batch(moves, states=states, dt=dt)
            frames += sum(int(info["n_step"]) for info in infos)
            states = [states[row] for row in rows]
        return {"seconds": time.perf_counter() - started, "frames": frames}

    with ours, contextlib.closing(theirs):
        contenders = {"fragile_plan": play_ours, "plangym": play_theirs}
        _alternate(contenders, 1)
        return {"runs": _alternate(contenders, job["repeats"])}


def _peak_megabytes() -> float:
    # Unlike getrusage, this does not start from the peak of the parent process.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def _play_and_weigh(job: Job) -> Outcome:
    options = {"samples_per_step": job["samples_per_step"], "seed": 0, "show_pbar": False}
    swarm = fp.StepSwarm(job["env"], **options)
    peaks = {"built": _peak_megabytes()}
    for name, decisions in (("short", job["decisions"]), ("long", 10 * job["decisions"])):
        if (played := swarm.resume(max_epochs=decisions).n_epochs) != decisions:
            raise RuntimeError(f"The episode ended after {played} of {decisions} decisions.")
        peaks[name] = _peak_megabytes()
    return peaks


def measure_memory(job: Job) -> Outcome:
    """Read a new process's peak memory a tenth of the way through a run, and at its end (Linux)."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(_play_and_weigh, job).result()


def measure_islands(job: Job) -> Outcome:
    """Search with the same walkers in all: as one swarm, as islands, and as separate swarms."""
    options = {"max_steps": job["steps"], "dt": job["dt"], "seed": job["seed"], "show_pbar": False}
    n, env = job["n_islands"], fp.make_env(job["env"])
    split = options | {"n_islands": n, "n_walkers": job["n_walkers"] // n, "workers": 1}
    runs = {
        "one swarm": fp.Swarm(env, n_walkers=job["n_walkers"], **options),
        "islands": fp.Islands(env, **split),
        "no migration": fp.Islands(env, n_migrants=0, **split),
    }
    results = {name: run.run() for name, run in runs.items()}
    held = sum(len(report.frozen) for report in runs["islands"]._reports)
    figures = {name: [result.reward, result.n_samples] for name, result in results.items()}
    return {"runs": figures, "bytes_per_island": held / n}


def make_jobs(quick: bool) -> list[Job]:
    """Return every measurement."""
    speed = {"part": "speed", "repeats": 5}
    if quick:
        small = {"env": "Pendulum-v1", "n_walkers": 8, "dt": 1}
        return [
            speed | small | {"back_end": "processes", "lead_in": 1, "epochs": 3, "repeats": 1},
            {"part": "islands", **small, "n_islands": 2, "steps": 40, "seed": 0},
        ]
    searches = [
        {"env": "HalfCheetah-v5", "n_walkers": 128, "dt": 1, "steps": 200},
        {"env": "Pendulum-v1", "n_walkers": 128, "dt": 1, "steps": 200},
    ]
    return [
        *(
            speed | task | {"back_end": back_end}
            for back_end in ("processes", "ray")
            for task in (
                PACMAN | {"lead_in": 24, "epochs": 10},
                CHEETAH | {"lead_in": 5, "epochs": 18},
            )
        ),
        {"part": "plangym", **PACMAN, "epochs": 24, "repeats": 5},
        {"part": "memory", "env": PACMAN["env"], "samples_per_step": 32, "decisions": 30},
        {"part": "memory", "env": CHEETAH["env"], "samples_per_step": 128, "decisions": 100},
        {"part": "memory", "env": "CartPole-v1", "samples_per_step": 1280, "decisions": 50},
        *(
            {"part": "islands", **search, "n_islands": 4, "seed": seed}
            for search in searches
            for seed in range(10)
        ),
    ]


MEASURES = {
    "speed": measure_speed,
    "plangym": measure_plangym,
    "memory": measure_memory,
    "islands": measure_islands,
}


def _median(runs: list[dict[str, float]], name: str) -> float:
    return statistics.median(run[name] for run in runs)


def _ratio(slow: list[dict[str, float]], fast: list[dict[str, float]], times: int = 1) -> str:
    ratios = [times * a["seconds"] / b["seconds"] for a, b in zip(slow, fast, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _speed_row(job: Job, outcome: Outcome) -> list[str]:
    alone, shared, apart = map(outcome["runs"].get, ("alone", "workers", "side by side"))
    share = _median(shared, "driver_seconds") / _median(alone, "seconds")
    return [
        f"{job['env']}, {job['back_end']}",
        f"{_median(alone, 'samples') / _median(alone, 'seconds'):,.0f}",
        _ratio(alone, shared),
        _ratio(alone, apart, times=2) if apart else "-",
        f"{share:.1%}",
        f"{_median(shared, 'bytes') / _median(shared, 'samples'):,.0f}",
        f"{outcome['first_epoch_seconds']:.1f}",
        # Amdahl's law, with the driver's work on top of the simulator's.
        " / ".join(f"{1 / (share + 1 / cores):.0f}" for cores in ESTIMATED_CORES),
    ]


def report(jobs: list[Job], store: Store) -> str:
    """Return the stored measurements as tables."""
    done = {part: [] for part in MEASURES}
    for job in jobs:
        if (outcome := store.get(job)) is not None:
            done[job["part"]].append((job, outcome))
    speed = ["Two workers", "Samples/s alone", "Speed-up", "Ceiling", "Serial share"]
    tables = [
        markdown_table(
            [*speed, "Bytes a sample", "Start, s", f"Estimate at {ESTIMATED_CORES}"],
            [_speed_row(*pair) for pair in done["speed"]],
        )
    ]
    for _, outcome in done["plangym"]:
        runs = outcome["runs"]
        rows = [
            [
                name,
                f"{_median(each, 'frames'):,.0f}",
                f"{_median(each, 'seconds'):.3f}",
                _ratio(runs["plangym"], each),
            ]
            for name, each in runs.items()
        ]
        tables.append(markdown_table(["Library", "Frames", "Seconds", "Over plangym"], rows))
    rows = [
        [
            job["env"],
            job["decisions"],
            *(f"{peaks[at]:.1f}" for at in ("built", "short", "long")),
            f"{peaks['long'] / peaks['short']:.3f}",
        ]
        for job, peaks in done["memory"]
    ]
    header = ["Task", "Decisions", "Built, MB", "Peak, MB", "Ten times as long, MB", "Ratio"]
    tables.append(markdown_table(header, rows))
    rows, names = [], ["one swarm", "islands", "no migration"]
    for env in dict.fromkeys(job["env"] for job, _ in done["islands"]):
        seeds = [outcome for job, outcome in done["islands"] if job["env"] == env]
        scores = [format_interval([seed["runs"][name][0] for seed in seeds]) for name in names]
        rows.append([env, *scores, f"{_median(seeds, 'bytes_per_island'):,.0f}"])
    tables.append(markdown_table(["Task", *names, "Bytes an island"], rows))
    return "\n\n".join(tables)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.parts) - set(MEASURES):
        parser.error(f"unknown part {unknown.pop()!r}: use {', '.join(MEASURES)}")
    store = Store(output_folders(arguments)[0] / "scaling.json")
    jobs = make_jobs(arguments.quick)
    if not arguments.no_run:
        # One job at a time, whatever --processes says: the timed ones need every core.
        chosen = [job for job in jobs if job["part"] in (arguments.parts or MEASURES)]
        run_jobs(lambda job: MEASURES[job["part"]](job), chosen, store, redo=arguments.redo)
    print(report(jobs, store))
    print(f"\n{store.provenance(jobs)}")


if __name__ == "__main__":
    main()
