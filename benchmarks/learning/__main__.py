"""Train with the default settings, and compare with PPO, exact play and unguided swarms.

Seconds are CPU seconds of one thread. Set OMP_NUM_THREADS=1, so that NumPy keeps to one too.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from benchmarks import harness, provenance
from benchmarks.learning import continuous, control, games, locks, race, replay

SOURCES = (*provenance.PACKAGE, "benchmarks/learning")
PEER_SOURCES = ("benchmarks/learning/ppo.py",)
ROBOTS = ["HalfCheetah-v5", "Hopper-v5"]
LEARNERS = ["ExpertIteration", "PPO", "SAC"]
Rows = list[tuple[harness.Job, harness.Outcome]]


def _sources(job: harness.Job) -> provenance.Sources:
    return PEER_SOURCES if job.get("learner") in ("PPO", "SAC") else SOURCES


def _race(learner: str, **arguments: Any) -> harness.Outcome:
    if learner != "PPO":
        return control.race(**arguments)
    from benchmarks.learning import ppo  # Only some parts need Stable-Baselines3.

    return ppo.race(**arguments)


def _guided(**arguments: Any) -> harness.Outcome:
    from benchmarks.learning import guided

    return guided.returns(**arguments)


def _continuous(learner: str, n_steps: int = 0, **arguments: Any) -> harness.Outcome:
    if learner == "ExpertIteration":
        return continuous.train(**arguments)
    from benchmarks.learning import guided

    return {"final": guided.alone(learner, n_steps=n_steps, **arguments)}


def _jobs(part: str, seed: int, arguments: argparse.Namespace) -> Iterator[harness.Job]:
    def pick(full: Any, short: Any) -> Any:
        return short if arguments.quick else full

    tasks, n_episodes = pick(list(race.TARGETS), [control.GUIDED_TASK]), pick(100, 1)
    variants: dict[str, list[dict[str, Any]]] = {
        "control": [
            {"env_id": e, "seconds": pick(60, 0.1), "n_episodes": n_episodes} for e in tasks
        ],
        "race": [
            {"learner": name, "env_id": e, "max_seconds": pick(120, 0), "n_episodes": n_episodes}
            for e in tasks
            for name in ("ExpertIteration", "PPO")
        ],
        "tic-tac-toe": [{"seconds": pick(30, 0.01), "n_games": pick(200, 2)}],
        "connect-four": [{"seconds": pick(60, 0.01), "n_games": pick(200, 2)}],
        "pendulum": [
            {"env_id": "Pendulum-v1", "n_episodes": n_episodes} | learner
            for learner in (
                {"learner": "ExpertIteration", "seconds": pick(60, 0.01)},
                {"learner": "PPO", "seconds": 0, "n_steps": pick(100_000, 0)},
            )
        ],
        "robots": [
            {
                "learner": name,
                "env_id": robot,
                "seconds": pick(arguments.robot_seconds, 0),
                "n_episodes": pick(10, 1),
            }
            for robot in pick(arguments.robots, ROBOTS[:1])
            for name in pick(arguments.learners, ["SAC"])
        ],
        "cloning": [
            {"env_id": env_id, "walkers": walkers, "seconds": pick(seconds, 0)}
            for env_id, seconds in pick(continuous.CLONING_SECONDS, {"Pendulum-v1": 0}).items()
            for walkers in continuous.WALKERS
        ],
        "guided-pendulum": [
            {"env_id": "Pendulum-v1", "n_steps": pick(100_000, 0), "n_episodes": pick(10, 1)}
        ],
        "guided-hopper": [
            {"env_id": "Hopper-v5", "n_steps": pick(60_000, 0), "n_episodes": pick(10, 1)}
        ],
        **{
            f"curricula-{family}": [
                {"family": family, "strategy": strategy, "max_episodes": pick(8000, 1)}
                for strategy in pick(strategies, ["plr"])
            ]
            for family, strategies in locks.COMPARED.items()
        },
        "replay": [{"sizes": pick([100_000, 1_000_000], [100, 1000]), "repeats": pick(20, 1)}],
    }
    return ({"part": part, "seed": seed} | variant for variant in variants[part])


def _each(values: Any) -> str:
    return ", ".join("never" if value is None else f"{value:,g}" for value in values)


def _grouped(rows: Rows, key: str) -> dict[str, list[harness.Outcome]]:
    groups: dict[str, list[harness.Outcome]] = {}
    for job, outcome in rows:
        groups.setdefault(", ".join(job[name] for name in key.split()), []).append(outcome)
    return groups


def _figures_table(key: str, *figures: str) -> Callable[[Rows], str]:
    def table(rows: Rows) -> str:
        cells = [
            [name, *(_each(outcome.get(figure) for outcome in outcomes) for figure in figures)]
            for name, outcomes in _grouped(rows, key).items()
        ]
        return harness.markdown_table([key, *figures], cells)

    return table


def _control_tables(rows: Rows) -> str:
    swarms = [outcome["swarms"] for _, outcome in rows if "swarms" in outcome]
    cells = []
    for name in swarms[0] if swarms else ():
        rewards, samples = np.concatenate([played[name] for played in swarms]).T
        cells.append([name, harness.format_interval(rewards), f"{samples.mean():,.0f}"])
    alone = _figures_table("env_id", "final")(rows)
    return f"{alone}\n\n{harness.markdown_table(['swarm', 'return', 'samples'], cells)}"


def _guided_table(rows: Rows) -> str:
    earned = {name: np.concatenate([outcome[name] for _, outcome in rows]) for name in rows[0][1]}
    cells = []
    for name, rewards in earned.items():
        base = f"unguided, {name.rpartition(' ')[2]}" if "critic" in name else "policy alone"
        gains = rewards - earned[base]
        gain = f"{harness.format_interval(gains)} over {base}"
        cells.append([name, harness.format_interval(rewards), gain, f"{gains.min():.2f}"])
    return harness.markdown_table(["player, samples a step", "return", "gain", "least gain"], cells)


def _tic_tac_toe_table(rows: Rows) -> str:
    cells = [[job["seed"], outcome["network"], outcome["guided"]] for job, outcome in rows]
    return harness.markdown_table(["seed", "network: won, drawn, lost", "guided"], cells)


def _connect_four_table(rows: Rows) -> str:
    def won(player: str, rival: str) -> str:
        return _each(100 * outcome[player][rival][0] / job["n_games"] for job, outcome in rows)

    cells = [[rival, won("guided", rival), won("network", rival)] for rival in rows[0][1]["guided"]]
    return harness.markdown_table(["unguided swarm", "guided wins, %", "network wins, %"], cells)


def _replay_table(rows: Rows) -> str:
    small, large = (
        np.array([outcome[str(job["sizes"][which])] for job, outcome in rows]).T for which in (0, 1)
    )
    cells = [
        [name, _each(a), _each(b), _each((b / a).round(2))]
        for name, a, b in zip(("push", "draw", "update"), small, large, strict=True)
    ]
    return harness.markdown_table(["microseconds", *map(str, rows[0][0]["sizes"]), "ratio"], cells)


PARTS: dict[str, tuple[Callable[..., harness.Outcome], Callable[[Rows], str]]] = {
    "race": (_race, _figures_table("env_id learner", "seconds_to_target", "samples_to_target")),
    "control": (control.train, _control_tables),
    "tic-tac-toe": (games.tic_tac_toe, _tic_tac_toe_table),
    "connect-four": (games.connect_four, _connect_four_table),
    "pendulum": (_continuous, _figures_table("learner", "final")),
    "robots": (_continuous, _figures_table("env_id learner", "final", "guided", "peak_mib")),
    "cloning": (continuous.with_walkers, _figures_table("env_id walkers", "final")),
    "guided-pendulum": (_guided, _guided_table),
    "guided-hopper": (_guided, _guided_table),
    **{
        f"curricula-{family}": (
            locks.episodes_to_master,
            _figures_table("strategy", "episodes", "decisions"),
        )
        for family in locks.COMPARED
    },
    "replay": (replay.costs, _replay_table),
}


def measure(job: harness.Job) -> harness.Outcome:
    arguments = dict(job)
    torch.set_num_threads(1)
    return PARTS[arguments.pop("part")][0](**arguments)


def main(argv: list[str] | None = None) -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=harness.parse_seeds, default=[0, 1, 2])
    parser.add_argument("--robots", nargs="+", default=ROBOTS, help="Gymnasium ids")
    parser.add_argument(
        "--learners", nargs="+", choices=LEARNERS, default=LEARNERS, help="of robots"
    )
    parser.add_argument("--robot-seconds", type=int, default=240, help="CPU time for each learner")
    arguments = parser.parse_args(argv)
    store = harness.Store(harness.output_folders(arguments)[0] / "learning.json", _sources)
    seeds = arguments.seeds[:1] if arguments.quick else arguments.seeds
    jobs = [j for seed in seeds for part in arguments.parts for j in _jobs(part, seed, arguments)]
    if not arguments.no_run:
        harness.run_jobs(measure, jobs, store, processes=arguments.processes, redo=arguments.redo)
    for part in arguments.parts:
        done = [(j, outcome) for j in jobs if j["part"] == part and (outcome := store.get(j))]
        if done:
            print(
                f"\n## {part}\n\n{PARTS[part][1](done)}\n\n{store.provenance([j for j, _ in done])}"
            )
    print(f"\n{store.provenance(jobs)}")


if __name__ == "__main__":
    main()
