"""The command ``minimize``."""

import functools
from pathlib import Path
from typing import Any

import click
import numpy as np

from fragile_plan.cli import flags
from fragile_plan.cli.objective import build_objective
from fragile_plan.cli.outputs import Outputs
from fragile_plan.cli.printing import report, strict_json
from fragile_plan.cli.resuming import new_stops, take_running_options
from fragile_plan.cli.values import read_list
from fragile_plan.files.writing import atomic_write
from fragile_plan.optimize.api import optimize_result
from fragile_plan.optimize.functions import KnownFunction
from fragile_plan.optimize.mapper import FunctionMapper
from fragile_plan.support.checks import check_float, check_int

_PRINTED = ("fun", "standard_error", "known_minimum", "x", "nfev", "success", "message", "seed")


def _list_flag(flag: str, metavar: str, help: str) -> flags.Decorator:
    def read(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        return None if text is None else read_list(str(option.name), text)

    return click.option(flag, metavar=metavar, callback=read, help=help)


@click.command()
@click.argument("function")
@flags.count("--dims", "The number of axes.", "--dim")
@click.option("--bounds", multiple=True, metavar="LOW,HIGH", help="For all axes, or once for each.")
@_list_flag("--x0", "X,Y,...", "A point to start from.")
@click.option("--jac", is_flag=True, help="The function returns (value, gradient).")
@click.option("--vectorized", is_flag=True, help="The function maps (n, D) points to (n,) values.")
@click.option("--constraints", metavar="MODULE:NAME", help="One of SciPy's constraints, or a list.")
@_list_flag("--integrality", "1,0,...", "Which axes take only whole numbers.")
@_list_flag("--log", "1,0,...", "Which axes are searched by their logarithm.")
@_list_flag("--x-scale", "X,Y,...", "The size of a typical change on each axis.")
@click.option("--noisy", is_flag=True, default=None, help="Minimise the mean of values that vary.")
@click.option("--all-minima", is_flag=True, default=None, help="Find and print every minimum.")
@flags.count("--patience", "Stop after this many evaluations with no improvement.")
@flags.count("--max-evals", "The budget. By default 2,000 for each axis.")
@flags.number("--target", "Stop at a value this low.")
@flags.number("--max-seconds", "Stop after this long.")
@flags.seed
@flags.count("--workers", 'Processes that evaluate the function, or "ray".')
@flags.count("--batch-size", "Try this many points at a time, to keep as many workers busy.")
@flags.checkpoints
@click.option("--out", type=flags.FILE, help="Save the whole result to this file, as JSON.")
@flags.overwrite
@flags.as_json
@flags.quiet
def minimize(
    *,
    function: str,
    dims: Any,
    bounds: tuple[str, ...],
    jac: bool,
    vectorized: bool,
    constraints: str | None,
    checkpoint: Path | None,
    resume: Path | None,
    allow_pickle: bool,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Minimise a function.

    FUNCTION is module:function, or one of sphere, rastrigin, rosenbrock, ackley, styblinski-tang,
    eggholder, easom, holder-table and lennard-jones. To resume, name it as before.
    """
    typed = _mapper_options(settings)
    running = take_running_options(typed, quiet)
    if dims is None and "x0" in typed:
        dims = len(typed["x0"])
    with Outputs(overwrite, inputs=[resume]) as outputs:
        outputs.claim("--out", out)
        running["callbacks"] = outputs.checkpoint_callbacks(checkpoint, resume)
        objective = build_objective(
            function, dims, bounds, constraints, jac=jac, vectorized=vectorized
        )
        if resume is None:
            mapper = FunctionMapper(objective, **running, **typed)
        else:
            mapper = FunctionMapper.load(
                resume, env=objective, allow_pickle=allow_pickle, **running
            )
        with mapper:
            outputs.check_imports()
            typed.pop("x0", None)  # The checkpoint has it clipped, and it was only the beginning.
            stops = {} if resume is None else new_stops(mapper, typed)
            result = optimize_result(mapper, mapper.resume(**stops).stop_reason)
        whole = {name: np.asarray(value).tolist() for name, value in result.items()}
        is_altered = bounds or constraints or np.any(mapper.arguments()["integrality"])
        known_minimum = objective.minimum if isinstance(objective, KnownFunction) else None
        if known_minimum is not None and not is_altered:
            whole["known_minimum"] = known_minimum
        outputs.write(out, functools.partial(_write_json, whole))
        report({name: whole[name] for name in _printed_for(mapper) if name in whole}, as_json)


def _mapper_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were typed, under the names that ``FunctionMapper`` has for them."""
    typed = flags.given(settings)
    if "max_evals" in typed:
        typed["max_samples"] = check_int("max_evals", typed.pop("max_evals"))
    if "batch_size" in typed:
        typed["n_walkers"] = check_int("batch_size", typed.pop("batch_size"))
    if "target" in typed:
        typed["reward_limit"] = check_float("target", typed.pop("target"))
    return typed


def _printed_for(mapper: FunctionMapper) -> list[str]:
    names = list(_PRINTED)
    if mapper.function.constraints.parts:
        names.append("maxcv")
    if mapper.arguments()["all_minima"]:
        names += ["minima", "minima_values"]
    return names


def _write_json(figures: dict[str, Any], path: Path) -> None:
    with atomic_write(path) as file:
        file.write(strict_json(figures).encode())
