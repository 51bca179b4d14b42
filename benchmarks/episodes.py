"""One benchmark episode: play it with any planner, then score the plan on a stock environment."""

import argparse
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium
import numpy as np

import fragile_plan
from benchmarks.baselines import BASELINES
from benchmarks.baselines.planner import Episode, sample_limit
from benchmarks.baselines.tabular import TableEnv
from benchmarks.harness import Job, Outcome, Store, format_interval, parse_option
from fragile_plan.envs.base import Environment
from fragile_plan.envs.make import make_env
from fragile_plan.errors import import_extra

SWARM = "fmc"
PLANNER_NAMES = {
    SWARM: "FMC",
    "shooting": "Random shooting",
    "mppi": "MPPI",
    "icem": "iCEM",
    "uct": "UCT",
}


@dataclass(frozen=True)
class Task:
    """The terms on which a task is reported."""

    family: str
    budget: int
    max_steps: int
    n_seeds: int


TASKS = {
    "Pendulum-v1": Task("classic", 1280, 200, 10),
    "MountainCar-v0": Task("classic", 1280, 200, 10),
    "Acrobot-v1": Task("classic", 1280, 500, 10),
    "MountainCarContinuous-v0": Task("classic", 1280, 999, 10),
    "CartPole-v1": Task("classic", 1280, 500, 10),
    "FrozenLake-v1": Task("table", 5000, 100, 100),
    "HalfCheetah-v5": Task("costly", 320, 300, 3),
    "Hopper-v5": Task("costly", 320, 300, 3),
    "Swimmer-v5": Task("costly", 320, 300, 3),
}


def task_terms(env_id: str) -> Task:
    """Return a listed task's terms. Any other task gets those of the MuJoCo tasks."""
    return TASKS.get(env_id, TASKS["Hopper-v5"])


def make_job(
    task: str, planner: str, budget: int, max_steps: int, seed: int, options: dict[str, Any]
) -> Job:
    """Return the description of one episode, which is also its key among the results."""
    return {
        "task": task,
        "planner": planner,
        "budget": budget,
        "max_steps": max_steps,
        "seed": seed,
        "options": options,
    }


@cache
def simulator(env_id: str) -> Environment:
    """Return the environment that baselines plan on, built once in each process."""
    return TableEnv(env_id) if task_terms(env_id).family == "table" else make_env(env_id)


def play_baseline(job: Job, stop_after: int | None = None) -> Episode:
    """Play a baseline's episode, or its first ``stop_after`` steps."""
    planner = BASELINES[job["planner"]](
        env=simulator(job["task"]),
        samples_per_step=job["budget"],
        max_steps=job["max_steps"],
        seed=job["seed"],
        **job["options"],
    )
    return planner.play(stop_after)


def _play_swarm(job: Job) -> Any:
    on_table = task_terms(job["task"]).family == "table"
    with fragile_plan.StepSwarm(
        simulator(job["task"]) if on_table else job["task"],
        samples_per_step=job["budget"],
        seed=job["seed"],
        max_steps=job["max_steps"],
        show_pbar=False,
        **job["options"],
    ) as swarm:
        return swarm.run()


def stock_replay(env_id: str, seed: int, actions: Any, dts: Any) -> tuple[float, int, bool]:
    """Play a plan with Gymnasium alone. Return its score, its steps and whether it ended."""
    settings: dict[str, Any] = {}
    if env_id.startswith("ALE/"):
        ale_py = import_extra("ale_py", "atari", "An Atari benchmark")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        settings = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "ram"}
    score, steps = 0.0, 0
    with gymnasium.make(env_id, **settings) as env:
        env.reset(seed=seed)
        for action, dt in zip(actions, dts, strict=True):
            for _ in range(int(dt)):
                _, reward, terminated, truncated, _ = env.step(action)
                score, steps = score + float(reward), steps + 1
                if terminated or truncated:
                    return score, steps, True
    return score, steps, False


def judge(job: Job, played: Any) -> Outcome:
    """Score a plan on a stock environment, and list the rules that it broke as ``faults``."""
    score, steps, ended = stock_replay(job["task"], job["seed"], played.actions, played.dts)
    limit = sample_limit(job["budget"], played.dts)
    faults = []
    if not math.isclose(score, played.reward, rel_tol=1e-6, abs_tol=1e-6):
        faults.append(f"claimed {played.reward}, but the replay gave {score}")
    if played.n_samples > limit:
        faults.append(f"spent {played.n_samples} samples of {limit}")
    if np.sum(played.dts) > min(steps, job["max_steps"]):
        faults.append(f"planned {np.sum(played.dts)} steps, past the episode's end")
    if not ended and steps < job["max_steps"] and score < 0:
        faults.append(f"stopped after {steps} steps, with costs still to come")
    outcome = {"score": round(score, 4), "steps": steps, "n_samples": int(played.n_samples)}
    return outcome | ({"faults": faults} if faults else {})


def run_episode(job: Job) -> Outcome:
    """Play and judge one job. ``cpu_seconds`` is a guide to cost, not a timing."""
    start = time.process_time()
    played: Any = _play_swarm(job) if job["planner"] == SWARM else play_baseline(job)
    cost = {"cpu_seconds": round(time.process_time() - start, 2)}
    reason = {"stop_reason": str(played.stop_reason)} if job["planner"] == SWARM else {}
    return judge(job, played) | cost | reason


def scores(store: Store, jobs: Sequence[Job]) -> list[float]:
    """Return the scores of those jobs that have run."""
    return [outcome["score"] for outcome in store.outcomes(jobs)]


def score_cell(store: Store, jobs: Sequence[Job]) -> str:
    """Return a table cell: the mean score with its 95% interval."""
    return format_interval(scores(store, jobs), expected=len(jobs))


def refuse_faults(store: Store, jobs: Sequence[Job]) -> None:
    """Exit with an error if any of these episodes broke a rule."""
    faults = [f"{job}: {text}" for job in jobs for text in (store.get(job) or {}).get("faults", [])]
    if faults:
        raise SystemExit("These scores do not count:\n" + "\n".join(faults))


def add_planner_arguments(parser: argparse.ArgumentParser, default: Sequence[str]) -> None:
    """Add ``--planners`` and ``--option``."""
    parser.add_argument(
        "--planners",
        nargs="+",
        choices=PLANNER_NAMES,
        default=list(default),
        help="whose episodes to run; the table also shows the others' stored ones",
    )
    parser.add_argument(
        "--option",
        type=parse_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of StepSwarm; may be repeated",
    )


def atari_id(game: str) -> str:
    """Return the Gymnasium id of a game named as ``Pong`` or in full."""
    return game if game.startswith("ALE/") else f"ALE/{game}-v5"
