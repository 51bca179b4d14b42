"""Play Atari games at a fixed budget, beside published scores.

    python -m benchmarks.atari --processes 2
    python -m benchmarks.atari --games Pong Enduro --seeds 1000-1001 --frames 3000
    python -m benchmarks.atari --sticky 0.25 --games MsPacman --frames 3000

Episodes run seed by seed, so a run that is stopped early still covers every game. Every score
comes from a stock environment with frameskip=1 and repeat_action_probability=0. With --sticky the
swarm plays each game both so and with that probability. Baselines, if asked for with --planners,
are not tuned for Atari.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import episodes, harness
from benchmarks.episodes import PLANNER_NAMES, SWARM
from benchmarks.harness import Job, Store

DT, BUDGET, FRAMES = 15, 100, 18_000
# Game: (Rollout IW, UCT).
PUBLISHED = {
    "Boxing": (99.2, 100),
    "Breakout": (86.2, 364),
    "Freeway": (3.6, 0),
    "MsPacman": (15_115, 22_336),
    "Pong": (-1.4, 21),
    "Qbert": (15_970, 17_343),
    "Seaquest": (2_312, 5_132),
    "SpaceInvaders": (2_628, 2_718),
}
PROVENANCE = """\
The published columns were not measured here. They are from the `aaai18-paper` folder of
bonetblai/rollout-iw. Rollout IW is the best of its three variants at 0.5 s a decision (about 50
to 220 simulator calls, on screen features). UCT is quoted there from earlier work, which we
understand to have spent 150,000 frames a decision: 100 times the 1,500 of `dt=15` with
`samples_per_step=100`."""


def _options(planner: str, arguments: argparse.Namespace) -> dict[str, Any]:
    if planner == SWARM:
        return {"dt": arguments.dt} | dict(arguments.option)
    reach = "rollout" if planner == "uct" else "horizon"
    return {"hold": arguments.dt, reach: 8 * arguments.dt, "discount": 0.999, "death_penalty": 1e4}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--games", nargs="+", default=list(PUBLISHED), help="such as Pong")
    parser.add_argument("--seeds", type=harness.parse_seeds, default="0-2", help="such as 0-2")
    parser.add_argument("--budgets", nargs="+", type=int, default=[BUDGET], help="samples a frame")
    parser.add_argument("--frames", type=int, default=FRAMES, help="frames of each episode")
    parser.add_argument("--dt", type=int, default=DT, help="frames of each decision")
    parser.add_argument("--sticky", type=float, help="chance that a frame repeats the last action")
    episodes.add_planner_arguments(parser, [SWARM])
    if parser.parse_args(argv).quick:
        parser.set_defaults(games=["Boxing"], seeds=[1000], budgets=[8], frames=150)
    arguments = parser.parse_args(argv)
    if arguments.sticky and arguments.planners != [SWARM]:
        parser.error(f"--sticky is for the swarm alone: use --planners {SWARM}")
    return arguments


def table(store: Store, cells: dict[tuple[str, int], dict[str, list[Job]]], frames: int) -> str:
    """Return the scores of each (game id, budget), with the published ones for whole games."""
    planners = [
        planner
        for planner in PLANNER_NAMES
        if planner == SWARM or any(store.outcomes(row[planner]) for row in cells.values())
    ]
    header = ["Game", "Samples a frame", *(PLANNER_NAMES[planner] for planner in planners)]
    rows = []
    for (env_id, budget), row in cells.items():
        game = env_id.removeprefix("ALE/").removesuffix("-v5")
        published = [f"{score:,}" for score in PUBLISHED.get(game, ())] or ["-", "-"]
        measured = [episodes.score_cell(store, row[planner]) for planner in planners]
        rows.append([game, budget, *measured, *published])
    text = harness.markdown_table([*header, "Rollout IW, published", "UCT, published"], rows)
    caveat = f"\nThese episodes are not of {FRAMES:,} frames, so they do not compare with those."
    return f"{text}\n\n{PROVENANCE}{caveat if frames != FRAMES else ''}"


def sticky_table(store: Store, pairs: dict[tuple[str, int], tuple[list[Job], list[Job]]]) -> str:
    """Return each game's scores without sticky actions and with them, and the share kept."""
    rows, shares = [], []
    for (env_id, budget), pair in pairs.items():
        plain, sticky = (episodes.scores(store, jobs) for jobs in pair)
        share = "-"
        if len(plain) == len(sticky) and sum(plain) > 0:
            shares.append(sum(sticky) / sum(plain))
            share = f"{shares[-1]:.0%}"
        rows.append([env_id, budget, *(episodes.score_cell(store, jobs) for jobs in pair), share])
    text = harness.markdown_table(["Game", "Samples a frame", "Without", "Sticky", "Kept"], rows)
    return text + (f"\n\nThe mean share kept is {np.mean(shares):.0%}." if shares else "")


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse(argv)
    store = episodes.open_store(harness.output_folders(arguments)[0] / "atari.json")
    cells = {
        (game, budget): {
            planner: [
                episodes.make_job(
                    game, planner, budget, arguments.frames, seed, _options(planner, arguments)
                )
                for seed in arguments.seeds
            ]
            for planner in PLANNER_NAMES
        }
        for game in map(episodes.atari_id, arguments.games)
        for budget in arguments.budgets
    }
    jobs = [job for row in cells.values() for each in row.values() for job in each]
    if arguments.sticky:
        pairs = {
            key: (row[SWARM], [job | {"sticky": arguments.sticky} for job in row[SWARM]])
            for key, row in cells.items()
        }
        jobs = [job for pair in pairs.values() for each in pair for job in each]
    if not arguments.no_run:
        chosen = [job for job in jobs if job["planner"] in arguments.planners]
        chosen.sort(key=lambda job: job["seed"])
        harness.run_jobs(
            episodes.run_episode, chosen, store, processes=arguments.processes, redo=arguments.redo
        )
    print(sticky_table(store, pairs) if arguments.sticky else table(store, cells, arguments.frames))
    print(
        f"\nMeans with 95% intervals over seeds {arguments.seeds}, {arguments.frames:,} frames. "
        + store.provenance(jobs)
    )
    episodes.refuse_faults(store, jobs)


if __name__ == "__main__":
    main()
