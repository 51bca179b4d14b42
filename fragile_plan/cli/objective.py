"""The ``Function`` that the arguments of ``minimize`` describe."""

from typing import Any

from fragile_plan.bounds import Bounds, as_bounds
from fragile_plan.cli.user_code import named_object
from fragile_plan.cli.values import read_list
from fragile_plan.envs.constraints import Constraints
from fragile_plan.envs.function import Function
from fragile_plan.envs.variables import NamedBounds
from fragile_plan.errors import InvalidValueError
from fragile_plan.limits import check_memory
from fragile_plan.optimize.functions import FUNCTIONS, KnownFunction, LennardJones
from fragile_plan.optimize.objective import as_function
from fragile_plan.support.checks import check_callable, check_choice, check_int

_IN_THE_PLANE = ("eggholder", "easom", "holder-table")
# What the default search holds for each axis, even in a run of a hundred evaluations.
_BYTES_PER_AXIS = 800


def build_objective(
    name: str,
    dims: Any,
    bounds: tuple[str, ...],
    constraints: str | None,
    *,
    jac: bool,
    vectorized: bool,
) -> Function:
    """Return a test function by its name, or the user's own from ``module:function``."""
    if dims is not None:
        dims = check_int("dims", dims)
        check_memory("dims", dims, _BYTES_PER_AXIS)
    pairs = _read_pairs(bounds)
    found = named_object("function", name) if ":" in name else _test_function(name, dims, pairs)
    if isinstance(found, Function):
        _check_fits(name, found, dims, jac)
        function = found
        if pairs:
            function.bounds = _bounds_of(pairs, function.bounds.low.size)
    elif pairs:
        check_callable("function", found)
        box = _bounds_of(pairs, dims)
        function = as_function(found, box, args=(), jac=jac, vectorized=vectorized)
    else:
        raise InvalidValueError(f"{name} needs bounds, such as --bounds=-5,5 --dims 10.")
    if constraints is not None:
        if function.constraints.parts:
            raise InvalidValueError(f"{name} has constraints of its own: leave these out.")
        stated = named_object("constraints", constraints)
        function.constraints = Constraints(stated, function.bounds.low.size)
    return function


def _check_fits(name: str, function: Function, dims: int | None, jac: bool) -> None:
    """A ``Function`` says for itself how many axes it has, and whether it has a gradient."""
    if isinstance(function.bounds, NamedBounds):
        raise InvalidValueError(
            f"{name} has named variables, and these flags go by axis: minimise it from Python."
        )
    n_axes = function.bounds.low.size
    if dims not in (None, n_axes):
        raise InvalidValueError(f"dims={dims} does not fit {name}: use {n_axes}.")
    if jac and function.jac is None:
        raise InvalidValueError(f"{name} gives no gradient: leave out --jac.")


def _read_pairs(texts: tuple[str, ...]) -> list[Any]:
    """Return the (low, high) pairs of ``--bounds``. Each text holds one, or a list of them."""
    pairs: list[Any] = []
    for text in texts:
        entries = read_list("bounds", text)
        if entries and isinstance(entries[0], list | tuple):
            pairs.extend(entries)
        else:
            pairs.append(entries)
    return pairs


def _bounds_of(pairs: list[Any], dims: int | None) -> Bounds:
    if dims is None or len(pairs) == dims:
        return as_bounds(pairs)
    if len(pairs) == 1:
        as_bounds(pairs)  # A fault is shown once, and not for every axis.
        return as_bounds(pairs * dims)
    raise InvalidValueError(f"{len(pairs)} bounds for {dims} axes: give one, or one for each.")


def _test_function(typed: str, dims: int | None, pairs: list[Any]) -> KnownFunction:
    spellings = {_letters_of(name): name for name in FUNCTIONS}
    name = check_choice("function", spellings.get(_letters_of(typed), typed), FUNCTIONS)
    kind: Any = FUNCTIONS[name]
    if dims is None and len(pairs) > 1:
        dims = len(pairs)
    if dims is None or name in _IN_THE_PLANE:
        return kind()
    if kind is not LennardJones:
        return kind(dims)
    n_atoms, left_over = divmod(dims, 3)
    if left_over:
        raise InvalidValueError(f"dims={dims} does not fit {name}: use three for each atom.")
    return kind(n_atoms)


def _letters_of(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
