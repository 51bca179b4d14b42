"""Puzzles and sparse rewards, beside breadth-first search and a plain archive.

    python -m benchmarks.exploring --processes 2
    python -m benchmarks.exploring --tasks Taxi Montezuma --planners swarm --seeds 1000-1001

Every score comes from playing the plan on a stock environment. The whole table takes three hours
on one core, most of it on Atari, where only the first three seeds are run.
"""

import warnings
from collections.abc import Sequence

import gymnasium
import numpy as np

import fragile_plan as fp
from benchmarks import harness
from benchmarks.baselines.explorers import Plan, breadth_first, plain_archive
from benchmarks.harness import Job, Outcome, Store

# Name: (id, samples).
PUZZLES = {
    "Taxi": ("Taxi-v4", 5000),
    "CliffWalking": ("CliffWalking-v1", 5000),
    "DoorKey-8x8": ("minigrid:MiniGrid-DoorKey-8x8-v0", 8000),
    "KeyCorridorS3R3": ("minigrid:MiniGrid-KeyCorridorS3R3-v0", 8000),
    "MultiRoom-N6": ("minigrid:MiniGrid-MultiRoom-N6-v0", 8000),
    "KeyCorridorS6R3": ("minigrid:MiniGrid-KeyCorridorS6R3-v0", 10_000),
    "PointMaze-Medium": ("gymnasium_robotics:PointMaze_Medium-v3", 30_000),
}
GAMES = {
    "Montezuma": ("ALE/MontezumaRevenge-v5", 1_000_000),
    "Montezuma-5M": ("ALE/MontezumaRevenge-v5", 5_000_000),
    "Venture": ("ALE/Venture-v5", 1_000_000),
    "PrivateEye": ("ALE/PrivateEye-v5", 1_000_000),
}
PLANNERS = {
    "swarm": "`Swarm`",
    "alone": "`explore=False`",
    "baseline": "Baseline",
    "step": "`StepSwarm`",
}
# These cost for each step, so any episode ends somehow: only the best return counts as solved.
_COSTLY = ("Taxi", "CliffWalking")
_SAMPLES_PER_STEP, _ATARI_SEEDS = 256, 3


def stock_return(env_id: str, seed: int, plan: Plan) -> float:
    """Play a plan with none of the package's code."""
    exact = {"frameskip": 1, "repeat_action_probability": 0.0} if "ALE/" in env_id else {}
    with gymnasium.make(env_id, **exact) as stock:
        stock.reset(seed=seed)
        return float(sum(stock.step(action)[1] for action, dt in plan for _ in range(dt)))


def measure(job: Job) -> Outcome:
    """Return the score and the samples spent. Where rewards are sparse, a first one ends it."""
    task, planner, seed = job["task"], job["planner"], job["seed"]
    env_id, budget = (PUZZLES | GAMES)[task]
    warnings.filterwarnings("ignore", module="gymnasium")
    if planner == "baseline" and task in GAMES:
        plan, spent = plain_archive(fp.make_env(env_id, obs_type="grayscale"), seed, budget)
    elif planner == "baseline":
        plan, spent = breadth_first(fp.make_env(env_id), seed, budget)
    else:
        limit = None if task in GAMES or task in _COSTLY else 1e-3
        options = {"seed": seed, "reward_limit": limit, "show_pbar": False}
        if planner == "step":
            result = fp.StepSwarm(env_id, samples_per_step=_SAMPLES_PER_STEP, **options).run()
        else:
            explore = False if planner == "alone" else None
            result = fp.Swarm(env_id, max_samples=budget, explore=explore, **options).run()
        plan, spent = list(zip(result.actions, result.dts, strict=True)), result.n_samples
    score = stock_return(env_id, seed, plan)
    solved = score > 0
    if task in _COSTLY:
        solved = score == stock_return(
            env_id, seed, breadth_first(fp.make_env(env_id), seed, 10**5)[0]
        )
    return {"score": score, "solved": solved, "n_samples": spent}


def _cell(task: str, planner: str, outcomes: list[Outcome]) -> str:
    if not outcomes or task in GAMES:
        return "; ".join(f"{outcome['score']:,.0f}" for outcome in outcomes) or "-"
    text = f"{sum(outcome['solved'] for outcome in outcomes)} of {len(outcomes)}"
    median = np.median([each["n_samples"] if each["solved"] else np.inf for each in outcomes])
    return text if planner == "step" or np.isinf(median) else f"{text}, {median:,.0f}"


def main(argv: Sequence[str] | None = None) -> None:
    parser, tasks = harness.make_parser(__doc__), PUZZLES | GAMES
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--planners", nargs="+", choices=PLANNERS, default=list(PLANNERS))
    parser.add_argument("--seeds", type=harness.parse_seeds, default="0-9", help="such as 0-9")
    if parser.parse_args(argv).quick:
        parser.set_defaults(tasks=["Taxi"], planners=["swarm", "baseline"], seeds=[1000])
    arguments = parser.parse_args(argv)
    store = Store(harness.output_folders(arguments)[0] / "exploring.json")
    cells = {
        (task, planner): [
            {"task": task, "planner": planner, "seed": seed}
            for seed in arguments.seeds[: _ATARI_SEEDS if task in GAMES else None]
        ]
        for task in arguments.tasks
        for planner in arguments.planners
        if not (planner == "step" and task in GAMES)
    }
    jobs = sorted((job for each in cells.values() for job in each), key=lambda job: job["seed"])
    if not arguments.no_run:
        harness.run_jobs(measure, jobs, store, processes=arguments.processes, redo=arguments.redo)
    rows = [
        [task, f"{tasks[task][1]:,}"]
        + [_cell(task, p, store.outcomes(cells.get((task, p), []))) for p in arguments.planners]
        for task in arguments.tasks
    ]
    print(harness.markdown_table(["Task", "Samples", *map(PLANNERS.get, arguments.planners)], rows))
    print(f"\n{store.provenance(jobs)}")


if __name__ == "__main__":
    main()
