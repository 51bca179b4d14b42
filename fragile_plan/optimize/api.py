"""``minimize``, and the same as a method of ``scipy.optimize.minimize``."""

import inspect
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from fragile_plan.models.base import draw_key
from fragile_plan.optimize.mapper import FunctionMapper
from fragile_plan.optimize.objective import Objective, OutOfTime, as_function
from fragile_plan.optimize.problem import MOST_MINIMA
from fragile_plan.optimize.scene import SAME_PLACE
from fragile_plan.optimize.scipy_forms import as_watcher, bounds_for, own_options, processes_for
from fragile_plan.optimize.verdict import UNCONVERGED, has_converged, verdict
from fragile_plan.support import checks


def minimize(
    fun: Callable[..., Any],
    bounds: Any,
    *,
    x0: Any = None,
    args: Any = (),
    jac: Callable[..., Any] | bool | None = None,
    max_evals: int | None = None,
    target: float | None = None,
    max_seconds: float | None = None,
    seed: int | np.random.Generator | None = None,
    vectorized: bool = False,
    workers: int | str | Callable[..., Any] = 1,
    callback: Callable[..., Any] | None = None,
    constraints: Any = (),
    integrality: Any = None,
    x_scale: Any = None,
    log: Any = None,
    noisy: bool = False,
    all_minima: bool = False,
    patience: int | None = None,
    maxiter: int | None = None,
    batch_size: int | None = None,
) -> OptimizeResult:
    """Search for the global minimum of ``fun`` within ``bounds``. Ctrl-C returns the best so far.

    Args:
        fun: ``fun(x, *args)`` maps a point, (D,), to a number. It is never called outside the
            bounds, and may return NaN where it fails. A Numba function runs in a compiled loop.
        bounds: (low, high) pairs, SciPy's ``Bounds`` or a Gymnasium ``Box``. None leaves a side
            open, and low equal to high fixes an axis. With ``x0``, None or one pair may stand for
            all axes. Or a dict from names to a tuple (low, high) or a list of choices; every
            point is then a dict.
        x0: A point to start from. It is clipped to the bounds and evaluated first.
        args: Further arguments of ``fun`` and ``jac``.
        jac: The gradient, called like ``fun``; or True if ``fun`` returns (value, gradient).
        max_evals: The budget, which is never exceeded and which the search plans for. By default
            2,000 x D, or no limit if ``max_seconds`` is given.
        target: Stop at the end of the batch, by default of at most 32, with a value this low.
        max_seconds: Stop after this long.
        seed: Fixes the result, whatever ``workers`` is.
        vectorized: ``fun`` maps a batch, (n, D), to (n,), and ``jac`` to (n, D). With names, a
            batch is a list of dicts, and ``points["rate"]`` gives one variable's array.
        workers: Processes that evaluate ``fun``, -1 for every core, "ray", or a pool's ``map``.
            They are worth it from about a millisecond an evaluation.
        callback: Called after each batch with the best point, or with an ``OptimizeResult`` if its
            parameter is named ``intermediate_result``. To stop, return True or raise
            ``StopIteration``.
        constraints: SciPy's ``LinearConstraint``, ``NonlinearConstraint`` or dict, or a list of
            them. Their functions take one point, and their ``jac`` is ignored: slopes come from
            finite differences. Equalities are met to 1e-8 of their own scale, which is how much
            they change when each entry of ``x`` does by its size.
        integrality: For each axis, whether it takes only whole numbers; or a list of names. ``fun``
            gets floats in an array, and ``int`` in a dict. A ``Box`` of integers implies it.
        x_scale: For each axis, or by name, the size of a typical change; on a ``log`` axis, that
            of the natural logarithm. By default it is the size of ``x0``, so give it for an axis
            that starts at 0.
        log: For each axis, whether to search its logarithm; or a list of names. The bounds and
            ``x0`` must be positive there.
        noisy: ``fun`` gives another value at each call, and its mean is to be minimised; ``target``
            is tested against a mean of fresh values. Without it, no point that is remembered is
            evaluated twice. Those are the latest 131,072, or fewer with constraints or a ``jac``.
        all_minima: Spend the budget on finding every minimum, not on the lowest alone. It
            excludes ``noisy``, and a new minimum counts as an improvement.
        patience: Stop after this many evaluations with no improvement.
        maxiter: Stop after this many batches. That is a success only if the search has converged.
        batch_size: Try exactly this many points at a time, to keep as many workers busy.

    Returns:
        SciPy's ``OptimizeResult``, with these fields.
        x, fun: The best feasible point evaluated, or else the nearest to being so, and its value.
        maxcv: The most by which ``x`` breaks a constraint.
        standard_error: That of ``fun``, with ``noisy``.
        success, status, message: It fails if no point was feasible with a finite value, a
            ``target`` was missed, or the run was cut short.
        converged: Whether a search came to rest at ``x``, or every point of the box is known.
        nfev, nit, n_nonfinite: Evaluations, batches, and values that were NaN or infinite.
        history: Evaluations and the best value by then, (k, 2), thinned to about 1,000 rows.
        minima, minima_values: Up to ten distinct good minima, best first; with ``all_minima``,
            up to 4,096.
        seed: The seed, which is drawn if none was given.

    Raises:
        Exception: Whatever ``fun`` raises, with the result so far as its ``partial_result``.
    """
    began = time.perf_counter()
    checks.check_callable("fun", fun)
    vectorized = checks.check_bool("vectorized", vectorized)
    if isinstance(seed, np.random.Generator):
        seed = draw_key(seed)
    args = args if isinstance(args, tuple) else (args,)
    map_function = workers if callable(workers) else None
    box = bounds_for(bounds, x0)
    function = as_function(fun, box, args, jac, vectorized, constraints, map_function)
    mapper = FunctionMapper(
        function,
        x0=x0,
        integrality=integrality,
        x_scale=x_scale,
        log=log,
        noisy=noisy,
        all_minima=all_minima,
        max_samples=None if max_evals is None else checks.check_int("max_evals", max_evals),
        max_epochs=None if maxiter is None else checks.check_int("maxiter", maxiter),
        reward_limit=None if target is None else checks.check_float("target", target),
        max_seconds=max_seconds,
        patience=patience,
        n_walkers=None if batch_size is None else checks.check_int("batch_size", batch_size),
        callbacks=[] if callback is None else [as_watcher(callback)],
        seed=seed,
        workers=processes_for(workers),
        show_pbar=False,
    )
    with mapper:
        in_this_process = mapper.env is mapper.function
        if max_seconds is not None and in_this_process and isinstance(function.function, Objective):
            function.function.deadline = began + max_seconds
        try:
            reason = mapper.resume().stop_reason
        except OutOfTime:
            reason = "max_seconds"
        except Exception as error:
            vars(error)["partial_result"] = optimize_result(mapper, "error")
            raise
        return optimize_result(mapper, reason)


