"""Show what each mechanism of the swarm is worth, by turning it off.

    python -m benchmarks.ablation --processes 2
    python -m benchmarks.ablation --variants default classic --tasks Pendulum-v1 --games
    python -m benchmarks.ablation --disturbance sensor5

Budgets are small, since with ample samples most variants solve these tasks alike. An empty
--tasks or --games leaves that kind out. A star marks a variant that differs from the default, by
a 95% interval over their paired seeds.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import atari, episodes, harness
from benchmarks.disturbances import DISTURBANCES, SYSTEMS
from benchmarks.episodes import SWARM
from benchmarks.harness import Job, Store

# Name: the options of StepSwarm that differ from its defaults. The last two act only under
# chance, and run only when named.
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "classic": {"preset": "classic"},
    "no cloning": {"cloning": False},
    "no distance": {"distance_scale": 0},
    "one rival": {"n_rivals": 1},
    "clone every step": {"clone_interval": 1},
    **{
        f"no {name}": {name: False}
        for name in (
            "niching",
            "scale_observs",
            "hold_actions",
            "learn_value",
            "follow_leaders",
            "share_moves",
            "recycle_finished",
            "backtrack",
            "keep_swarm",
            "revise",
            "prefer_sooner",
            "average_chance",
            "pool_moves",
        )
    },
}
# Task: samples a step, steps, seeds. Any other task gets HalfCheetah's terms.
_TERMS = {
    "Pendulum-v1": (320, 200, 10),
    "MountainCar-v0": (320, 200, 10),
    "Acrobot-v1": (320, 200, 10),
    "MountainCarContinuous-v0": (320, 999, 5),
    "CartPole-v1": (4, 500, 10),
    "HalfCheetah-v5": (160, 100, 3),
}
_CHANCE_TERMS = {"FrozenLake-v1": (500, 100, 50)}
_GAME_BUDGET, _GAME_SEEDS = 16, 3
_DISTURBED_BUDGET = 320


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS)[:-2])
    parser.add_argument("--tasks", nargs="*", default=list(_TERMS), help="Gymnasium ids")
    parser.add_argument("--games", nargs="*", default=["MsPacman"])
    parser.add_argument("--seeds", type=harness.parse_seeds, help="such as 0-9")
    parser.add_argument("--budget", type=int, help="samples a step, for every task and game")
    parser.add_argument("--max-steps", type=int, help="steps of each control episode")
    parser.add_argument("--frames", type=int, default=1500, help="frames of each Atari episode")
    parser.add_argument("--disturbance", choices=DISTURBANCES, help="for classic control only")
    defaults = parser.parse_args(argv)
    if defaults.disturbance:
        parser.set_defaults(tasks=list(SYSTEMS), games=[], budget=_DISTURBED_BUDGET)
    if defaults.quick:
        parser.set_defaults(tasks=["Pendulum-v1"], games=[], seeds=[1000, 1001])
        parser.set_defaults(budget=64, max_steps=20, frames=150, variants=list(VARIANTS))
    arguments = parser.parse_args(argv)
    if arguments.disturbance and (others := {*arguments.tasks, *arguments.games} - set(SYSTEMS)):
        parser.error(f"{others.pop()} cannot be disturbed: use {', '.join(SYSTEMS)}")
    return arguments


def _jobs(env_id: str, options: dict[str, Any], arguments: argparse.Namespace) -> list[Job]:
    if env_id.startswith("ALE/"):
        budget, max_steps, n_seeds = _GAME_BUDGET, arguments.frames, _GAME_SEEDS
        options = {"dt": atari.DT} | options
    else:
        budget, max_steps, n_seeds = (_TERMS | _CHANCE_TERMS).get(env_id, _TERMS["HalfCheetah-v5"])
        max_steps = arguments.max_steps or max_steps
    if arguments.disturbance:
        options = options | episodes.options_under(arguments.disturbance)
    terms = env_id, SWARM, arguments.budget or budget, max_steps
    return [
        episodes.make_job(*terms, seed, options, arguments.disturbance)
        for seed in arguments.seeds or range(n_seeds)
    ]


def starred_score(store: Store, jobs: list[Job], default_jobs: list[Job]) -> str:
    """Return the mean score, starred if its paired difference from the default's excludes 0."""
    ours, usual = episodes.scores(store, jobs), episodes.scores(store, default_jobs)
    text = episodes.score_cell(store, jobs)
    if not len(ours) == len(usual) == len(jobs):
        return text
    mean, half = harness.interval(np.subtract(ours, usual).tolist())
    return text + (" \\*" if abs(mean) > half else "")


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse(argv)
    store = episodes.open_store(harness.output_folders(arguments)[0] / "ablation.json")
    env_ids = [*arguments.tasks, *map(episodes.atari_id, arguments.games)]
    cells = {
        variant: [_jobs(env_id, VARIANTS[variant], arguments) for env_id in env_ids]
        for variant in arguments.variants
    }
    jobs = [job for row in cells.values() for cell in row for job in cell]
    if not arguments.no_run:
        jobs.sort(key=lambda job: job["seed"])  # A run that is stopped early covers every cell.
        harness.run_jobs(
            episodes.run_episode, jobs, store, processes=arguments.processes, redo=arguments.redo
        )
    defaults = [_jobs(env_id, {}, arguments) for env_id in env_ids]
    rows = [
        [variant, *(starred_score(store, *pair) for pair in zip(row, defaults, strict=True))]
        for variant, row in cells.items()
    ]
    print(harness.markdown_table(["Variant", *env_ids], rows))
    print(f"\nMeans with 95% intervals. {store.provenance(jobs)}")
    episodes.refuse_faults(store, jobs)


if __name__ == "__main__":
    main()
