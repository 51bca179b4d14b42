"""The command ``train``."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from fragile_plan import learning
from fragile_plan.cli import flags
from fragile_plan.cli.outputs import Outputs
from fragile_plan.cli.printing import report
from fragile_plan.cli.resuming import check_unchanged
from fragile_plan.cli.user_code import named_env
from fragile_plan.envs.make import make_env
from fragile_plan.errors import InvalidValueError
from fragile_plan.files.writing import is_same_file
from fragile_plan.kernels.random import make_key
from fragile_plan.learning.actors.problem import as_game
from fragile_plan.learning.curricula.factory import STRATEGIES, curriculum_recipe
from fragile_plan.learning.settings import TrainingOptions
from fragile_plan.learning.training.folder import BEST, LATEST
from fragile_plan.support.checks import check_option_names, check_seed

# No line of statistics is longer.
_LONGEST_LOG_LINE = 2**20


@click.command()
@click.argument("envs", nargs=-1)
@flags.seed
@flags.count("--max-episodes", "Stop after this many more episodes.")
@flags.number("--max-seconds", "Stop after this long. With neither stop, 60.")
@click.option("--curriculum", type=click.Choice(list(STRATEGIES)), help="How tasks are drawn.")
@flags.pairs("--curriculum-option", "curriculum_options", "Such as max_return=500.")
@flags.pairs(
    "--option", "options", "Any other option of ExpertIteration: gamma=0.9.", TrainingOptions
)
@flags.env_options
@flags.workers
@click.option("--device", help='"cpu" or "cuda". By default CUDA if there is one.')
@flags.out
@click.option("--checkpoint-dir", type=flags.FOLDER, help="Keep latest.fmc and best.fmc here.")
@click.option("--resume", type=flags.EXISTING_FILE, help="Go on from this checkpoint.")
@flags.allow_pickle
@click.option("--log", type=flags.FILE, help="Append the statistics to this JSON Lines file.")
@click.option("--tensorboard", type=flags.FOLDER, help="Write the statistics to this folder.")
@flags.overwrite
@flags.as_json
@flags.quiet
def train(
    *,
    envs: tuple[str, ...],
    seed: Any,
    max_episodes: Any,
    max_seconds: Any,
    curriculum: str | None,
    curriculum_options: dict[str, Any],
    options: dict[str, Any],
    env_options: dict[str, Any],
    out: Path | None,
    resume: Path | None,
    allow_pickle: bool,
    log: Path | None,
    tensorboard: Path | None,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **running: Any,
) -> None:
    """Teach a network from swarms, on one or more ENVS, or on tic-tac-toe, connect-four or matrix.

    The reward printed is the network's own, with no search.
    """
    if not envs and resume is None:
        raise click.UsageError("Name an environment, such as CartPole-v1, or pass --resume.")
    folder = running["checkpoint_dir"]
    if out is None and folder is None:
        out = resume  # With nowhere else to go, a run is saved where it came from.
        if resume is not None and resume.name == BEST:
            raise InvalidValueError(
                f"Training on would replace {resume} with a network that may be worse: pass "
                "--out or --checkpoint-dir."
            )
    running = flags.given(running | {"n_actors": options.pop("n_actors", None)})
    running["show_pbar"] = False if quiet else None
    check_option_names("--option", options, TrainingOptions.__annotations__)
    with Outputs(overwrite, inputs=env_options.values()) as outputs, ExitStack() as stack:
        _reserve_files(outputs, out=out, resume=resume, log=log, folder=folder)
        subject = _subject(envs, env_options, stack)
        running["sink"] = _sink(log, tensorboard, stack)
        if resume is None:
            seed = check_seed(seed)
            seeded = {"seed": make_key(seed, "curriculum")} | curriculum_options
            tasks = learning.make_curriculum(len(envs), curriculum or "uniform", **seeded)
            agent = learning.ExpertIteration(
                subject, curriculum=tasks, seed=seed, **running, **options
            )
            stack.enter_context(agent)
        else:
            agent = learning.ExpertIteration.load(
                resume, subject, allow_pickle=allow_pickle, **running
            )
            stack.enter_context(agent)
            typed = flags.given({"seed": seed, "strategy": curriculum})
            check_unchanged(typed | curriculum_options | options, _settings_of(agent))
        outputs.check_imports()
        last_report = agent.run(max_episodes, max_seconds, callback=outputs.check_unread)
        outputs.write(out, agent.save)
        report(_figures(agent, last_report), as_json)


def _reserve_files(
    outputs: Outputs, out: Path | None, resume: Path | None, log: Path | None, folder: Path | None
) -> None:
    if out is not None and resume is not None and is_same_file(out, resume):
        outputs.reserve("--resume", out)
    else:
        outputs.claim("--out", out)
    if folder is not None:
        outputs.reserve("--checkpoint-dir", folder / LATEST)
        outputs.reserve("--checkpoint-dir", folder / BEST)
    if log is not None:
        outputs.reserve("--log", log)
        if log.exists() and not _holds_statistics(log):
            raise InvalidValueError(f"--log would append to {log}, which is no log: name another.")


def _holds_statistics(log: Path) -> bool:
    with open(log, "rb") as file:
        first_line = file.readline(_LONGEST_LOG_LINE)
    try:
        values = json.loads(first_line or "{}")
    except ValueError:
        return False
    return isinstance(values, dict) and all(isinstance(x, int | float) for x in values.values())


def _subject(envs: tuple[str, ...], env_options: dict[str, Any], stack: ExitStack) -> Any:
    """Return the game, or the list of tasks, or None if none was named."""
    named = [named_env(env) for env in envs]
    game = as_game(named[0]) if len(named) == 1 else None
    if named and game is None:
        return [stack.enter_context(make_env(env, **env_options)) for env in named]
    if env_options:
        raise click.UsageError("--env-option applies to environments that you name.")
    return game


def _sink(
    log: Path | None, tensorboard: Path | None, stack: ExitStack
) -> Callable[[Mapping[str, float]], None]:
    sinks: list[Any] = []
    if log is not None:
        sinks.append(learning.JsonLinesSink(log))
    if tensorboard is not None:
        sinks.append(stack.enter_context(closing(learning.TensorBoardSink(tensorboard))))

    def tell_all(values: Mapping[str, float]) -> None:
        for sink in sinks:
            sink(values)

    return tell_all


def _settings_of(agent: Any) -> dict[str, Any]:
    recipe = curriculum_recipe(agent.curriculum) or {}
    return recipe | vars(agent.settings) | {"seed": agent.seed}


def _figures(agent: Any, last_report: dict[str, Any]) -> dict[str, Any]:
    return {
        "reward": last_report.get("test.reward"),
        "n_episodes": agent.n_episodes,
        "n_samples": int(last_report.get("count.sims", 0)),
        "learner_steps": agent.learner.n_steps,
        "seconds": last_report["seconds"],
        "stop_reason": last_report["stop_reason"],
        "seed": agent.seed,
    }
