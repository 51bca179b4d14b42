"""Show what each mechanism of the swarm is worth, by turning it off.

    python -m benchmarks.ablation --processes 2
    python -m benchmarks.ablation --variants default classic --tasks Pendulum-v1 --games

Control tasks have the budgets and seeds of `benchmarks.control`. Atari episodes are short. An
empty --tasks or --games leaves that kind out.
"""

import argparse
from collections.abc import Sequence
from typing import Any

from benchmarks import atari, episodes, harness
from benchmarks.episodes import SWARM, TASKS, task_terms
from benchmarks.harness import Job, Store

# Name: the options of StepSwarm that differ from its defaults.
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
            "share_moves",
            "recycle_finished",
            "backtrack",
            "keep_swarm",
            "revise",
            "prefer_sooner",
            "pool_moves",
        )
    },
}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--tasks", nargs="*", default=list(TASKS), help="Gymnasium ids")
    parser.add_argument("--games", nargs="*", default=["Boxing", "MsPacman", "Seaquest"])
    parser.add_argument("--seeds", type=harness.parse_seeds, help="such as 0-9")
    parser.add_argument("--budget", type=int, help="samples a step, for every task and game")
    parser.add_argument("--max-steps", type=int, help="steps of each control episode")
    parser.add_argument("--frames", type=int, default=3000, help="frames of each Atari episode")
    if parser.parse_args(argv).quick:
        parser.set_defaults(tasks=["Pendulum-v1"], games=[], seeds=[1000, 1001])
        parser.set_defaults(budget=64, max_steps=20, frames=150)
    return parser.parse_args(argv)


def _jobs(env_id: str, options: dict[str, Any], arguments: argparse.Namespace) -> list[Job]:
    if env_id.startswith("ALE/"):
        budget, max_steps, n_seeds = atari.BUDGET, arguments.frames, 3
        options = {"dt": atari.DT} | options
    else:
        terms = task_terms(env_id)
        budget, n_seeds = terms.budget, terms.n_seeds
        max_steps = arguments.max_steps or terms.max_steps
    return [
        episodes.make_job(env_id, SWARM, arguments.budget or budget, max_steps, seed, options)
        for seed in arguments.seeds or range(n_seeds)
    ]


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse(argv)
    store = Store(harness.output_folders(arguments)[0] / "ablation.json")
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
    rows = [
        [variant, *(episodes.score_cell(store, cell) for cell in row)]
        for variant, row in cells.items()
    ]
    print(harness.markdown_table(["Variant", *env_ids], rows))
    print(f"\nMeans with 95% intervals, from {store.path}. {'; '.join(store.hardware)}")
    episodes.refuse_faults(store, jobs)


if __name__ == "__main__":
    main()
