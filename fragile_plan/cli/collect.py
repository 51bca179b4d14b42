"""The command ``collect``."""

import json
import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from fragile_plan.cli import flags
from fragile_plan.cli.outputs import Outputs
from fragile_plan.cli.plan_folder import PlanFolder
from fragile_plan.cli.printing import report
from fragile_plan.cli.user_code import named_env
from fragile_plan.control.step_swarm import StepSwarm
from fragile_plan.envs.base import Environment, Trajectory
from fragile_plan.envs.make import make_env
from fragile_plan.envs.parallel import check_workers, worker_pool
from fragile_plan.limits import MAX_COUNT, MAX_EPISODES
from fragile_plan.runs.callbacks import progress_bar
from fragile_plan.runs.datasets import MinariWriter, write_npz
from fragile_plan.runs.result import Result
from fragile_plan.runs.settings import StepOptions
from fragile_plan.support.checks import check_int

_DEFAULT_EPISODES = 100


@click.command()
@click.argument("env")
@flags.count("--episodes", f"How many episodes to play. By default {_DEFAULT_EPISODES}.")
@click.option("--out", type=flags.FILE, help="Write them to this .npz file.")
@click.option("--minari", metavar="ID", help="Write them as a Minari data set, like pole/fmc-v0.")
@flags.count("--seed", "Episode i has this seed plus i. By default 0.")
@flags.planner
@flags.count("--samples-per-step", "The planning budget for each step played.")
@flags.count("--max-steps", "Cut each episode after this many simulator steps.")
@flags.pairs("--option", "options", "Any other option of StepSwarm, such as dt=2.", StepOptions)
@flags.env_options
@flags.count("--workers", 'Processes that play whole episodes, or "ray".')
@flags.overwrite
@flags.as_json
@flags.quiet
def collect(
    *,
    env: str,
    episodes: Any,
    out: Path | None,
    minari: str | None,
    seed: Any,
    options: dict[str, Any],
    env_options: dict[str, Any],
    workers: Any,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Play many episodes of ENV with a StepSwarm, and write them as a data set.

    Each finished plan is kept in the folder OUT.plans, or ID.plans. The same command, run again,
    plays only the episodes that are missing there.
    """
    folder = PlanFolder(_folder_for(out, minari))
    for name in ("seed", "workers", "show_pbar"):
        if name in options:
            raise click.UsageError(f"--option {name}: use --seed, --workers and --quiet.")
    options = flags.merged(settings, options)
    seeds = _seeds(seed, episodes)
    workers = check_workers(1 if workers is None else workers)
    job = {"env": env, "env_options": env_options, "options": options}
    with Outputs(overwrite, inputs=env_options.values()) as outputs:
        outputs.claim("--out", out, is_ours=folder.may_replace(out, seeds))
        with make_env(named_env(env), **env_options) as built:
            StepSwarm(built, **options)  # A bad option must not claim the folder.
            writer = None if minari is None else MinariWriter(minari, built)
            outputs.check_imports()
            folder.open_for(job, built, seeds, overwrite)
            missing = [seed for seed in seeds if not folder.has_plan(seed)]
            _play_missing(built, missing, len(seeds), options, workers, folder, quiet)
            results = [folder.plan(seed) for seed in seeds]
            if out and outputs.write(out, lambda path: write_npz(path, _replayed(results, built))):
                folder.note_written(out)
            report(_figures(results, n_played=len(missing)), as_json)
            if writer is not None:
                writer.write(_replayed(results, built), _description_of(job))


def _folder_for(out: Path | None, minari: str | None) -> Path:
    if out is not None and out.suffix.lower() == ".npz":
        return Path(f"{out}.plans")
    if out is None and minari is not None:
        return Path(f"{minari.replace('/', '-')}.plans").absolute()
    raise click.UsageError("Say where the episodes go: --out FILE.npz, or --minari ID.")


def _seeds(first: Any, count: Any) -> range:
    count = _DEFAULT_EPISODES if count is None else count
    count = check_int("episodes", count, maximum=MAX_EPISODES)
    # Both kinds of data set hold the seeds in 64 bits.
    highest_first = MAX_COUNT - count + 1
    first = 0 if first is None else check_int("seed", first, minimum=0, maximum=highest_first)
    return range(first, first + count)


def _play_missing(
    env: Environment,
    seeds: list[int],
    n_episodes: int,
    options: dict[str, Any],
    workers: Any,
    folder: PlanFolder,
    quiet: bool,
) -> None:
    show = False if quiet else None
    with progress_bar(show, n_episodes, "episodes", initial=n_episodes - len(seeds)) as bar:

        def keep(result: Result) -> None:
            folder.keep(result)
            bar.update()

        if workers == 1:
            for seed in seeds:
                keep(_play(env, seed, options))
        else:
            tasks = [(_play, seed, options) for seed in seeds]
            with closing(worker_pool(workers, len(tasks), (make_env, env), math.inf)) as pool:
                pool.map(tasks, [1] * len(tasks), keep)


def _play(env: Environment, seed: int, options: dict[str, Any]) -> Result:
    result = StepSwarm(env, seed=seed, show_pbar=False, **options).run()
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def _replayed(results: list[Result], env: Environment) -> Iterator[tuple[int, Trajectory]]:
    for result in results:
        steps = result.trajectory(env)
        # Readers find an episode's end by its flags, so one that a stop cut short is truncated.
        steps.truncations[-1:] |= ~steps.terminations[-1:]
        yield result.seed, steps


def _description_of(job: dict[str, Any]) -> str:
    return f"Played by fragile_plan's StepSwarm: {json.dumps(job, sort_keys=True)}"


def _figures(results: list[Result], n_played: int) -> dict[str, Any]:
    return {
        "n_episodes": len(results),
        "n_played": n_played,
        "n_steps": sum(int(result.dts.sum()) for result in results),
        "reward": math.fsum(result.reward for result in results) / len(results),
    }
