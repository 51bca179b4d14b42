"""Compare the swarm with tuned baselines when the simulator is not quite reality.

    python -m benchmarks.disturbed --planners fmc          # the swarm's rows
    python -m benchmarks.disturbed --tasks Acrobot-v1 --disturbances nudge --seeds 1000-1004
    python -m benchmarks.disturbed --smoothness            # Pendulum's actions, once upright
    python -m benchmarks.disturbed --spreads               # what the noise is a share of

The swarm is driven by `plan(live_env)`, with `approximate=True` where the physics are wrong. A
baseline plays with the winner of its most similar sweep (see `benchmarks.sweep`).
"""

import argparse
from collections.abc import Sequence

import numpy as np

from benchmarks import comparison, episodes, harness, sweep
from benchmarks.comparison import Cell
from benchmarks.disturbances import DISTURBANCES, EXACT, SYSTEMS
from benchmarks.episodes import PLANNER_NAMES, SWARM, task_terms
from benchmarks.harness import Store

Cells = dict[tuple[str, str], Cell]
"""The episodes of each (task, disturbance)."""


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--disturbances", nargs="+", choices=DISTURBANCES)
    parser.add_argument("--seeds", type=harness.parse_seeds, default="0-9", help="such as 0-9")
    parser.add_argument("--budget", type=int, default=1280, help="samples a step")
    parser.add_argument("--max-steps", type=int, help="steps of each episode")
    parser.add_argument("--smoothness", action="store_true", help="Pendulum's change of action")
    parser.add_argument("--spreads", action="store_true", help="measure each axis's spread")
    episodes.add_planner_arguments(parser, list(PLANNER_NAMES))
    parser.set_defaults(disturbances=[name for name in DISTURBANCES if name != EXACT])
    defaults = parser.parse_args(argv)
    if defaults.quick:
        parser.set_defaults(tasks=["Pendulum-v1"], disturbances=["sensor5", "action5"])
        parser.set_defaults(seeds=[1000, 1001], budget=64, max_steps=20)
    if defaults.smoothness:
        parser.set_defaults(tasks=["Pendulum-v1"], disturbances=[EXACT])
    if defaults.spreads:
        parser.set_defaults(seeds="1000-1009", disturbances=[EXACT])
    return parser.parse_args(argv)


def _cell(task: str, disturbance: str, arguments: argparse.Namespace, sweeps: Store) -> Cell:
    budget, max_steps = arguments.budget, arguments.max_steps or task_terms(task).max_steps
    cell = {}
    for planner in PLANNER_NAMES:
        if planner == SWARM:
            options = episodes.options_under(disturbance) | dict(arguments.option)
        else:
            options = sweep.tuned_setting(sweeps, task, planner, budget, disturbance) or {}
        cell[planner] = [
            episodes.make_job(task, planner, budget, max_steps, seed, options, disturbance)
            for seed in arguments.seeds
        ]
    return cell


def table(store: Store, cells: Cells) -> str:
    """Return mean scores with 95% intervals, the swarm's lead, and the count of verdicts."""
    rows = [[*key, *comparison.columns(store, cell)] for key, cell in cells.items()]
    text = harness.markdown_table(["Task", "Disturbance", *comparison.HEADER], rows)
    return f"{text}\n\n{comparison.tally(store, cells.values())}"


def smoothness_table(store: Store, cells: Cells) -> str:
    """Return each planner's score, and its mean change of torque a step once upright."""
    rows = []
    for (_, disturbance), cell in cells.items():
        for planner, jobs in cell.items():
            played = store.outcomes(jobs)
            changes = [1000 * each["upright_change"] for each in played if "upright_change" in each]
            texts = episodes.score_cell(store, jobs), harness.format_interval(changes, len(jobs))
            rows.append([PLANNER_NAMES[planner], disturbance, *texts])
    header = ["Planner", "Disturbance", "Score", "Change of torque, in thousandths"]
    return harness.markdown_table(header, rows)


def spreads_table(store: Store, cells: Cells) -> str:
    """Return the deviations of state and force in the best baseline's episodes."""
    rows = []
    for (task, _), cell in cells.items():
        if found := comparison.compare(store, cell):
            records = [episodes.play_live(job)[0] for job in cell[found.best]]
            steps = np.concatenate([np.c_[each.states, each.forces] for each in records])
            used = (*SYSTEMS[task].state_spread, SYSTEMS[task].force_spread)
            texts = (", ".join(f"{x:.2g}" for x in each) for each in (steps.std(axis=0), used))
            rows.append([task, PLANNER_NAMES[found.best], *texts])
    return harness.markdown_table(["Task", "Planner", "Each axis, then the force", "In use"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse(argv)
    results = harness.output_folders(arguments)[0]
    sweeps = sweep.open_sweeps(results)
    if not sweeps.jobs():  # A folder of one's own still gets tuned baselines.
        sweeps = sweep.open_sweeps(harness.RESULTS)
    store = episodes.open_store(results / "disturbed.json")
    cells = {
        (task, disturbance): _cell(task, disturbance, arguments, sweeps)
        for task in arguments.tasks
        for disturbance in arguments.disturbances
    }
    jobs = [job for cell in cells.values() for each in cell.values() for job in each]
    if not arguments.no_run:
        planners = set(arguments.planners) - ({SWARM} if arguments.spreads else set())
        chosen = [job for job in jobs if job["planner"] in planners]
        harness.run_jobs(
            episodes.run_episode, chosen, store, processes=arguments.processes, redo=arguments.redo
        )
    report = smoothness_table if arguments.smoothness else table
    print((spreads_table if arguments.spreads else report)(store, cells))
    print(f"\nMeans with 95% intervals. {store.provenance(jobs)}")
    episodes.refuse_faults(store, jobs)


if __name__ == "__main__":
    main()