def optimize_result(mapper: FunctionMapper, reason: str) -> OptimizeResult:
    """Return SciPy's form of the result of a run that stopped for ``reason``."""
    problem = mapper.search.problem
    best = mapper.search.best_point()
    success, message = verdict(mapper, reason)
    if problem.all_minima:
        minima, minima_values = mapper.minima(MOST_MINIMA, SAME_PLACE)
    else:
        minima, minima_values = mapper.minima()
    result = OptimizeResult(
        x=mapper.best_obs,
        fun=best.measured.item(0),
        maxcv=mapper.maxcv,
        nfev=mapper.n_samples,
        nit=mapper.epoch,
        success=success,
        converged=has_converged(mapper),
        status=0 if success else 1,
        message=message,
        n_nonfinite=mapper.n_nonfinite,
        history=mapper.result().history,
        minima=minima,
        minima_values=minima_values,
        seed=mapper.settings.seed,
    )
    if problem.noisy:
        result.standard_error = best.standard_error
    return result


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    jac: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    **options: Any,
) -> OptimizeResult:
    """``minimize``, for ``scipy.optimize.minimize(fun, x0, method=scipy_method, options=...)``.

    The options are the further arguments of ``minimize``, and SciPy's names for them. Any other
    gets a warning, as from SciPy's own methods. Tolerances, ``disp`` and Hessians are ignored.
    """
    taken = ("fun", "bounds", "x0", "args", "jac", "callback", "constraints")
    known = [name for name in inspect.signature(minimize).parameters if name not in taken]
    has_limit = options.get("maxfev") is not None or options.get("maxfun") is not None
    options = own_options(options, known)
    # For jac=True SciPy passes a pair that shares only its last call; a batch would pay twice.
    if getattr(jac, "__self__", None) is fun and type(fun).__name__ == "MemoizeJac":
        fun = vars(fun)["fun"]
        jac = True
    options |= {"jac": jac, "callback": callback, "constraints": constraints}
    result = minimize(fun, bounds, x0=x0, args=args, **options)
    # To SciPy a number of calls is a limit, as one of iterations is, and not a budget to plan for.
    was_cut_short = has_limit and result.nfev >= options["max_evals"] and not result.converged
    if was_cut_short and result.success and options.get("target") is None:
        result.update(success=False, status=1, message=f"{result.message} {UNCONVERGED}")
    return result
