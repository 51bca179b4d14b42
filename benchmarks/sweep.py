"""Tune each baseline for each task, on development seeds only.

    python -m benchmarks.sweep --tasks Pendulum-v1 --planners mppi uct

A sweep tries a fixed start and random settings, then changes to the best so far. A setting
is dropped once it trails the median, and the leaders meet on more seeds. `benchmarks.control`
uses the winners. MuJoCo and unlisted tasks get a far smaller sweep: one change at a time, on the
first steps of one episode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks import harness
from benchmarks.baselines import BASELINES
from benchmarks.baselines.spaces import Space, far_sighted, search_space
from benchmarks.episodes import PLANNER_NAMES, TASKS, make_job, play_baseline, task_terms
from benchmarks.harness import Job, Outcome, Store

FILE_NAME = "baseline_sweep.json"
FIRST_SEED = 1000
Setting = dict[str, Any]
Trials = list[tuple[Setting, list[float]]]


@dataclass(frozen=True)
class Effort:
    """How much a sweep may spend.

    Attributes:
        n_settings: Settings to try. The second half are changes to the leaders. If None, each
            value is tried once, as a change to the leader.
        heats: Seeds played by the end of each heat.
        n_finalists: Leaders that go on to the final.
        n_final_seeds: Seeds in the final, the heats' included.
        heat_steps: If set, heats play only this many steps, and the final starts afresh. Short
            heats favour short sight, so a far-sighted copy of the leader joins that final.
    """

    n_settings: int | None
    heats: tuple[int, ...]
    n_finalists: int
    n_final_seeds: int
    heat_steps: int | None = None


EFFORTS = {
    "classic": Effort(40, (1, 2, 4), 3, 10),
    "table": Effort(14, (15, 40), 2, 100),
    "costly": Effort(None, (1,), 1, 1, heat_steps=80),
    "quick": Effort(3, (1,), 2, 2, heat_steps=10),
}


def _propose(space: Space, leaders: list[Setting], rng: np.random.Generator) -> Setting:
    """Draw a setting at random, or redraw about a quarter of a leader's values."""
    drawn = {name: values[rng.integers(len(values))] for name, values in space.items()}
    if not leaders:
        return drawn
    leader = leaders[rng.integers(len(leaders))]
    return {name: drawn[name] if rng.random() < 0.25 else leader[name] for name in space}


def _settings(start: Setting, space: Space, count: int | None, trials: Trials) -> Iterator[Setting]:
    """Yield settings to try. The caller adds each to ``trials`` before it asks for the next."""
    yield start
    if count is None:
        for name, values in space.items():
            for value in values[1:]:
                yield _ranked(trials)[0][0] | {name: value}
        return
    rng = np.random.default_rng(FIRST_SEED)
    while len(trials) < count:
        leaders = _ranked(trials)[:2] if 2 * len(trials) >= count else []
        setting = _propose(space, [leader for leader, _ in leaders], rng)
        if all(setting != tried for tried, _ in trials):
            yield setting


def run_sweep(job: Job) -> Outcome:
    """Tune one planner for one task. Return the winner, its scores, and every trial."""
    task, planner, terms = job["task"], job["planner"], task_terms(job["task"])
    effort = EFFORTS["quick" if job.get("quick") else terms.family]
    with gymnasium.make(task) as env:
        start, space = search_space(planner, terms.family, env.action_space)

    def extend(setting: Setting, scores: list[float], n_seeds: int, steps: int | None) -> None:
        for seed in range(FIRST_SEED + len(scores), FIRST_SEED + n_seeds):
            episode = make_job(task, planner, job["budget"], job["max_steps"], seed, setting)
            scores.append(round(play_baseline(episode, steps).reward, 2))

    trials: Trials = []
    for setting in _settings(start, space, effort.n_settings, trials):
        scores: list[float] = []
        for n_seeds in effort.heats:
            extend(setting, scores, n_seeds, effort.heat_steps)
            rivals = [np.mean(other[:n_seeds]) for _, other in trials if len(other) >= n_seeds]
            if rivals and np.mean(scores) < np.median(rivals):
                break
        trials.append((setting, scores))
        if sum(min(each) == job["max_steps"] for _, each in trials) == 2 * effort.n_finalists:
            break  # A task of survival, such as CartPole, and these settings never fail.

    finalists = [
        (setting, [] if effort.heat_steps else list(scores))
        for setting, scores in _ranked(trials)[: effort.n_finalists]
    ]
    if effort.heat_steps:
        finalists.append((far_sighted(finalists[0][0]), []))
    for setting, scores in finalists:
        extend(setting, scores, effort.n_final_seeds, None)
    best, scores = _ranked(finalists)[0]
    return {
        "best": best,
        "scores": scores,
        "names": list(space),
        "heats": [[list(setting.values()), scores] for setting, scores in trials],
        "final": [[list(setting.values()), scores] for setting, scores in finalists],
    }


def _ranked(trials: Trials) -> Trials:
    return sorted(trials, key=lambda trial: (-len(trial[1]), -np.mean(trial[1])))


def sweep_job(task: str, planner: str, budget: int, max_steps: int, quick: bool = False) -> Job:
    """Return the description of one sweep."""
    job = {"task": task, "planner": planner, "budget": budget, "max_steps": max_steps}
    return job | ({"quick": True} if quick else {})


def open_sweeps(folder: Path) -> Store:
    """Return the sweeps stored in a folder of results."""
    return Store(folder / FILE_NAME)


def tuned_setting(sweeps: Store, task: str, planner: str, budget: int) -> Setting | None:
    """Return the winner of the sweep whose budget is nearest, if there has been any."""
    jobs = [job for job in sweeps.jobs() if (job["task"], job["planner"]) == (task, planner)]
    jobs.sort(key=lambda job: abs(np.log(job["budget"] / budget)))
    return sweeps.outcomes(jobs)[0]["best"] if jobs else None


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), help="Gymnasium ids")
    parser.add_argument("--planners", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--budgets", nargs="+", type=int, help="samples a step")
    arguments = parser.parse_args(argv)
    if arguments.quick:
        jobs = [sweep_job("Pendulum-v1", name, 64, 20, quick=True) for name in arguments.planners]
    else:
        jobs = [
            sweep_job(task, planner, budget, task_terms(task).max_steps)
            for task in arguments.tasks
            for budget in arguments.budgets or [task_terms(task).budget]
            for planner in arguments.planners
        ]
    store = open_sweeps(harness.output_folders(arguments)[0])
    if not arguments.no_run:
        harness.run_jobs(run_sweep, jobs, store, processes=arguments.processes, redo=arguments.redo)
    rows = [
        [
            job["task"],
            PLANNER_NAMES[job["planner"]],
            job["budget"],
            f"{FIRST_SEED}-{FIRST_SEED + len(outcome['scores']) - 1}",
            harness.format_interval(outcome["scores"]),
            ", ".join(f"{name}={value}" for name, value in outcome["best"].items()),
        ]
        for job in jobs
        for outcome in store.outcomes([job])
    ]
    print(harness.markdown_table(["Task", "Planner", "Budget", "Seeds", "Score", "Setting"], rows))


if __name__ == "__main__":
    main()
