"""Tune each baseline for each task, on development seeds only.

    python -m benchmarks.sweep --tasks Pendulum-v1 --planners mppi uct

On classic control a sweep is a race over wide grids (see `benchmarks.baselines.race`), for one
budget and one disturbance. It starts from the winners of the most similar sweeps. FrozenLake gets
random settings, then changes to the best. MuJoCo and unlisted tasks get a far smaller sweep: one
change at a time, on the first steps of one episode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks import harness
from benchmarks.baselines import BASELINES
from benchmarks.baselines.race import Setting, Trials, race
from benchmarks.baselines.spaces import Space, far_sighted, search_space
from benchmarks.disturbances import DISTURBANCES, EXACT
from benchmarks.episodes import (
    OPTIMA,
    PLANNER_NAMES,
    TASKS,
    make_job,
    open_store,
    play_baseline,
    play_live,
    task_terms,
)
from benchmarks.harness import Job, Outcome, Store

FILE_NAME = "baseline_sweep.json"
FIRST_SEED = 1000
# Changes to the leader and heats of a race, without a disturbance and with one.
_EXACT_RACE, _DISTURBED_RACE = (36, (2, 5, 10)), (6, (2, 5))
_MOST_STARTS = 3
# Where a task is to stay alive, many lines tie, and the one that UCT picks may have no margin.
# Judging each step by its mean return keeps one, but no small change from a greedy tree gets there.
_CAUTIOUS_UCT = {"hold": 1, "greed": 0.0, "exploration": 10.0, "widening": 4.0, "persistence": 0.0}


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


def run_sweep(sweeps: Store, job: Job) -> Outcome:
    """Tune one planner for one task. Return the winner, its scores, and every trial."""
    return _race(sweeps, job) if "disturbance" in job else _small_sweep(job)


def _race(sweeps: Store, job: Job) -> Outcome:
    """Tune on classic control, starting from the winners of the most similar sweeps."""
    task, planner, disturbance = job["task"], job["planner"], job["disturbance"]
    with gymnasium.make(task) as env:
        start, space = search_space(planner, "classic", env.action_space)
    known = [start | each["best"] for each in sweeps.outcomes(_by_likeness(sweeps, job))]
    starts = [each for index, each in enumerate(known) if each not in known[:index]][:_MOST_STARTS]
    if disturbance == EXACT or not starts:
        reach = "rollout" if planner == "uct" else "horizon"
        starts += [start | {reach: n, "hold": hold} for n, hold in ((128, 10), (100, 4), (20, 2))]
    else:  # Reacting sooner and spending evenly are the likely answers to a disturbance.
        starts.append(starts[0] | {"hold": (starts[0]["hold"] + 1) // 2, "loan_rate": 0.05})
    if planner == "uct" and disturbance != EXACT and task in OPTIMA:
        starts.insert(0, start | _CAUTIOUS_UCT | {"discount": 0.97})

    def score(setting: Setting, index: int) -> float:
        terms = task, planner, job["budget"], job["max_steps"], FIRST_SEED + index, setting
        if disturbance == EXACT:
            return round(play_baseline(make_job(*terms)).reward, 2)
        return round(play_live(make_job(*terms, disturbance))[0].score, 2)

    n_changes, heats = _EXACT_RACE if disturbance == EXACT else _DISTURBED_RACE
    winner, trials = race(
        score, starts, space, job.get("changes", n_changes), heats, OPTIMA.get(task)
    )
    return {
        "best": trials[winner][0],
        "scores": trials[winner][1],
        "names": list(space),
        "heats": [[[setting[name] for name in space], scores] for setting, scores in trials],
    }


def _small_sweep(job: Job) -> Outcome:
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


def sweep_job(
    task: str,
    planner: str,
    budget: int,
    max_steps: int,
    quick: bool = False,
    disturbance: str = EXACT,
) -> Job:
    """Return the description of one sweep."""
    job: Job = {"task": task, "planner": planner, "budget": budget, "max_steps": max_steps}
    if quick:
        return job | {"quick": True}
    return job | ({"disturbance": disturbance} if task_terms(task).family == "classic" else {})


def open_sweeps(folder: Path) -> Store:
    """Return the sweeps stored in a folder of results."""
    return open_store(folder / FILE_NAME)


def _by_likeness(sweeps: Store, job: Job) -> list[Job]:
    """Return the stored sweeps of the job's task and planner, the most similar first."""
    wanted = job["disturbance"]

    def unlikeness(other: Job) -> tuple[float, ...]:
        theirs = other.get("disturbance", EXACT)
        # Disturbances of a kind share their first letters. An exact sweep is the next best thing.
        kin = theirs != wanted, theirs[:4] != wanted[:4], theirs != EXACT
        distance = abs(np.log(other["budget"] / job["budget"]))
        return distance, *kin, "disturbance" not in other, -other.get("changes", 0)

    jobs = [each for each in sweeps.jobs() if all(each[k] == job[k] for k in ("task", "planner"))]
    return sorted(jobs, key=unlikeness)


def tuned_setting(
    sweeps: Store, task: str, planner: str, budget: int, disturbance: str = EXACT
) -> Setting | None:
    """Return the winner of the most similar sweep, if there has been any."""
    wanted = {"task": task, "planner": planner, "budget": budget, "disturbance": disturbance}
    jobs = _by_likeness(sweeps, wanted)
    return sweeps.outcomes(jobs)[0]["best"] if jobs else None


def run_sweeps(jobs: Sequence[Job], sweeps: Store, processes: int, redo: bool = False) -> None:
    """Run the sweeps that are not stored yet."""
    harness.run_jobs(partial(run_sweep, sweeps), jobs, sweeps, processes=processes, redo=redo)


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), help="Gymnasium ids")
    parser.add_argument("--planners", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--budgets", nargs="+", type=int, help="samples a step")
    parser.add_argument("--disturbances", nargs="+", choices=DISTURBANCES, default=[EXACT])
    parser.add_argument("--changes", type=int, help="race this many changes to the stored winner")
    arguments = parser.parse_args(argv)
    if arguments.quick:
        jobs = [sweep_job("Pendulum-v1", name, 64, 20, quick=True) for name in arguments.planners]
    else:
        jobs = [
            sweep_job(task, planner, budget, task_terms(task).max_steps, False, disturbance)
            | ({"changes": arguments.changes} if arguments.changes else {})
            for task in arguments.tasks
            for budget in arguments.budgets or [task_terms(task).budget]
            for disturbance in arguments.disturbances
            for planner in arguments.planners
        ]
    store = open_sweeps(harness.output_folders(arguments)[0])
    if not arguments.no_run:
        run_sweeps(jobs, store, arguments.processes, arguments.redo)
    rows = [
        [
            job["task"],
            PLANNER_NAMES[job["planner"]],
            job["budget"],
            job.get("disturbance", EXACT),
            f"{FIRST_SEED}-{FIRST_SEED + len(outcome['scores']) - 1}",
            harness.format_interval(outcome["scores"]),
            ", ".join(f"{name}={value}" for name, value in outcome["best"].items()),
        ]
        for job in jobs
        for outcome in store.outcomes([job])
    ]
    header = ["Task", "Planner", "Budget", "Disturbance", "Seeds", "Score", "Setting"]
    print(harness.markdown_table(header, rows))
    print(f"\n{store.provenance(jobs)}")


if __name__ == "__main__":
    main()
