"""Options and output that the commands share."""

import ast
import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import EllipsisType, ModuleType
from typing import Any

import click

from fragile_plan.errors import InvalidValueError
from fragile_plan.runs.callbacks import Checkpoint
from fragile_plan.runs.run import Run
from fragile_plan.runs.settings import Stops

Decorator = Callable[[Any], Any]


class _Words(ast.NodeTransformer):
    """Reads True and False in any case."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"true": True, "false": False}[node.id.lower()])


def parse_value(text: str) -> Any:
    """Read a Python or JSON literal. Anything else, such as ``0,5``, is the text itself."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(SyntaxError, ValueError, TypeError, LookupError, RecursionError):
        value = ast.literal_eval(_Words().visit(ast.parse(f"({text})", mode="eval")))
        bare_commas = isinstance(value, tuple) and not text.lstrip().startswith("(")
        if not (bare_commas or isinstance(value, complex | bytes | EllipsisType)):
            return value
    return text


def _parse_pairs(context: click.Context, option: click.Parameter, texts: Any) -> dict[str, Any]:
    pairs = [text.partition("=") for text in texts]
    for name, equals, _ in pairs:
        if not equals:
            raise click.BadParameter(f"{name!r}: write NAME=VALUE.")
    return {name.strip().replace("-", "_"): parse_value(value) for name, _, value in pairs}


def pairs_option(flag: str, name: str, help: str) -> Decorator:
    """An option that is repeated as ``NAME=VALUE`` and arrives as a dictionary."""
    return click.option(
        flag, name, multiple=True, metavar="NAME=VALUE", callback=_parse_pairs, help=help
    )


def number_option(flag: str, help: str) -> Decorator:
    """An option that takes ``500000``, ``500_000`` or ``5e5``. Whoever uses it checks it."""
    return click.option(flag, type=parse_value, metavar="N", help=help)


def options(*decorators: Decorator) -> Decorator:

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

seed_option = number_option("--seed", "Fixes all randomness. By default one is drawn.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
out_option = click.option("--out", type=FILE, help="Save the result to this file.")
video_option = click.option("--video", type=FILE, help="Draw the plan to a .gif or .mp4 file.")
workers_option = number_option("--workers", 'Processes that step the simulator, or "ray".')
quiet_option = click.option("--quiet", is_flag=True, help="Show no progress bar.")
pickle_option = click.option(
    "--allow-pickle", is_flag=True, help="Let the file run code. Only for files that you trust."
)
checkpoint_options = options(
    click.option(
        "--checkpoint", type=FILE, help="Save the run here every minute, on SIGTERM and at its end."
    ),
    click.option(
        "--resume", type=EXISTING_FILE, help="Go on from this checkpoint. New stops may be given."
    ),
    pickle_option,
)


def import_module(module: str, typed: str, fix: str) -> ModuleType:
    """Import a module of the user's. As with ``python -m``, the working folder is searched."""
    if not all(part.isidentifier() for part in module.split(".")):
        raise InvalidValueError(f"{typed}: {module!r} is not a module's name. {fix}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InvalidValueError(f"{typed}: {error}. {fix}") from error


def named_env(env: str) -> Any:
    """Return ``env`` itself if it is an id, or the object that ``module:name`` names."""
    module, colon, name = env.partition(":")
    if not colon:
        return env
    fix = "Write an id, or module:name such as worlds:Maze."
    if not name:
        raise InvalidValueError(f"env={env!r} names nothing in the module. {fix}")
    imported = import_module(module.removesuffix(".py"), f"env={env!r}", fix)
    # A name that the module lacks may be an id that importing it has registered.
    return getattr(imported, name, name)


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def running_options(flags: dict[str, Any], resume: Path | None) -> dict[str, Any]:
    """Take out of ``flags`` those that leave a result alone. A resumed run goes on saving."""
    path, bar = flags.pop("checkpoint") or resume, False if flags.pop("quiet") else None
    running = given({name: flags.pop(name, None) for name in ("workers", "threads")})
    return running | {"show_pbar": bar, "callbacks": [Checkpoint(path)] if path else []}


def new_stops(run: Run, typed: dict[str, Any]) -> Any:
    """Return the stops among ``typed``, refusing any other change to a resumed ``run``."""
    saved = run.settings.described()
    for name, value in typed.items():
        if name not in Stops.__annotations__ and saved.get(name) != value:
            raise InvalidValueError(
                f"{name}={value!r}: the checkpoint has {saved.get(name)!r}, and only stops can "
                "change on resuming. Leave it out."
            )
    return {name: value for name, value in typed.items() if name in Stops.__annotations__}


def check_writable(path: Path | None) -> None:
    """Fail before a long run, not after it, if ``path`` cannot be written."""
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        click.Path(writable=True).convert(path if path.exists() else path.parent, None, None)


def report(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(strict_json(figures))
        return
    for name, value in figures.items():
        click.echo(f"{name}: {value:.10g}" if isinstance(value, float) else f"{name}: {value}")


def strict_json(figures: dict[str, Any]) -> str:
    """JSON has no NaN and no infinities, so they become null."""
    return json.dumps(json.loads(json.dumps(figures), parse_constant=lambda _: None))
