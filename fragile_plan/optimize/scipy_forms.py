"""The forms in which SciPy's minimisers take their arguments."""

import difflib
import inspect
import numbers
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, OptimizeWarning

from fragile_plan.bounds import Bounds, as_bounds
from fragile_plan.errors import InvalidValueError
from fragile_plan.limits import usable_cores
from fragile_plan.optimize.mapper import FunctionMapper
from fragile_plan.support import checks

_ALIASES = {"maxfev": "max_evals", "maxfun": "max_evals", "f_target": "target", "rng": "seed"}
# A descent goes on to the last digits, which meets any of these.
_TOLERANCES = ("tol", "ftol", "xtol", "gtol", "fatol", "xatol", "atol", "xrtol")
# An unknown option that is this much like a known one is a slip, and not another method's.
_MISSPELT = 0.85


def bounds_for(bounds: Any, x0: Any) -> Any:
    """Return the box. Limits given once hold for every axis of ``x0``."""
    if isinstance(bounds, Mapping):
        return bounds
    if bounds is None and x0 is None:
        raise InvalidValueError("bounds=None: give (low, high) pairs, or an x0 to search around.")
    if x0 is not None and _is_one_pair(bounds):
        bounds = [bounds]
    box = Bounds() if bounds is None else as_bounds(bounds)
    if x0 is None or box.shape != (1,):
        return box
    widened = Bounds(low=box.low, high=box.high, shape=np.shape(x0) or (1,))
    widened.whole = box.whole
    return widened


def _is_one_pair(bounds: Any) -> bool:
    is_pair = isinstance(bounds, list | tuple) and len(bounds) == 2
    return is_pair and all(limit is None or isinstance(limit, numbers.Real) for limit in bounds)


def processes_for(workers: Any) -> Any:
    """Return the ``workers`` of a mapper. SciPy's -1 is every core, and a map needs none."""
    if callable(workers):
        return 1
    if isinstance(workers, numbers.Integral) and workers == -1:
        return usable_cores()
    return workers


def own_options(options: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return those of SciPy's ``options`` that are ``known``, and warn of the rest as it does."""
    own = {}
    unused = []
    for name, value in options.items():
        if name in known:
            if value is not None or name not in own:  # None leaves SciPy's name for it standing.
                own[name] = value
        elif name in _ALIASES:
            own_name = _ALIASES[name]
            if value is not None and own.get(own_name) is None:
                own[own_name] = value
        elif difflib.get_close_matches(name, known, cutoff=_MISSPELT):
            checks.check_option_names("scipy_method", [name], known)
        elif name not in _TOLERANCES and value is not None and value is not False:
            unused.append(name)
    if unused:
        message = f"Unknown solver options, which have no effect: {', '.join(unused)}"
        warnings.warn(message, OptimizeWarning, stacklevel=4)
    return own


def as_watcher(callback: Callable[..., Any]) -> Callable[[FunctionMapper], bool]:
    """Return a callback of the mapper that calls one of SciPy's, and says whether to stop."""
    checks.check_callable("callback", callback)
    try:
        parameters = list(inspect.signature(callback).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        parameters = []
    names = [parameter.name for parameter in parameters]
    n_needed = sum(map(_is_needed, parameters))

    def call(mapper: FunctionMapper) -> Any:
        x = mapper.best_obs
        if names == ["intermediate_result"]:
            return callback(intermediate_result=_so_far(mapper))
        if names[1:] == ["convergence"]:  # That of differential evolution.
            return callback(x, convergence=0.0)
        if n_needed == 2:  # That of trust-constr.
            return callback(x, _so_far(mapper))
        if n_needed == 3:  # Those of basin hopping and dual annealing, for an accepted minimum.
            return callback(x, mapper.best_reward, 1)
        return callback(x)

    def watch(mapper: FunctionMapper) -> bool:
        try:
            answer = call(mapper)
        except StopIteration:
            return True
        return isinstance(answer, bool | np.bool_) and bool(answer)

    return watch


def _is_needed(parameter: inspect.Parameter) -> bool:
    is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    return is_positional and parameter.default is parameter.empty


def _so_far(mapper: FunctionMapper) -> OptimizeResult:
    return OptimizeResult(
        x=mapper.best_obs, fun=mapper.best_reward, nfev=mapper.n_samples, nit=mapper.epoch
    )
